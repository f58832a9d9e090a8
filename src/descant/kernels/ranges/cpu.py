import numpy as np
from torch import Tensor

from descant.kernels.cpu_tools import Array, arrays, kernel


@kernel
def _best_starts(px_grad: Array, py_grad: Array, width: int) -> Array:
    rows, frames = py_grad.shape
    starts, best = np.zeros(frames, np.int64), np.full(frames, -np.inf, py_grad.dtype)
    kept = np.empty_like(best)
    for start in range(rows - width + 1):
        kept[:] = 0
        for s in range(start, start + width):
            for t in range(frames):
                kept[t] += py_grad[s, t]
        for t in range(frames):
            gain = kept[t] - px_grad[start - 1, t] if start else kept[t]
            if gain > best[t]:
                starts[t], best[t] = start, gain
    return starts


@kernel
def _choose(px_grad: Array, py_grad: Array, boundary: Array, ranges: Array, max_rise: int) -> None:
    batch, frames, width = ranges.shape
    for b in range(batch):
        starts = _best_starts(px_grad[b], py_grad[b], width)
        final = max(boundary[b, 2] - width + 1, 0)
        start, slack = final, max_rise * frames
        for t in range(frames - 1, -1, -1):
            if t < boundary[b, 3] - 1:
                start = min(start, starts[t])
            slack = min(slack, max_rise * t - start)
            for r in range(width):
                ranges[b, t, r] = max_rise * t - max(slack, 0) + r


def prune_ranges(px_grad: Tensor, py_grad: Tensor, boundary: Tensor, width: int, max_rise: int) -> Tensor:
    ranges = boundary.new_empty(py_grad.shape[0], py_grad.shape[2], width)
    _choose(*arrays(px_grad, py_grad, boundary, ranges), max_rise)
    return ranges
