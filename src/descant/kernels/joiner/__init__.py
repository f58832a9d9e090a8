"""Arc weights for the logits linear(tanh(am[t] + lm[s])).

The logits exist only a chunk at a time: the backward pass makes them again, at the price of a fourth matrix product.
"""

from typing import Any

import torch
from torch import Tensor

from descant.kernels.arcs import empty_arcs
from descant.kernels.backend import differentiate, operation
from descant.kernels.checks import check_ranges, check_symbols


def _check(
    am: Tensor,
    lm: Tensor,
    weight: Tensor,
    bias: Tensor,
    symbols: Tensor,
    ranges: Tensor | None,
    boundary: Tensor,
    *_: Any,
) -> None:
    check_symbols(symbols, boundary, am.shape[1], len(weight))
    check_ranges(ranges, boundary, symbols.shape[1])


def band_shape(am: Tensor, lm: Tensor, ranges: Tensor | None) -> tuple[int, int, int]:
    return am.shape[0], lm.shape[1] if ranges is None else ranges.shape[2], am.shape[1]


@operation(_check)
def joiner_arcs(
    am: Tensor,
    lm: Tensor,
    weight: Tensor,
    bias: Tensor,
    symbols: Tensor,
    ranges: Tensor | None,
    boundary: Tensor,
    blank: int,
    mode: int,
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor, Tensor]:
    """As `logit_arcs`, from `am` (B, T, J), `lm` (B, S+1, J) and the output layer's `weight` (V, J) and `bias` (V,).

    The matrix products are taken in `dtype`, except that Numba has no half precision and uses float32 for it.
    """
    return empty_arcs(*band_shape(am, lm, ranges), am, lm, weight, bias)


@operation()
def joiner_arcs_backward(
    am: Tensor,
    lm: Tensor,
    weight: Tensor,
    bias: Tensor,
    symbols: Tensor,
    ranges: Tensor | None,
    boundary: Tensor,
    blank: int,
    mode: int,
    dtype: torch.dtype,
    norm: Tensor,
    px_grad: Tensor,
    py_grad: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return am.new_empty(am.shape), lm.new_empty(lm.shape), weight.new_empty(weight.shape), bias.new_empty(bias.shape)


differentiate("joiner_arcs", joiner_arcs_backward, outputs=2)
