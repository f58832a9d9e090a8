# mypy: allow-untyped-defs
"""A chunk is a run of frames, counted across the batch. torch takes the matrix products, and Triton the rest.

The kernels read nothing for padding; the products, whose shapes the host must know, see it as rows of zeros.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from descant.kernels.arcs import empty_arcs
from descant.kernels.arcs.gpu import read_arcs, write_gradients
from descant.kernels.gpu_tools import band_start, kernel, load_boundary, locate_nodes, row_tile
from descant.kernels.joiner import band_shape
from descant.kernels.lattice.gpu import find_spans, load_span

# For a chunk's logits, hidden layer and hidden gradient together.
CHUNK_BYTES = 512 * 2**20
# Tensor cores need aligned rows: on an H200 the products take a third as long at V = 512 as at V = 500.
CLASS_ALIGNMENT = 64


@kernel
def _activate(
    am, lm, ranges, boundary, hidden, first_frame, count, tokens, frames, rows, width,
    DTYPE: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    node = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    j = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    b, t, _, s, _, inside = locate_nodes(node, ranges, boundary, first_frame, count, tokens, frames, rows)
    total = tl.load(am + (b * frames + t) * width + j, mask=inside & (j < width), other=0).to(DTYPE)
    total += tl.load(lm + (b * (tokens + 1) + s) * width + j, mask=inside & (j < width), other=0).to(DTYPE)
    tl.store(hidden + node * width + j, 1 - 2 / (tl.exp(2 * total) + 1), mask=(node < count) & (j < width))


@triton.jit
def _through_tanh(hidden, hidden_grad, at, mask, dtype: tl.constexpr):
    value = tl.load(hidden + at, mask=mask, other=0).to(dtype)
    return tl.load(hidden_grad + at, mask=mask, other=0).to(dtype) * (1 - value * value)


@kernel
def _sum_over_rows(
    hidden, hidden_grad, am_grad, first_frame, count, rows, width,
    DTYPE: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """The gradient of `am` at the chunk's `count` frames."""
    frame = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    j = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    mask = (frame < count) & (j < width)
    total = tl.zeros((ROWS, COLUMNS), DTYPE)
    for r in range(rows):
        total += _through_tanh(hidden, hidden_grad, (frame * rows + r) * width + j, mask, DTYPE)
    tl.store(am_grad + (first_frame + frame) * width + j, total, mask=mask)


