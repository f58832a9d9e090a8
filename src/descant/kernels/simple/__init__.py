"""Arc weights for the logits am[t] + lm[s], without forming that sum.

With a = log_softmax(am) and l = log_softmax(lm), the normaliser is the overlap log Σ_v exp(a[t, v] + l[s, v]), a
matrix product. That underflows where the two are confident in different classes, so every entry below
`LEAST_OVERLAP` is summed again in the log domain, and so is its gradient.
"""

from typing import Any

from torch import Tensor

from descant.kernels.backend import differentiate, operation, sum_dtype
from descant.kernels.checks import check_symbols

# Far enough above float32's least number (e⁻⁸⁷) that the terms lost do not count, and that a scaled gradient can be
# divided by the product.
LEAST_OVERLAP = -50.0


def _check(lm: Tensor, am: Tensor, symbols: Tensor, boundary: Tensor, *_: Any) -> None:
    check_symbols(symbols, boundary, *am.shape[1:])


def empty_outputs(lm: Tensor, am: Tensor, px_frames: int) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    (batch, rows, _), frames = lm.shape, am.shape[1]
    px = lm.new_empty((batch, rows - 1, px_frames), dtype=sum_dtype(lm, am))
    py, overlap = px.new_empty(batch, rows, frames), px.new_empty(batch, rows, frames)
    return px, py, overlap, px.new_empty(batch, rows), px.new_empty(batch, frames)


@operation(_check)
def simple_arcs(
    lm: Tensor, am: Tensor, symbols: Tensor, boundary: Tensor, blank: int, scale: float, lm_scale: float, px_frames: int
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """`scale`·log_softmax(am[t] + lm[s]) + `lm_scale`·log_softmax(lm[s]), at each symbol and at the blank.

    Returns px (B, S, px_frames) and py (B, S+1, T), which are -inf outside the boundary, then for the backward pass
    the overlap (B, S+1, T) and the log-sum-exp of each row of `lm` and of `am`, which are 0 there.
    """
    return empty_outputs(lm, am, px_frames)


@operation()
def simple_arcs_backward(
    lm: Tensor,
    am: Tensor,
    symbols: Tensor,
    boundary: Tensor,
    blank: int,
    scale: float,
    lm_scale: float,
    px_frames: int,
    overlap: Tensor,
    lm_norm: Tensor,
    am_norm: Tensor,
    px_grad: Tensor,
    py_grad: Tensor,
) -> tuple[Tensor, Tensor]:
    return lm.new_empty(lm.shape), am.new_empty(am.shape)


differentiate("simple_arcs", simple_arcs_backward, outputs=2)
