"""The losses whose joiner is the sum am[t] + lm[s], from `lm` (B, S+1, V) and `am` (B, T, V)."""

from typing import Any

import torch
from torch import Tensor

from descant.kernels.backend import sum_dtype
from descant.kernels.simple import simple_arcs
from descant.rnnt.arguments import as_boundary, as_indices, check_blank, check_floats, reduce, without_padding
from descant.rnnt.recursion import constrain, end_tokens, lattice_losses


def _indices(lm: Tensor, am: Tensor, symbols: Tensor, blank: int, boundary: Tensor | None) -> tuple[Tensor, Tensor]:
    check_floats("am", am, B=None, T=None, V=None)
    batch, frames, classes = am.shape
    symbols = as_indices("symbols", symbols, am, B=batch, S=None)
    check_floats("lm", lm, am, B=batch, rows=symbols.shape[1] + 1, V=classes)
    check_blank(blank, classes)
    return symbols, as_boundary(boundary, am, symbols.shape[1], frames)


def _arcs(
    lm: Tensor, am: Tensor, symbols: Tensor, boundary: Tensor, blank: int, lm_scale: float, am_scale: float, kind: str
) -> tuple[Tensor, Tensor]:
    px_frames = am.shape[1] + 1 if kind == "regular" else am.shape[1]
    px, py, *_ = simple_arcs(lm, am, symbols, boundary, blank, 1.0 - lm_scale - am_scale, lm_scale, px_frames)
    if am_scale == 0:
        return px, py
    # The acoustic term is the simple one with the batch's unigram in place of every row of `lm`.
    dtype = sum_dtype(lm, am)
    unigram = (lm.softmax(2, dtype=dtype).mean((0, 1)) + torch.finfo(dtype).tiny).log()
    am_px, am_py, *_ = simple_arcs(unigram.expand(lm.shape), am, symbols, boundary, blank, am_scale, 0.0, px_frames)
    return px + am_px, py + am_py


def get_rnnt_logprobs_smoothed(
    lm: Tensor,
    am: Tensor,
    symbols: Tensor,
    termination_symbol: int,
    lm_only_scale: float = 0.1,
    am_only_scale: float = 0.1,
    boundary: Tensor | None = None,
    rnnt_type: str = "regular",
) -> tuple[Tensor, Tensor]:
    """The arc weights (px, py) of `rnnt_loss_smoothed`, for `mutual_information_recursion`."""
    symbols, boundary = _indices(lm, am, symbols, termination_symbol, boundary)
    symbols, whole = (
        without_padding(symbols, boundary, am.shape[2]),
        as_boundary(None, am, symbols.shape[1], am.shape[1]),
    )
    px, py = _arcs(lm, am, symbols, whole, termination_symbol, lm_only_scale, am_only_scale, rnnt_type)
    return end_tokens(constrain(px, py, rnnt_type), boundary, rnnt_type), py


def get_rnnt_logprobs(
    lm: Tensor,
    am: Tensor,
    symbols: Tensor,
    termination_symbol: int,
    rnnt_type: str = "regular",
    boundary: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The arc weights (px, py) of `rnnt_loss_simple`, for `mutual_information_recursion`."""
    return get_rnnt_logprobs_smoothed(lm, am, symbols, termination_symbol, 0.0, 0.0, boundary, rnnt_type)


def rnnt_loss_smoothed(
    lm: Tensor,
    am: Tensor,
    symbols: Tensor,
    termination_symbol: int,
    lm_only_scale: float = 0.1,
    am_only_scale: float = 0.1,
    boundary: Tensor | None = None,
    rnnt_type: str = "regular",
    delay_penalty: float = 0.0,
    reduction: str = "mean",
    return_grad: bool = False,
) -> Any:
    """The simple loss, with its log-probabilities mixed with those of `lm` alone and of `am` alone.

    With `return_grad` the result is (loss, (px_grad, py_grad)), for `get_rnnt_prune_ranges`. As in k2, the acoustic
    term takes a unigram from all rows of `lm`, so unless `am_only_scale` is 0 the loss depends on the padding.
    """
    symbols, boundary = _indices(lm, am, symbols, termination_symbol, boundary)
    px, py = _arcs(lm, am, symbols, boundary, termination_symbol, lm_only_scale, am_only_scale, rnnt_type)
    losses, px_grad, py_grad = lattice_losses(px, py, None, boundary, symbols.shape[1], rnnt_type, delay_penalty)
    loss = reduce(losses, reduction)
    return (loss, (px_grad, py_grad)) if return_grad else loss


def rnnt_loss_simple(
    lm: Tensor,
    am: Tensor,
    symbols: Tensor,
    termination_symbol: int,
    boundary: Tensor | None = None,
    rnnt_type: str = "regular",
    delay_penalty: float = 0.0,
    reduction: str = "mean",
    return_grad: bool = False,
) -> Any:
    """The transducer loss for the logits am[t] + lm[s]; with `return_grad`, (loss, (px_grad, py_grad))."""
    return rnnt_loss_smoothed(
        lm, am, symbols, termination_symbol, 0.0, 0.0, boundary, rnnt_type, delay_penalty, reduction, return_grad
    )