@kernel
def _sum_over_frames(
    hidden, hidden_grad, ranges, spans, boundary, lm_grad, first_frame, count, tokens, frames, rows, width,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Add the chunk's part to the gradient of one row of `lm`. Each row gathers its own terms, in a fixed order."""
    b = first_frame // frames + tl.program_id(0).to(tl.int64) // (tokens + 1)
    s = tl.program_id(0) % (tokens + 1)
    j = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    first_s, first_t, last_s, last_t, _ = load_boundary(boundary, b, tokens, frames)
    row, inside = b * (tokens + 1) + s, (first_s <= s) & (s <= last_s)
    low, high = load_span(spans, row, first_t, last_t, inside)
    begin = tl.maximum(b * frames + low, first_frame)
    end = tl.where(inside, tl.minimum(b * frames + high, first_frame + count), begin)
    total = tl.zeros((ROWS, COLUMNS), lm_grad.dtype.element_ty)
    for first in range(begin, end, ROWS):
        frame = first + tl.arange(0, ROWS)[:, None].to(tl.int64)
        r = s - band_start(ranges, frame, rows, frame < end)
        mask = (frame < end) & (r >= 0) & (r < rows) & (j[None, :] < width)
        at = ((frame - first_frame) * rows + r) * width + j[None, :]
        total += _through_tanh(hidden, hidden_grad, at, mask, total.dtype)
    out = lm_grad + row * width + j
    tl.store(out, tl.load(out, mask=j < width) + tl.sum(total, 0), mask=j < width)


class _Chunks:
    """The joiner's layers, a chunk at a time."""

    def __init__(
        self, am: Tensor, lm: Tensor, weight: Tensor, bias: Tensor, indices: tuple, dtype: torch.dtype
    ) -> None:
        self.am, self.lm, (_, self.ranges, self.boundary) = am, lm, indices
        self.batch, self.rows, self.frames = band_shape(am, lm, self.ranges)
        classes, self.width = weight.shape
        self.sizes = lm.shape[1] - 1, self.frames, self.rows, self.width
        self.sum_type = tl.float64 if dtype == torch.float64 else tl.float32
        # The added classes get logits of -inf, and so neither probability nor gradient.
        extra = -classes % CLASS_ALIGNMENT
        self.weight, self.bias = weight.to(dtype), bias.to(dtype)
        if extra:
            self.weight = torch.nn.functional.pad(self.weight, (0, 0, 0, extra))
            self.bias = torch.nn.functional.pad(self.bias, (0, extra), value=-math.inf)

    def __iter__(self) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Each chunk's first frame, hidden layer (N, J) and logits (N, padded V), in buffers that the next reuses."""
        total, classes, tile = self.batch * self.frames, len(self.weight), row_tile(self.width)
        frame_bytes = self.rows * (classes + 2 * self.width) * self.weight.element_size()
        size = max(min(CHUNK_BYTES // frame_bytes, total), 1)
        hidden, logits = (self.weight.new_empty(size * self.rows, width) for width in (self.width, classes))
        for first in range(0, total, size):
            count = min(size, total - first) * self.rows
            if count < len(hidden):
                hidden, logits = hidden[:count], logits[:count]
            inputs = self.am, self.lm, self.ranges, self.boundary
            _activate[_grid(count, self.width, tile)](*inputs, hidden, first, count, *self.sizes, self.sum_type, **tile)
            yield first, hidden, torch.addmm(self.bias, hidden, self.weight.T, out=logits)

    def pass_back(
        self, first: int, hidden: Tensor, logit_grad: Tensor, spans: Tensor | None, am_grad: Tensor, lm_grad: Tensor
    ) -> None:
        """Take one chunk's gradient back to the two projections."""
        count, tile = len(hidden) // self.rows, row_tile(self.width, widest=256)
        layer = hidden, logit_grad @ self.weight
        grid = _grid(count, self.width, tile)
        _sum_over_rows[grid](*layer, am_grad, first, count, self.rows, self.width, self.sum_type, **tile)
        utterances = (first + count - 1) // self.frames - first // self.frames + 1
        grid = utterances * lm_grad.shape[1], grid[1]
        _sum_over_frames[grid](*layer, self.ranges, spans, self.boundary, lm_grad, first, count, *self.sizes, **tile)


def _grid(count: int, width: int, tile: dict[str, int]) -> tuple[int, int]:
    return triton.cdiv(count, tile["ROWS"]), triton.cdiv(width, tile["COLUMNS"])


def joiner_arcs(am: Tensor, lm: Tensor, weight: Tensor, bias: Tensor, *settings: Any) -> tuple[Tensor, ...]:
    indices, (blank, mode, dtype) = settings[:3], settings[3:]
    outputs = empty_arcs(*band_shape(am, lm, indices[1]), am, lm, weight, bias)
    for first, _, logits in _Chunks(am, lm, weight, bias, indices, dtype):
        read_arcs(logits, first, len(weight), indices, outputs, blank, mode)
    return outputs


def joiner_arcs_backward(am: Tensor, lm: Tensor, weight: Tensor, bias: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    indices, (blank, mode, dtype), saved = rest[:3], rest[3:6], rest[6:]
    chunks = _Chunks(am, lm, weight, bias, indices, dtype)
    spans = find_spans(indices[1], indices[2], lm.shape[1] - 1)
    am_grad = torch.empty_like(am)
    lm_grad, weight_grad, bias_grad = (saved[0].new_zeros(like.shape) for like in (lm, weight, bias))
    for first, hidden, logits in chunks:
        write_gradients(logits, logits, first, indices, saved, blank, mode)
        weight_grad += (logits.T @ hidden)[: len(weight)]
        bias_grad += logits.sum(0, dtype=bias_grad.dtype)[: len(weight)]
        chunks.pass_back(first, hidden, logits, spans, am_grad, lm_grad)
    return am_grad, lm_grad.to(lm.dtype), weight_grad.to(weight.dtype), bias_grad.to(bias.dtype)
