"""A trial of every kernel, so that a broken set-up is found before training starts."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from descant.errors import DescantError
from descant.kernels import arcs, ctc, joiner, lattice, ranges, simple
from descant.kernels.backend import backend_for

_REMEDIES = {
    "triton": "Use the Triton version that this torch asks for, a driver that supports its CUDA, and a writable "
    "TRITON_CACHE_DIR; if that cache is damaged, delete it.",
    "numba": "Reinstall numba and llvmlite, or point NUMBA_CACHE_DIR at an empty folder.",
    "torch": "Check that this build of torch supports the device.",
}

Trial = tuple[Callable[..., Any], tuple[Any, ...], list[float]]


def _trials(device: torch.device) -> Iterator[Trial]:
    """Operations, arguments, and the first result's values, for 2 frames, 1 token and 4 equally likely classes."""

    def full(value: float, *shape: int) -> Tensor:
        return torch.full(shape, float(value), device=device)

    symbols, boundary = torch.tensor([[1]], device=device), torch.tensor([[0, 0, 1, 2]], device=device)
    band = torch.tensor([[[0, 1], [0, 1]]], device=device)
    arc, never = -math.log(4), -math.inf
    ones, norm = full(1, 1, 2, 2), full(-arc, 1, 2, 2)

    yield lattice.lattice, (full(arc, 1, 1, 2), -norm, None, boundary, 1, False), [math.log(2) + 3 * arc]
    yield lattice.lattice, (-norm, -norm, band, boundary, 1, False), [math.log(2) + 3 * arc]
    yield ranges.prune_ranges, (full(0, 1, 1, 2), ones, boundary, 1, 1), [0, 1]
    yield ctc.ctc, (full(arc, 1, 2, 4), symbols, boundary, 0), [math.log(3) + 2 * arc]

    inputs: tuple[Any, ...] = (full(0, 1, 2, 4), full(0, 1, 2, 4), symbols, boundary, 0, 1.0, 0.0, 2)
    yield simple.simple_arcs, inputs, [arc, arc]
    saved = -norm, full(-arc, 1, 2), full(-arc, 1, 2), full(1, 1, 1, 2), ones
    yield simple.simple_arcs_backward, (*inputs, *saved), [1, 1, -1, -1, 1.5, -0.5, -0.5, -0.5]

    inputs = (full(0, 1, 2, 2, 4), symbols, band, boundary, 0, arcs.SOFTMAX)
    yield arcs.logit_arcs, inputs, [arc, arc, never, never]
    yield arcs.logit_arcs_backward, (*inputs, norm, ones, ones), [0.5, 0.5, -0.5, -0.5, 0.75, -0.25, -0.25, -0.25] * 2

    inputs = (
        full(0, 1, 2, 1),
        full(0, 1, 2, 1),
        torch.eye(4, 1, device=device),
        full(0, 4),
        *inputs[1:],
        torch.float32,
    )
    yield joiner.joiner_arcs, inputs, [arc, arc, never, never]
    yield joiner.joiner_arcs_backward, (*inputs, norm, ones, ones), [1.25, 1.25]


def check_kernels(device: torch.device) -> str:
    """Run each kernel on `device` against a known answer, and return the backend: "triton", "numba" or "torch"."""
    backend = backend_for(device)
    for kernel, arguments, expected in _trials(device):
        try:
            result = kernel(*arguments)
            found = (result if isinstance(result, Tensor) else result[0]).flatten().tolist()
        except Exception as error:
            problem = f"The {backend} kernel {kernel} failed on {device}: {type(error).__name__}: {error}"
            raise DescantError(problem, _REMEDIES[backend]) from error
        if not all(math.isclose(a, b, abs_tol=1e-3) for a, b in zip(found, expected, strict=True)):
            problem = f"The {backend} kernel {kernel} gave {found} on {device}, where {expected} is right."
            raise DescantError(problem, _REMEDIES[backend])
    return backend
