"""How a training pass is computed, as opposed to what it computes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto

import torch
from pydantic import Field
from torch import Tensor

from descant.controls import Controls
from descant.kernels.backend import backend_for
from descant.settings import Settings


class SpeedSettings(Settings):
    """These change time and memory, and results only by rounding."""

    fused: bool = True
    """Train with the fused kernels that pass their check. CUDA graphs need them."""
    recompute: bool = False
    """Activation checkpointing: keep only each layer's input, and recompute the rest in the backward pass. It needs
    much less memory, but is slower."""
    cache_mb: int = Field(0, ge=0)
    """Memory in each CPU process for caching the outputs of a frozen wav2vec2, so that they are computed only once."""


class Kernel(StrEnum):
    EDITS = auto()
    ATTENTION = auto()
    DEPTHWISE = auto()
    SWOOSH = auto()
    NORM = auto()
    RESIDUAL = auto()
    RESAMPLE = auto()


@dataclass(frozen=True)
class SpeedControls(Controls):
    """Controls that also tell the modules which kernels to use, and whether to compute layers twice."""

    kernels: frozenset[Kernel]
    recompute: bool
    in_numba: bool = False
    """Whether those kernels are the CPU's, and not Triton's."""
    rounded: Mapping[Tensor, Tensor] = field(default_factory=dict)
    """Parameters in the precision of the matrix products, where they have been cast beforehand."""
    kept_in_range: Mapping[Tensor, Tensor] = field(default_factory=dict)
    """Parameters that have passed their range keepers beforehand."""


def with_speed(controls: Controls, kernels: frozenset[Kernel] = frozenset(), recompute: bool = False) -> SpeedControls:
    in_numba = backend_for(controls.device.device) == "numba"
    # With these two kernels nothing needs the host's copy. Without that copy, an eager pass is what a graph holds.
    on_device = kernels >= {Kernel.EDITS, Kernel.ATTENTION} and not in_numba
    return SpeedControls(None if on_device else controls.host, controls.device, kernels, recompute, in_numba)


def fuses(controls: Controls | None, kernel: Kernel) -> bool:
    """In Triton."""
    return isinstance(controls, SpeedControls) and kernel in controls.kernels and not controls.in_numba


def fuses_on_cpu(controls: Controls | None, kernel: Kernel, x: Tensor) -> bool:
    """In Numba, for activations such as x."""
    if controls is None:
        return decodes_on_cpu(x) and backend_for(x.device, kernel) == "numba"
    is_chosen = isinstance(controls, SpeedControls) and kernel in controls.kernels and controls.in_numba
    return is_chosen and (x.dtype == torch.float32 or kernel == Kernel.SWOOSH)


def decodes_on_cpu(x: Tensor) -> bool:
    """Whether Numba can work on x in a pass without controls. Autograd, a trace and a compiler cannot follow it."""
    is_recorded = torch.is_grad_enabled() or torch.jit.is_tracing() or torch.compiler.is_compiling()
    in_float32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return not is_recorded and in_float32 and backend_for(x.device) == "numba"


def recomputes(controls: Controls | None) -> bool:
    return isinstance(controls, SpeedControls) and controls.recompute
