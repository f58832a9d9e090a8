"""Which cards exist, which may be used, and which were asked for. Nothing here opens a card."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from descant.errors import DescantError

logger = logging.getLogger(__name__)

MAX_LOCAL_RANKS = 256
CUDA_BUILD_REMEDY = (
    "Install a CUDA build of torch (https://pytorch.org/get-started/locally/), or pass --cpu-procs 1 to use the CPU."
)


@dataclass(frozen=True)
class Card:
    physical: int
    """The number that nvidia-smi shows."""
    uuid: str
    name: str
    visible: int = 0
    """The number that torch would show under the user's CUDA_VISIBLE_DEVICES."""

    def __str__(self) -> str:
        return f"GPU {self.physical} (visible as cuda:{self.visible}, {self.name})"


@dataclass(frozen=True)
class Machine:
    """What device selection knows about a machine."""

    cards: tuple[Card, ...]
    torch_version: str
    torch_cuda: str | None
    """The CUDA release that torch was built for; None for a CPU-only build."""
    driver_cuda: str | None
    """The newest CUDA release that the driver supports."""
    visible_devices: str | None

    @classmethod
    def inspect(cls) -> "Machine":
        import torch

        cards, driver_cuda = _ask_driver()
        return cls(cards, torch.__version__, torch.version.cuda, driver_cuda, os.environ.get("CUDA_VISIBLE_DEVICES"))

    def visible_cards(self) -> list[Card]:
        if self.visible_devices is None:
            return [replace(card, visible=position) for position, card in enumerate(self.cards)]
        visible: list[Card] = []
        for entry in map(str.strip, self.visible_devices.split(",")):
            if entry.startswith("MIG-") and self.cards:
                # A process can use one slice only, and the driver's list of whole cards does not show it.
                return visible or [Card(0, entry, "MIG slice")]
            named = [
                card
                for card in self.cards
                if entry == str(card.physical) or (entry.startswith("GPU-") and card.uuid.startswith(entry))
            ]
            # CUDA ignores everything from the first entry that it cannot use.
            if len(named) != 1 or any(card.uuid == named[0].uuid for card in visible):
                break
            visible.append(replace(named[0], visible=len(visible)))
        return visible


@dataclass(frozen=True)
class DeviceRequest:
    """The user's device options. With neither `gpus` nor `cpu_procs`: all visible cards, or else the CPU."""

    gpus: tuple[int, ...] | None = None
    cpu_procs: int | None = None
    port: int | None = None
    ranks_per_gpu: int = 1
    """Above 1, ranks share a card over gloo: no faster, but it lets one card test a run on several ranks."""

    def __post_init__(self) -> None:
        if self.gpus is not None and self.cpu_procs is not None:
            raise DescantError("Both --gpus and --cpu-procs were given.", "Give one of them.")
        if self.cpu_procs is not None and not 1 <= self.cpu_procs <= MAX_LOCAL_RANKS:
            raise DescantError(f"--cpu-procs is {self.cpu_procs}.", f"Give a number from 1 to {MAX_LOCAL_RANKS}.")
        if self.port is not None and not 0 < self.port < 2**16:
            raise DescantError(f"--port is {self.port}.", "Give a number from 1 to 65535, or leave it out.")
        if self.gpus is not None and (repeated := {number for number in self.gpus if self.gpus.count(number) > 1}):
            raise DescantError(f"--gpus lists GPU {min(repeated)} twice.", "List each card once; each runs one rank.")

    @property
    def explicit(self) -> bool:
        return self.gpus is not None or self.cpu_procs is not None


def parse_gpus(gpus: str | int | Sequence[int] | None) -> tuple[int, ...] | None:
    if gpus is None:
        return None
    entries = str(gpus).split(",") if isinstance(gpus, str | int) else [str(number) for number in gpus]
    if not entries or not all(entry.strip().isdecimal() for entry in entries):
        raise DescantError(f"--gpus {gpus!r} is not a list of cards.", "Give nvidia-smi's numbers, as in --gpus 1,2,3.")
    return tuple(map(int, entries))


def select_cards(request: DeviceRequest, machine: Machine | None = None) -> list[Card]:
    """The cards to use, in the order of their ranks. Empty means the CPU."""
    if request.cpu_procs is not None:
        return []
    machine = machine or Machine.inspect()
    visible = machine.visible_cards()
    if request.gpus is None and not (visible and machine.torch_cuda):
        if visible:
            logger.warning(
                "Using the CPU although this machine has a GPU: torch %s is a CPU-only build. %s",
                machine.torch_version,
                CUDA_BUILD_REMEDY,
            )
        return []
    _check_build(machine)
    return visible if request.gpus is None else [_find(number, visible, machine) for number in request.gpus]


def restrict_to(cards: Sequence[Card]) -> dict[str, str]:
    """Variables under which a process can reach no other card. UUIDs, since CUDA may number cards differently."""
    return {"CUDA_VISIBLE_DEVICES": ",".join(dict.fromkeys(card.uuid for card in cards))}


def _check_build(machine: Machine) -> None:
    if machine.torch_cuda is None:
        raise DescantError(
            f"A GPU was asked for, but torch {machine.torch_version} is a CPU-only build.", CUDA_BUILD_REMEDY
        )
    if machine.driver_cuda is None or not machine.cards:
        raise DescantError(
            "A GPU was asked for, but no NVIDIA driver reports one.",
            "Check that nvidia-smi lists the card (a container needs --gpus all), or pass --cpu-procs 1.",
        )
    # Within one major release of CUDA, an older driver runs newer builds.
    if int(machine.torch_cuda.split(".")[0]) > int(machine.driver_cuda.split(".")[0]):
        raise DescantError(
            f"torch {machine.torch_version} is built for CUDA {machine.torch_cuda}, "
            f"but the driver supports CUDA {machine.driver_cuda} at most.",
            f"Update the NVIDIA driver, or install a build of torch for CUDA {machine.driver_cuda} or older.",
        )


def _find(number: int, visible: list[Card], machine: Machine) -> Card:
    for card in visible:
        if card.physical == number:
            return card
    usable = ",".join(str(card.physical) for card in visible) or "none"
    if any(card.physical == number for card in machine.cards):
        raise DescantError(
            f"GPU {number} is hidden by CUDA_VISIBLE_DEVICES={machine.visible_devices}.",
            f"--gpus takes nvidia-smi's numbers. Choose among the visible ones ({usable}), or unset the variable.",
        )
    raise DescantError(
        f"GPU {number} does not exist: this machine has {len(machine.cards)}, numbered from 0.",
        f"Choose among these: {usable}.",
    )


def _ask_driver() -> tuple[tuple[Card, ...], str | None]:
    import pynvml

    try:
        pynvml.nvmlInit()
        version = pynvml.nvmlSystemGetCudaDriverVersion()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError:
        return (), None
    cards = []
    for number in range(count):
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(number)
            cards.append(Card(number, pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)))
        except pynvml.NVMLError as error:
            logger.warning("GPU %d cannot be used: the driver reports '%s'.", number, error)
    pynvml.nvmlShutdown()
    return tuple(cards), f"{version // 1000}.{version % 1000 // 10}"
