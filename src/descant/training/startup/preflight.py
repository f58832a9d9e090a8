"""The checks of `descant doctor`, which also run before every training and before any data is read."""

import hashlib
import logging
import os
import platform
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

import descant
from descant import pulse
from descant.cluster.devices import Machine
from descant.cluster.group import Group
from descant.cluster.watchdog import Watchdog
from descant.device_errors import is_out_of_memory
from descant.errors import DescantError
from descant.kernels.backend import backend_for
from descant.kernels.probe import check_kernels

logger = logging.getLogger(__name__)

GIB = 2**30
MIN_DISK_BYTES = GIB // 16
# NCCL maps buffers here between the cards of one machine. A container gets 64 MiB unless told otherwise.
SHARED_MEMORY = Path("/dev/shm")
MIN_SHARED_BYTES_PER_RANK = GIB // 16
LISTED_RANKS = 64


def examine(arguments: dict[str, Any], group: Group, watchdog: Watchdog) -> dict[str, Any]:
    """What each rank does for `descant doctor`."""
    found = check_cluster(group, Path.cwd())
    pulse.beat("trying the kernels")
    with _explaining_launch_faults(group):
        check_kernels(group.device)
    return found


def check_cluster(group: Group, folder: Path) -> dict[str, Any]:
    """Raises at the first fault. Returns the versions and hardware, for the record."""
    versions = _versions()
    check_same(group, "code", versions)
    check_disk(folder, MIN_DISK_BYTES, group)
    shared_bytes = shutil.disk_usage(SHARED_MEMORY).free if SHARED_MEMORY.is_dir() else 0
    check_shared_memory(shared_bytes, group.local_size if group.backend == "nccl" else 1)
    ranks = group.gather(_check_device(group))
    _check_collective(group)
    for rank in ranks[:LISTED_RANKS]:
        logger.info("Rank {rank} on {host}: {device}, {free_gib:.1f} GiB free, {kernels} kernels".format(**rank))
    if slow := [str(rank["rank"]) for rank in ranks if rank["kernels"] == "torch"]:
        logger.warning(
            "Rank %s cannot run Triton and takes a slower path. All ranks take that path, so that their results "
            "agree. Triton needs a "
            "C compiler and Python's headers: on Debian or Ubuntu, `apt install gcc python3-dev`.",
            ", ".join(slow),
        )
    return {"versions": versions, "backend": group.backend, "shared_memory_gib": shared_bytes / GIB, "ranks": ranks}


def check_same(group: Group, what: str, own: Mapping[str, Any]) -> None:
    everyone = group.gather(dict(own))
    for rank, theirs in enumerate(everyone):
        names = [name for name in theirs | everyone[0] if theirs.get(name) != everyone[0].get(name)]
        if names:
            lines = [f"  {name}: {everyone[0].get(name)} on rank 0, {theirs.get(name)} there" for name in names]
            raise DescantError(
                f"Rank {rank} on {group.hosts[rank]} does not have the same {what} as rank 0:\n" + "\n".join(lines),
                "Give every machine the same environment, files and command.",
            )


def check_disk(folder: Path, needed_bytes: int, group: Group) -> None:
    if not group.leads:
        return
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise DescantError(f"{existing} is not a folder that can be written to.", "Choose another --out.")
    if (free := shutil.disk_usage(existing).free) < needed_bytes:
        raise DescantError(
            f"{existing} has {free / GIB:.2f} GiB free, and the run needs {needed_bytes / GIB:.2f} GiB.",
            "Free some space, lower checkpoint.keep, or choose another --out.",
        )


def check_shared_memory(free_bytes: int, cards: int) -> None:
    if cards > 1 and free_bytes < cards * MIN_SHARED_BYTES_PER_RANK and os.environ.get("NCCL_SHM_DISABLE") != "1":
        raise DescantError(
            f"{SHARED_MEMORY} has {free_bytes / GIB:.2f} GiB free, too little for NCCL between {cards} cards.",
            "Start the container with --shm-size=1g or --ipc=host, or set NCCL_SHM_DISABLE=1.",
        )


@contextmanager
def _explaining_launch_faults(group: Group) -> Iterator[None]:
    try:
        with pulse.on_device():
            yield
    except (RuntimeError, DescantError) as error:
        if is_out_of_memory(error.__cause__ or error):
            raise (error.__cause__ or error) from None
        build = f"torch {torch.__version__} (for {', '.join(torch.cuda.get_arch_list()) or 'the CPU'})"
        cause, remedy = (error.problem, error.remedy) if isinstance(error, DescantError) else (str(error), "")
        raise DescantError(
            f"The device of rank {group.rank}, {group.card or 'CPU'}, exists, so the device list is not at fault. "
            f"But a kernel cannot run on it under {build}: {cause}",
            remedy or "Install a build of torch that supports this card and driver.",
        ) from None


def _check_device(group: Group) -> dict[str, Any]:
    pulse.beat("trying the device")
    # One of torch's own kernels, so that its faults are not taken for those of ours.
    with _explaining_launch_faults(group):
        torch.ones(8, device=group.device).sum().item()
    device, kernels = str(group.card or "CPU"), backend_for(group.device)
    details = {}
    if group.card:
        free_bytes = torch.cuda.mem_get_info(group.device)[0]
        details = {
            "capability": "{}.{}".format(*torch.cuda.get_device_capability(group.device)),
            "driver_cuda": Machine.inspect().driver_cuda,
            "triton": getattr(sys.modules.get("triton"), "__version__", None),
        }
    else:
        pages = "SC_AVPHYS_PAGES" if "SC_AVPHYS_PAGES" in os.sysconf_names else "SC_PHYS_PAGES"
        free_bytes = os.sysconf(pages) * os.sysconf("SC_PAGE_SIZE")
    host = group.hosts[group.rank]
    found = {"rank": group.rank, "host": host, "device": device, "free_gib": free_bytes / GIB, "kernels": kernels}
    return found | details


def _check_collective(group: Group) -> None:
    number = torch.tensor([group.rank + 1], device=group.device)
    group.sum(number)
    with pulse.waiting("trying a collective"):
        total = int(number)
    if total != group.size * (group.size + 1) // 2:
        raise DescantError(
            f"A sum over the {group.size} ranks came out wrong on rank {group.rank} ({group.backend}).",
            "Try NCCL_P2P_DISABLE=1: an IOMMU or PCI access control can corrupt direct copies between cards.",
        )


def _versions() -> dict[str, str]:
    source = hashlib.sha256()
    for file in sorted(Path(descant.__file__).parent.rglob("*.py")):
        source.update(file.read_bytes())
    return {
        "descant": f"{descant.__version__} ({source.hexdigest()[:12]})",
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "cuda": torch.version.cuda or "none",
        **{package: metadata.version(package) for package in ("numpy", "soundfile", "soxr", "sentencepiece")},
    }
