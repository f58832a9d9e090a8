import math

import numpy as np
import torch
from torch import Tensor

from descant.kernels.backend import sum_dtype
from descant.kernels.cpu_tools import Array, arrays, flush, kernel, log_add


@kernel
def _walk(log_probs: Array, symbols: Array, blank: int, occupancy: Array) -> float:
    """One utterance, in float64. As for the transducer, occupancy flows back by the shares noted on the way forward."""
    frames, states = len(log_probs), 2 * len(symbols) + 1
    # State k is kept at index k + 2, so that its two predecessors always exist.
    labels = np.full(states + 2, blank)
    for s in range(len(symbols)):
        labels[2 * s + 3] = symbols[s]
    alpha = np.full(states + 2, -math.inf)
    alpha[2] = 0.0
    stay_share, skip_share = np.empty((frames, states + 2)), np.empty((frames, states + 2))
    for t in range(frames):
        for k in range(states + 1, 1, -1):
            moved, skip_share[t, k] = log_add(alpha[k - 2] if labels[k] != labels[k - 2] else -math.inf, alpha[k - 1])
            arrived, stay_share[t, k] = log_add(alpha[k], moved)
            alpha[k] = arrived + log_probs[t, labels[k]]
    score, last_share = log_add(alpha[-1], alpha[-2])
    if score == -math.inf:
        return score

    flow = np.zeros(states + 2)
    flow[-1], flow[-2] = last_share, 1 - last_share
    for t in range(frames - 1, -1, -1):
        for k in range(2, states + 2):
            occupancy[t, labels[k]] += flush(flow[k])
            moved = flow[k] * (1 - stay_share[t, k])
            flow[k] *= stay_share[t, k]
            flow[k - 1] += moved * (1 - skip_share[t, k])
            flow[k - 2] += moved * skip_share[t, k]
    return score


@kernel
def _walk_all(blank: int, log_probs: Array, symbols: Array, boundary: Array, scores: Array, occupancy: Array) -> None:
    for b in range(len(scores)):
        scores[b] = _walk(log_probs[b, : boundary[b, 3]], symbols[b, : boundary[b, 2]], blank, occupancy[b])


def ctc(log_probs: Tensor, symbols: Tensor, boundary: Tensor, blank: int) -> tuple[Tensor, ...]:
    wide = log_probs.to(sum_dtype(log_probs))
    outputs = wide.new_empty(len(wide)), torch.zeros_like(wide)
    _walk_all(blank, *arrays(wide, symbols, boundary, *outputs))
    return outputs
