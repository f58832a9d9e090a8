# mypy: allow-untyped-defs
"""Along t, a lattice row is a linear recurrence in the log semiring, so one scan computes it.

One program per utterance and direction goes through the rows; α and β run side by side. In a band, each row is
scanned only over its span: the nodes from its first frame in the band to just after its last.

α and β are float64: they reach thousands, where float32's rounding would show in the gradient's third digit.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from descant.kernels.gpu_tools import IMPOSSIBLE, NEVER, band_start, floored, kernel, load_boundary, log_add, or_nan

# A row stays in a band for a few dozen frames, which one warp scans without waiting for others.
BAND_SCAN = {"FRAMES": 64, "num_warps": 1}
WHOLE_SCAN = {"FRAMES": 512, "num_warps": 8}
TILE = {"ROWS": 8, "FRAMES": 128}


@kernel
def _find_spans(ranges, boundary, spans, tokens, frames, rows, ROWS: tl.constexpr, FRAMES: tl.constexpr):
    b = tl.program_id(0).to(tl.int64)
    s = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    first_s, first_t, last_s, last_t, _ = load_boundary(boundary, b, tokens, frames)
    # The two ends of the lattice count even where the band misses them.
    low = tl.where(s == first_s, first_t, tl.where(s == last_s, last_t, last_t + 1))
    high = tl.where(s == last_s, last_t, tl.where(s == first_s, first_t, -1))
    for first in range(first_t, last_t, FRAMES):
        t = first + tl.arange(0, FRAMES)[None, :]
        r = s[:, None] - band_start(ranges, b * frames + t, rows, t < last_t)
        kept = (t < last_t) & (r >= 0) & (r < rows)
        low = tl.minimum(low, tl.min(tl.where(kept, t, last_t + 1), 1))
        high = tl.maximum(high, tl.max(tl.where(kept, t + 1, -1), 1))
    tl.store(spans + 2 * (b * (tokens + 1) + s), low, mask=s <= tokens)
    tl.store(spans + 2 * (b * (tokens + 1) + s) + 1, high, mask=s <= tokens)


def find_spans(ranges: Tensor | None, boundary: Tensor, tokens: int) -> Tensor | None:
    """(B, S+1, 2): the first and last node of each row's span. None for the whole lattice."""
    if ranges is None:
        return None
    batch, frames, rows = ranges.shape
    spans = ranges.new_empty((batch, tokens + 1, 2), dtype=torch.int32)
    _find_spans[batch, triton.cdiv(tokens + 1, TILE["ROWS"])](ranges, boundary, spans, tokens, frames, rows, **TILE)
    return spans


@triton.jit
def load_span(spans, row, first_t, last_t, mask):
    """The span of `row`, which is b·(S+1) + s."""
    low, high = first_t, last_t
    if spans is not None:
        low, high = tl.load(spans + 2 * row, mask=mask, other=0), tl.load(spans + 2 * row + 1, mask=mask, other=-1)
    return low, high


@triton.jit
def _load_arcs(arcs, arc_rows, arc_frames, ranges, b, s, t, frames, rows, mask):
    r = s - band_start(ranges, b * frames + t, rows, mask)
    mask &= (r >= 0) & (r < arc_rows)
    return floored(tl.load(arcs + (b * arc_rows + r) * arc_frames + t, mask=mask, other=IMPOSSIBLE)).to(tl.float64)


@triton.jit
def _chain(blanks_a, value_a, blanks_b, value_b):
    """Compose two stretches of a row, each of which maps x to log_add(x + blanks, value)."""
    return blanks_a + blanks_b, log_add(value_a + blanks_b, value_b, tl.float32)


@triton.jit
def _chain_float64(blanks_a, value_a, blanks_b, value_b):
    return blanks_a + blanks_b, log_add(value_a + blanks_b, value_b, tl.float64)


