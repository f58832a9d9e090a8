"""`descant doctor`: the checks that come before every training, on their own."""

from collections.abc import Iterator

from descant.cluster.devices import DeviceRequest
from descant.cluster.launch import launch


def examine(request: DeviceRequest) -> Iterator[str]:
    """The findings, line by line. The first fault is raised."""
    if found := launch("descant.training.preflight:examine", {}, request):
        yield "Versions: " + ", ".join(f"{name} {version}" for name, version in found["versions"].items())
        yield "Devices: " + "; ".join(f"{rank['device']} with {rank['kernels']} kernels" for rank in found["ranks"])
        yield f"Communication: {found['backend']}, with {found['shared_memory_gib']:.1f} GiB of shared memory free"
        yield "All checks passed."
