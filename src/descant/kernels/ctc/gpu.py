# mypy: allow-untyped-defs
import torch
import triton
import triton.language as tl
from torch import Tensor

from descant.kernels.backend import sum_dtype
from descant.kernels.gpu_tools import IMPOSSIBLE, NEVER, floored, kernel, load_boundary, log_add, or_nan

WALK_TILE = {"STATES": 256, "num_warps": 8}
OCCUPANCY_TILE = {"FRAMES": 64, "STATES": 16}


@triton.jit
def _labels(symbols, state, last_state, blank):
    return tl.load(symbols + state // 2, mask=(state > 0) & (state < last_state) & (state % 2 == 1), other=blank)


@kernel
def _walk(log_probs, symbols, boundary, sums, scores, tokens, frames, classes, blank, STATES: tl.constexpr):
    """Fill `sums` (B, 2, T+1, 2S+1) with α, and with the α of the reversed utterance, which serves as β.

    Row 0 is the state before any frame. A block of states depends on lower states only, so it is walked to the end.
    """
    dtype: tl.constexpr = scores.dtype.element_ty
    b, mirrored = tl.program_id(0).to(tl.int64), tl.program_id(1)
    _, _, last_s, last_t, _ = load_boundary(boundary, b, tokens, frames)
    step, last_state, states = 1 - 2 * mirrored, 2 * last_s, 2 * tokens + 1
    for first in range(0, last_state + 1, STATES):
        k = first + tl.arange(0, STATES)
        inside, state = k <= last_state, mirrored * last_state + step * k
        label = _labels(symbols + b * tokens, state, last_state, blank)
        may_skip = inside & (k >= 2) & (label != _labels(symbols + b * tokens, state - 2 * step, last_state, blank))
        known = (label >= 0) & (label < classes)
        source = log_probs + (b * frames + mirrored * (last_t - 1)) * classes + label
        row = sums + (2 * b + mirrored) * (frames + 1) * states + k
        alpha = tl.where(k == 0, 0, tl.full((STATES,), IMPOSSIBLE, tl.float64))
        tl.store(row, alpha, mask=inside)
        readable = tl.where(inside & known, last_t, 0)
        emission = tl.load(source, mask=readable > 0, other=0)
        for t in range(last_t):
            source += step * classes
            upcoming = tl.load(source, mask=t + 1 < readable, other=0)  # Asked for a step early.
            tl.debug_barrier()  # The neighbouring states were stored by other threads.
            moved = tl.load(row - 1, mask=inside & (k >= 1), other=IMPOSSIBLE)
            skipped = tl.load(row - 2, mask=may_skip, other=IMPOSSIBLE)
            arrived = log_add(log_add(alpha, moved, dtype), skipped, dtype)
            alpha = floored(arrived + or_nan(emission.to(dtype), known))
            row += states
            tl.store(row, alpha, mask=inside)
            emission = upcoming


@kernel
def _occupancy(
    log_probs, symbols, boundary, sums, scores, occupancy, tokens, frames, classes, blank,
    FRAMES: tl.constexpr, STATES: tl.constexpr,
):  # fmt: skip
    """The program of the blank (0) or of a token (1 to S) sums over all states with its label; the first one stores."""
    dtype: tl.constexpr = scores.dtype.element_ty
    b, position = tl.program_id(0).to(tl.int64) // (tokens + 1), tl.program_id(0) % (tokens + 1)
    t = tl.program_id(1).to(tl.int64) * FRAMES + tl.arange(0, FRAMES)
    _, _, last_s, last_t, sound = load_boundary(boundary, b, tokens, frames)
    last_state, states = 2 * last_s, 2 * tokens + 1
    alpha, beta = sums + 2 * b * (frames + 1) * states, sums + (2 * b + 1) * (frames + 1) * states
    end = alpha + last_t.to(tl.int64) * states + last_state
    score = log_add(tl.load(end), tl.load(end - 1, mask=last_s > 0, other=IMPOSSIBLE), dtype)
    no_path = score < IMPOSSIBLE / 2
    is_first = (position == 0) & (tl.program_id(1) == 0)
    tl.store(scores + b, or_nan(tl.where(no_path, NEVER, score), sound), mask=is_first)

    own_state = tl.maximum(2 * position - 1, 0)
    label = _labels(symbols + b * tokens, own_state, last_state, blank)
    if (position <= tl.where(no_path, -1, last_s)) & (label >= 0) & (label < classes):
        at = (b * frames + t) * classes + label
        # α and β both include this frame's emission.
        counted_twice = floored(tl.load(log_probs + at, mask=t < last_t, other=0).to(dtype))
        total, earliest = tl.zeros((FRAMES,), dtype), own_state
        for first in range(0, last_state + 1, STATES):
            k = first + tl.arange(0, STATES)[None, :]
            same = (k <= last_state) & (_labels(symbols + b * tokens, k, last_state, blank) == label)
            found = tl.min(tl.where(same, k, states))
            earliest = tl.minimum(earliest, found)
            if (found < states) & (earliest == own_state):
                mask = same & (t[:, None] < last_t)
                before = tl.load(alpha + (t[:, None] + 1) * states + k, mask=mask, other=NEVER) - score
                after = tl.load(beta + (last_t - t[:, None]) * states + last_state - k, mask=mask, other=0)
                total += tl.sum(tl.exp((before + after - counted_twice[:, None]).to(dtype)), 1)
        if earliest == own_state:
            tl.store(occupancy + at, total, mask=t < last_t)


def ctc(log_probs: Tensor, symbols: Tensor, boundary: Tensor, blank: int) -> tuple[Tensor, ...]:
    (batch, frames, classes), tokens = log_probs.shape, symbols.shape[1]
    sums = log_probs.new_empty((batch, 2, frames + 1, 2 * tokens + 1), dtype=torch.float64)
    scores = log_probs.new_empty(batch, dtype=sum_dtype(log_probs))
    occupancy = scores.new_zeros(log_probs.shape)
    inputs, sizes = (log_probs, symbols, boundary, sums, scores), (tokens, frames, classes, blank)
    _walk[batch, 2](*inputs, *sizes, **WALK_TILE)
    grid = batch * (tokens + 1), max(triton.cdiv(frames, OCCUPANCY_TILE["FRAMES"]), 1)
    _occupancy[grid](*inputs, occupancy, *sizes, **OCCUPANCY_TILE)
    return scores, occupancy
