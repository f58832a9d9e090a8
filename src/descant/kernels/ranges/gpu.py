# mypy: allow-untyped-defs
import triton
import triton.language as tl
from torch import Tensor

from descant.kernels.gpu_tools import NEVER, kernel, load_boundary

TILE = {"STARTS": 16, "FRAMES": 256, "num_warps": 8}


@triton.jit
def _least(a, b):
    return tl.minimum(a, b)


@triton.jit
def _best_starts(px_grad, py_grad, t, mask, tokens, frames, px_frames, rows, STARTS: tl.constexpr):
    best, starts = tl.full(t.shape, NEVER, py_grad.dtype.element_ty), tl.zeros(t.shape, tl.int64)
    for first in range(0, tokens + 2 - rows, STARTS):
        start = (first + tl.arange(0, STARTS)[:, None]).to(tl.int64)
        allowed = (start <= tokens + 1 - rows) & mask[None, :]
        gain = tl.zeros(allowed.shape, best.dtype)
        for r in range(rows):
            gain += tl.load(py_grad + (start + r) * frames + t[None, :], mask=allowed, other=0)
        gain -= tl.load(px_grad + (start - 1) * px_frames + t[None, :], mask=allowed & (start > 0), other=0)
        gain = tl.where(allowed & (gain > NEVER), gain, NEVER)  # A NaN never wins.
        top = tl.max(gain, 0)
        starts = tl.where(top > best, tl.min(tl.where(gain == top[None, :], start, tokens), 0), starts)
        best = tl.maximum(best, top)
    return starts


@kernel
def _choose(
    px_grad, py_grad, boundary, ranges, tokens, frames, px_frames, rows, max_rise,
    STARTS: tl.constexpr, FRAMES: tl.constexpr,
):  # fmt: skip
    """One utterance, from the last frame back, so that "the least from here on" is a running minimum."""
    b = tl.program_id(0).to(tl.int64)
    _, _, last_s, last_t, _ = load_boundary(boundary, b, tokens, frames)
    px_grad += b * tokens * px_frames
    py_grad += b * (tokens + 1) * frames
    rise = max_rise.to(tl.int64)
    least_start, least_slack = tl.maximum(last_s - rows + 1, 0).to(tl.int64), rise * frames
    for done in range(0, frames, FRAMES):
        t = frames - 1 - done - tl.arange(0, FRAMES)
        is_free = (t >= 0) & (t < last_t - 1)
        start = _best_starts(px_grad, py_grad, t, is_free, tokens, frames, px_frames, rows, STARTS)
        start = tl.associative_scan(tl.where(is_free, tl.minimum(start, least_start), least_start), 0, _least)
        slack = tl.associative_scan(tl.minimum(rise * t - start, least_slack), 0, _least)
        least_start, least_slack = tl.min(start), tl.min(slack)
        for r in range(rows):
            tl.store(ranges + (b * frames + t) * rows + r, rise * t - tl.maximum(slack, 0) + r, mask=t >= 0)


def prune_ranges(px_grad: Tensor, py_grad: Tensor, boundary: Tensor, width: int, max_rise: int) -> Tensor:
    (batch, tokens, px_frames), frames = px_grad.shape, py_grad.shape[2]
    ranges = boundary.new_empty(batch, frames, width)
    _choose[(batch,)](px_grad, py_grad, boundary, ranges, tokens, frames, px_frames, width, max_rise, **TILE)
    return ranges
