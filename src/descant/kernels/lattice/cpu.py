import math

import numpy as np
import torch
from torch import Tensor

from descant.kernels.cpu_tools import Array, arrays, band_starts, kernel, log_add


@kernel
def _walk(
    px: Array, py: Array, starts: Array, boundary: Array, modified: bool, px_grad: Array, py_grad: Array
) -> float:
    """One utterance, frame by frame through the band, in float64.

    The way forward notes which share of each node's α came by its token arc. The way back then splits each node's
    occupancy by those shares, which needs no β and no further exponential.
    """
    first_s, first_t, last_s, last_t = boundary
    rows, frames = py.shape
    lag = int(modified)
    token_frames = last_t + px.shape[1] - frames
    # Column t holds the nodes from low[t] to high[t]. After the last frame only the end matters, unless px goes on.
    low, high = np.empty(last_t + 1, np.int64), np.empty(last_t + 1, np.int64)
    for t in range(first_t, last_t):
        low[t], high[t] = max(starts[t], first_s), min(starts[t] + rows - 1, last_s)
    low[last_t], high[last_t] = first_s if token_frames > last_t else last_s, last_s
    starts = np.append(starts[:last_t], 0)

    token_share = np.empty((last_t + 1, rows))
    before, now = np.empty(last_s + 1), np.empty(last_s + 1)
    for t in range(first_t, last_t + 1):
        before, now = now, before
        u = t - lag
        source = before if modified else now
        for s in range(low[t], high[t] + 1):
            token = blank = -math.inf
            if first_t <= u < token_frames and low[u] < s <= high[u] + 1 and s - 1 - starts[u] < len(px):
                token = source[s - 1] + px[s - 1 - starts[u], u]
            if t > first_t and low[t - 1] <= s <= high[t - 1]:
                blank = before[s] + py[s - starts[t - 1], t - 1]
            elif t == first_t and s == first_s:
                blank = 0.0
            now[s], token_share[t, s - low[t]] = log_add(token, blank)
    score = float(now[last_s])
    if score == -math.inf:
        return score

    now[:], before[:] = 0.0, 0.0
    now[last_s] = math.nan if math.isnan(score) else 1.0
    for t in range(last_t, first_t - 1, -1):
        u = t - lag
        source = before if modified else now
        for s in range(high[t], low[t] - 1, -1):
            token = now[s] * token_share[t, s - low[t]]
            blank = now[s] - token
            now[s] = 0.0
            if first_t <= u < token_frames and low[u] < s <= high[u] + 1 and s - 1 - starts[u] < len(px):
                px_grad[s - 1 - starts[u], u] = token
                source[s - 1] += token
            if t > first_t and low[t - 1] <= s <= high[t - 1]:
                py_grad[s - starts[t - 1], t - 1] = blank
                before[s] += blank
        before, now = now, before
    return score


@kernel
def _walk_all(
    starts: Array, modified: bool, px: Array, py: Array, boundary: Array, scores: Array, px_grad: Array, py_grad: Array
) -> None:
    for b in range(len(scores)):
        scores[b] = _walk(px[b], py[b], starts[b], boundary[b], modified, px_grad[b], py_grad[b])


def lattice(
    px: Tensor, py: Tensor, ranges: Tensor | None, boundary: Tensor, tokens: int, modified: bool
) -> tuple[Tensor, ...]:
    batch, _, frames = py.shape
    outputs = px.new_empty(batch), torch.zeros_like(px), torch.zeros_like(py)
    _walk_all(band_starts(ranges, batch, frames), modified, *arrays(px, py, boundary, *outputs))
    return outputs
