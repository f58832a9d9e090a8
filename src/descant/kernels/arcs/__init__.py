"""Arc weights from a joiner's logits (B, T, R, V)."""

from typing import Any

from torch import Tensor

from descant.kernels.backend import differentiate, operation, sum_dtype
from descant.kernels.checks import check_ranges, check_symbols

# How logits become log-probabilities. HAT gives the blank a sigmoid, and the tokens a softmax over what is left.
SOFTMAX, HAT, AS_GIVEN = range(3)


def _check(logits: Tensor, symbols: Tensor, ranges: Tensor | None, boundary: Tensor, *_: Any) -> None:
    check_symbols(symbols, boundary, logits.shape[1], logits.shape[3])
    check_ranges(ranges, boundary, symbols.shape[1])


def empty_arcs(batch: int, rows: int, frames: int, *inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    px = inputs[0].new_empty((batch, rows, frames), dtype=sum_dtype(*inputs))
    return px, px.new_empty(px.shape), px.new_empty(px.shape)


@operation(_check)
def logit_arcs(
    logits: Tensor, symbols: Tensor, ranges: Tensor | None, boundary: Tensor, blank: int, mode: int
) -> tuple[Tensor, Tensor, Tensor]:
    """px and py (B, R, T), which are -inf outside the boundary, and each softmax's log-normaliser, which is 0 there."""
    batch, frames, rows, _ = logits.shape
    return empty_arcs(batch, rows, frames, logits)


@operation()
def logit_arcs_backward(
    logits: Tensor,
    symbols: Tensor,
    ranges: Tensor | None,
    boundary: Tensor,
    blank: int,
    mode: int,
    norm: Tensor,
    px_grad: Tensor,
    py_grad: Tensor,
) -> Tensor:
    return logits.new_empty(logits.shape)


differentiate("logit_arcs", lambda *saved: (logit_arcs_backward(*saved),), outputs=2)
