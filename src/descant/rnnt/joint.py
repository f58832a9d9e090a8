"""The losses that take a joiner's logits: (B, T, S+1, V) for the whole lattice, or (B, T, R, V) for a band."""

import math
from typing import Any

import torch
from torch import Tensor

from descant.kernels.arcs import HAT, SOFTMAX, logit_arcs
from descant.kernels.plain_tools import spread_band
from descant.rnnt.arguments import (
    as_boundary,
    as_indices,
    as_ranges,
    check_blank,
    check_floats,
    reduce,
    without_padding,
)
from descant.rnnt.recursion import constrain, end_tokens, lattice_losses


def _indices(
    logits: Tensor, symbols: Tensor, ranges: Tensor | None, blank: int, boundary: Tensor | None
) -> tuple[Tensor, Tensor | None, Tensor]:
    """Check the arguments, and return the symbols, ranges and boundary as the kernels take them."""
    check_floats("logits", logits, B=None, T=None, rows=None, V=None)
    batch, frames, rows, classes = logits.shape
    symbols = as_indices("symbols", symbols, logits, B=batch, S=rows - 1 if ranges is None else None)
    if ranges is not None:
        ranges = as_ranges(ranges, logits, rows)
    check_blank(blank, classes)
    return symbols, ranges, as_boundary(boundary, logits, symbols.shape[1], frames)


def _whole_lattice(
    px: Tensor, py: Tensor, ranges: Tensor | None, tokens: int, rnnt_type: str, fill: float
) -> tuple[Tensor, Tensor]:
    """A band's arcs in the shapes of `mutual_information_recursion`."""
    px = spread_band(px, ranges, tokens, fill)
    if rnnt_type == "regular":
        px = torch.nn.functional.pad(px, (0, 1), value=fill)
    return px, spread_band(py, ranges, tokens + 1, fill)


def get_rnnt_logprobs_pruned(
    logits: Tensor,
    symbols: Tensor,
    ranges: Tensor | None,
    termination_symbol: int,
    boundary: Tensor | None = None,
    rnnt_type: str = "regular",
) -> tuple[Tensor, Tensor]:
    """The arc weights (px, py) of `rnnt_loss_pruned`, for `mutual_information_recursion`; -inf outside the band."""
    symbols, ranges, boundary = _indices(logits, symbols, ranges, termination_symbol, boundary)
    tokens = symbols.shape[1]
    symbols, whole = (
        without_padding(symbols, boundary, logits.shape[3]),
        as_boundary(None, logits, tokens, logits.shape[1]),
    )
    px, py, _ = logit_arcs(logits, symbols, ranges, whole, termination_symbol, SOFTMAX)
    px, py = _whole_lattice(constrain(px, py, rnnt_type), py, ranges, tokens, rnnt_type, -math.inf)
    return end_tokens(px, boundary, rnnt_type), py


def get_rnnt_logprobs_joint(
    logits: Tensor,
    symbols: Tensor,
    termination_symbol: int,
    *options: Tensor | str | None,
    rnnt_type: str = "regular",
    boundary: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The arc weights (px, py) of `rnnt_loss`, for `mutual_information_recursion`.

    `rnnt_type` and `boundary` may also be given by position, in k2's order or in fast_rnnt's, which is the reverse.
    """
    for option in options:
        if isinstance(option, str):
            rnnt_type = option
        elif option is not None:
            boundary = option
    return get_rnnt_logprobs_pruned(logits, symbols, None, termination_symbol, boundary, rnnt_type)


def rnnt_loss_pruned(
    logits: Tensor,
    symbols: Tensor,
    ranges: Tensor | None,
    termination_symbol: int,
    boundary: Tensor | None = None,
    rnnt_type: str = "regular",
    delay_penalty: float = 0.0,
    reduction: str = "mean",
    use_hat_loss: bool = False,
    *,
    return_grad: bool = False,
) -> Any:
    """The transducer loss over the band `ranges` (B, T, R); with `return_grad`, (loss, (px_grad, py_grad))."""
    symbols, ranges, boundary = _indices(logits, symbols, ranges, termination_symbol, boundary)
    tokens = symbols.shape[1]
    px, py, _ = logit_arcs(logits, symbols, ranges, boundary, termination_symbol, HAT if use_hat_loss else SOFTMAX)
    losses, px_grad, py_grad = lattice_losses(px, py, ranges, boundary, tokens, rnnt_type, delay_penalty)
    loss = reduce(losses, reduction)
    return (loss, _whole_lattice(px_grad, py_grad, ranges, tokens, rnnt_type, 0.0)) if return_grad else loss


def rnnt_loss(
    logits: Tensor,
    symbols: Tensor,
    termination_symbol: int,
    boundary: Tensor | None = None,
    rnnt_type: str = "regular",
    delay_penalty: float = 0.0,
    reduction: str = "mean",
    *,
    return_grad: bool = False,
) -> Any:
    """The exact transducer loss; with `return_grad`, (loss, (px_grad, py_grad))."""
    return rnnt_loss_pruned(
        logits,
        symbols,
        None,
        termination_symbol,
        boundary,
        rnnt_type,
        delay_penalty,
        reduction,
        return_grad=return_grad,
    )
