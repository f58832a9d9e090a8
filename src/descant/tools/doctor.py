"""`descant doctor`: the checks that come before every training, on their own."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from descant.cluster.devices import DeviceRequest
from descant.cluster.launch import launch

if TYPE_CHECKING:
    from descant.cluster.group import Group
    from descant.cluster.watchdog import Watchdog


def examine(request: DeviceRequest) -> Iterator[str]:
    """The findings, line by line. The first fault is raised."""
    if found := launch(f"{__name__}:examine_rank", {}, request):
        yield "Versions: " + ", ".join(f"{name} {version}" for name, version in found["versions"].items())
        yield "Devices: " + "; ".join(f"{rank['device']} with {rank['kernels']} kernels" for rank in found["ranks"])
        yield f"Communication: {found['backend']}, with {found['shared_memory_gib']:.1f} GiB of shared memory free"
        yield "All checks passed."


def examine_rank(arguments: dict[str, Any], group: "Group", watchdog: "Watchdog") -> dict[str, Any]:
    from descant.training.preflight import check_cluster  # Imports torch, which the launcher has no use for.

    return check_cluster(group, Path.cwd())
