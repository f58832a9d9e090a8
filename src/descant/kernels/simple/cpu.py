import math

import torch
from torch import Tensor

from descant.kernels.cpu_tools import Array, arrays, exp, flush, kernel, log_sum_exp
from descant.kernels.simple import LEAST_OVERLAP, empty_outputs


@kernel
def _softmax(logits: Array, first: Array, stop: Array, norm: Array, probs: Array, find_norm: bool) -> None:
    """The softmax of the rows from `first` up to `stop`, and zeros elsewhere."""
    for b in range(logits.shape[0]):
        for i in range(logits.shape[1]):
            row, out = logits[b, i], probs[b, i]
            inside = first[b] <= i < stop[b]
            if find_norm:
                norm[b, i] = log_sum_exp(row) if inside else 0
            shift = norm[b, i]
            for v in range(len(row)):
                out[v] = exp(row[v] - shift) if inside else 0


def _probabilities(
    lm: Tensor, am: Tensor, boundary: Tensor, lm_norm: Tensor, am_norm: Tensor, find_norms: bool
) -> tuple[Tensor, Tensor]:
    first_s, first_t, last_s, last_t = boundary.T.contiguous()
    lm_probs, am_probs = torch.empty_like(lm), torch.empty_like(am)
    _softmax(*arrays(lm, first_s, last_s + 1, lm_norm, lm_probs), find_norms)
    _softmax(*arrays(am, first_t, last_t, am_norm, am_probs), find_norms)
    return lm_probs, am_probs


@kernel
def _read_arcs(inputs: tuple, outputs: tuple, blank: int, scale: float, lm_scale: float) -> None:
    (lm, am, symbols, boundary), (px, py, overlap, lm_norm, am_norm) = inputs, outputs
    for b in range(len(lm)):
        first_s, first_t, last_s, last_t = boundary[b]
        for s in range(lm.shape[1]):
            for t in range(am.shape[1]):
                if not (first_s <= s <= last_s and first_t <= t < last_t):
                    overlap[b, s, t] = 0
                    continue
                if overlap[b, s, t] < LEAST_OVERLAP:
                    overlap[b, s, t] = log_sum_exp((lm[b, s] - lm_norm[b, s]) + (am[b, t] - am_norm[b, t]))
                shift = scale * (am_norm[b, t] + overlap[b, s, t]) + (scale + lm_scale) * lm_norm[b, s]
                py[b, s, t] = scale * am[b, t, blank] + (scale + lm_scale) * lm[b, s, blank] - shift
                if s < last_s:
                    symbol = symbols[b, s]
                    px[b, s, t] = scale * am[b, t, symbol] + (scale + lm_scale) * lm[b, s, symbol] - shift


def simple_arcs(
    lm: Tensor, am: Tensor, symbols: Tensor, boundary: Tensor, blank: int, scale: float, lm_scale: float, px_frames: int
) -> tuple[Tensor, ...]:
    px, py, overlap, lm_norm, am_norm = outputs = empty_outputs(lm, am, px_frames)
    lm, am = lm.to(px.dtype), am.to(px.dtype)
    lm_probs, am_probs = _probabilities(lm, am, boundary, lm_norm, am_norm, find_norms=True)
    # The floor keeps padding off the logarithm's slow path for zeros.
    torch.bmm(lm_probs, am_probs.mT, out=overlap).clamp_(min=math.exp(LEAST_OVERLAP - 1)).log_()
    px.fill_(-math.inf)
    py.fill_(-math.inf)
    _read_arcs(tuple(arrays(lm, am, symbols, boundary)), tuple(arrays(*outputs)), blank, scale, lm_scale)
    return outputs


@kernel
def _direct_terms(inputs: tuple, saved: tuple, outputs: tuple, blank: int, scale: float, lm_scale: float) -> None:
    """Add the gradient of all but the matrix product, and leave in `weights` the derivative by that product."""
    lm, am, symbols, boundary = inputs
    overlap, lm_norm, am_norm, px_grad, py_grad = saved
    lm_grad, am_grad, weights = outputs
    for b in range(len(lm)):
        first_s, first_t, last_s, last_t = boundary[b]
        for s in range(first_s, last_s + 1 if first_t < last_t else 0):
            symbol = symbols[b, s] if s < last_s else blank
            token_total = blank_total = 0.0
            for t in range(first_t, last_t):
                token, stay = px_grad[b, s, t] if s < last_s else 0.0, py_grad[b, s, t]
                token_total += token
                blank_total += stay
                am_grad[b, t, symbol] += scale * token
                am_grad[b, t, blank] += scale * stay
                weight = -scale * (token + stay)
                if overlap[b, s, t] < LEAST_OVERLAP:
                    for v in range(lm.shape[2]):
                        joint = (lm[b, s, v] - lm_norm[b, s]) + (am[b, t, v] - am_norm[b, t])
                        term = weight * exp(joint - overlap[b, s, t])
                        lm_grad[b, s, v] += term
                        am_grad[b, t, v] += term
                else:
                    weights[b, s, t] = flush(weight * exp(-overlap[b, s, t]))
            lm_grad[b, s, symbol] += (scale + lm_scale) * token_total
            lm_grad[b, s, blank] += (scale + lm_scale) * blank_total
            for v in range(lm.shape[2]):
                lm_grad[b, s, v] -= lm_scale * (token_total + blank_total) * exp(lm[b, s, v] - lm_norm[b, s])


def simple_arcs_backward(
    lm: Tensor,
    am: Tensor,
    symbols: Tensor,
    boundary: Tensor,
    blank: int,
    scale: float,
    lm_scale: float,
    px_frames: int,
    *saved: Tensor,
) -> tuple[Tensor, ...]:
    overlap, lm_norm, am_norm, _, _ = saved
    wide_lm, wide_am = lm.to(overlap.dtype), am.to(overlap.dtype)
    lm_grad, am_grad, weights = outputs = [torch.zeros_like(like) for like in (wide_lm, wide_am, overlap)]
    inputs = tuple(arrays(wide_lm, wide_am, symbols, boundary))
    _direct_terms(inputs, tuple(arrays(*saved)), tuple(arrays(*outputs)), blank, scale, lm_scale)
    lm_probs, am_probs = _probabilities(wide_lm, wide_am, boundary, lm_norm, am_norm, find_norms=False)
    lm_grad.addcmul_(lm_probs, weights @ am_probs)
    am_grad.addcmul_(am_probs, weights.mT @ lm_probs)
    return lm_grad.to(lm.dtype), am_grad.to(am.dtype)