@kernel
def _walk(
    px, py, ranges, spans, boundary, sums, tokens, frames, rows, px_rows, px_frames,
    LAG: tl.constexpr, FRAMES: tl.constexpr,
):  # fmt: skip
    """Fill `sums` (B, 2, S+1, T+1) with α and β. β's recursion is α's, mirrored: `step` is -1 instead of 1."""
    b, mirrored = tl.program_id(0).to(tl.int64), tl.program_id(1)
    first_s, first_t, last_s, last_t, _ = load_boundary(boundary, b, tokens, frames)
    step = 1 - 2 * mirrored
    origin_s, origin_t = tl.where(step > 0, first_s, last_s), tl.where(step > 0, first_t, last_t)
    lane = tl.arange(0, FRAMES)
    low_before, high_before = last_t + 1, first_t - 1
    for done in range(last_s - first_s + 1):
        s = origin_s + step * done
        row = sums + ((2 * b + mirrored) * (tokens + 1) + s) * (frames + 1)
        low, high = load_span(spans, b * (tokens + 1) + s, first_t, last_t, s <= last_s)
        for offset in range(0, high - low + 1, FRAMES):
            t = tl.where(step > 0, low, high) + step * (offset + lane)
            inside = offset + lane <= high - low
            follows = inside & (offset + lane > 0)
            blanks = _load_arcs(py, rows, frames, ranges, b, s, t - 1 + mirrored, frames, rows, follows)

            source_t = t - step * LAG
            arc_t = tl.minimum(t, source_t)
            joined = (
                inside & (low_before <= source_t) & (source_t <= high_before) & (arc_t < last_t + px_frames - frames)
            )
            value = _load_arcs(px, px_rows, px_frames, ranges, b, s - 1 + mirrored, arc_t, frames, rows, joined)
            value += tl.load(row - step * (frames + 1) + source_t, mask=joined, other=IMPOSSIBLE)
            value = tl.where((done == 0) & (t == origin_t), 0, value)

            carried = tl.load(row + t - step, mask=follows & (lane == 0), other=IMPOSSIBLE)
            value = log_add(value, carried + blanks, py.dtype.element_ty)
            if py.dtype.element_ty == tl.float64:
                blanks, value = tl.associative_scan((blanks, value), 0, _chain_float64)
            else:
                blanks, value = tl.associative_scan((blanks, value), 0, _chain)
            tl.store(row + t, floored(value), mask=inside)
            tl.debug_barrier()  # Other threads read these values next.
        low_before, high_before = low, high


@kernel
def _occupancy(
    px, py, ranges, spans, boundary, sums, scores, px_grad, py_grad, tokens, frames, rows, px_rows, px_frames,
    LAG: tl.constexpr, ROWS: tl.constexpr, FRAMES: tl.constexpr,
):  # fmt: skip
    """exp(α + arc + β - score) for each arc."""
    b = tl.program_id(0).to(tl.int64)
    r = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    t = tl.program_id(2) * FRAMES + tl.arange(0, FRAMES)[None, :]
    first_s, first_t, last_s, last_t, sound = load_boundary(boundary, b, tokens, frames)
    alpha = sums + 2 * b * (tokens + 1) * (frames + 1)
    beta = sums + (2 * b + 1) * (tokens + 1) * (frames + 1)
    score = tl.load(alpha + last_s.to(tl.int64) * (frames + 1) + last_t)
    no_path = score < IMPOSSIBLE / 2
    is_first = (tl.program_id(1) == 0) & (tl.program_id(2) == 0)
    tl.store(scores + b, or_nan(tl.where(no_path, NEVER, score), sound), mask=is_first)

    s = band_start(ranges, b * frames + t, rows, t < frames) + r.to(tl.int64)
    node = s * (frames + 1) + t
    inside = (r < rows) & (first_s <= s) & (s <= tl.where(no_path, -1, last_s)) & (first_t <= t)
    has_blank = inside & (t < last_t)
    has_token = inside & (r < px_rows) & (s < last_s) & (t < last_t + px_frames - frames)
    low, high = load_span(spans, b * (tokens + 1) + s + 1, first_t, last_t, has_token)
    has_token &= (low <= t + LAG) & (t + LAG <= high)
    before = tl.load(alpha + node, mask=has_blank | has_token, other=0) - score

    at = (b * rows + r) * frames + t
    path = before + tl.load(beta + node + 1, mask=has_blank, other=0) + tl.load(py + at, mask=has_blank, other=0)
    tl.store(py_grad + at, tl.where(has_blank, tl.exp(path.to(py.dtype.element_ty)), 0), mask=(r < rows) & (t < frames))
    at = (b * px_rows + r) * px_frames + t
    after = tl.load(beta + node + frames + 1 + LAG, mask=has_token, other=0)
    path = before + after + tl.load(px + at, mask=has_token, other=0)
    tl.store(
        px_grad + at, tl.where(has_token, tl.exp(path.to(py.dtype.element_ty)), 0), mask=(r < px_rows) & (t < px_frames)
    )


def lattice(
    px: Tensor, py: Tensor, ranges: Tensor | None, boundary: Tensor, tokens: int, modified: bool
) -> tuple[Tensor, ...]:
    batch, rows, frames = py.shape
    sums = px.new_empty((batch, 2, tokens + 1, frames + 1), dtype=torch.float64)
    inputs = px, py, ranges, find_spans(ranges, boundary, tokens), boundary, sums
    outputs = px.new_empty(batch), torch.empty_like(px), torch.empty_like(py)
    sizes = tokens, frames, rows, *px.shape[1:], int(modified)
    _walk[batch, 2](*inputs, *sizes, **(WHOLE_SCAN if ranges is None else BAND_SCAN))
    grid = batch, triton.cdiv(rows, TILE["ROWS"]), triton.cdiv(frames + 1, TILE["FRAMES"])
    _occupancy[grid](*inputs, *outputs, *sizes, **TILE)
    return outputs
