"""Attention weights with relative positions, and the two kinds of module that apply them.

Weights are (H, N, query, key): with the heads first, neither the position term nor head 0 needs a copy.
"""

import math

import torch
from torch import Tensor, nn

from descant.models.zipformer.blocks import with_initial_scale
from descant.models.zipformer.edits import Regularisers, ScorePenalty, Site
from descant.models.zipformer.frames import Frames
from descant.models.zipformer.noise import Chance
from descant.models.zipformer.settings import StackShape


def position_code(length: int, dim: int, device: torch.device) -> Tensor:
    """(2·length − 1, dim): the code of each offset, key minus query, from 1 − length to length − 1."""
    offsets = torch.arange(1 - length, length, device=device, dtype=torch.float32)
    compressed = offsets.sign() * math.sqrt(dim) * torch.log1p(offsets.abs() / math.sqrt(dim))
    angles = torch.atan(2 * math.pi / dim * compressed)[:, None] * torch.arange(1, dim // 2 + 1, device=device)
    code = torch.stack([angles.cos(), angles.sin()], dim=-1).flatten(1)
    code[:, -1].fill_(1)
    return code


def _by_head(x: Tensor, heads: int) -> Tensor:
    """(N, T, H·width) to (H, N, T, width)."""
    return x.unflatten(-1, (heads, -1)).permute(2, 0, 1, 3)


def _by_key(by_offset: Tensor) -> Tensor:
    """View (..., T, 2T − 1), a column per offset, as (..., T, T): each query's window starts one column earlier."""
    *batch, length, _ = by_offset.shape
    *batch_strides, query_stride, offset_stride = by_offset.stride()
    strides = (*batch_strides, query_stride - offset_stride, offset_stride)
    return by_offset.as_strided((*batch, length, length), strides, by_offset[..., length - 1 :].storage_offset())


class AttentionWeights(nn.Module):
    def __init__(self, shape: StackShape, edits: Regularisers) -> None:
        super().__init__()
        self.heads = shape.heads
        self.widths = [shape.heads * width for width in (shape.query_head_dim,) * 2 + (shape.pos_head_dim,)]
        # This initial scale takes the place of dividing the scores by the root of the head's width.
        self.in_proj = with_initial_scale(nn.Linear(shape.dim, sum(self.widths)), shape.query_head_dim**-0.25)
        self.linear_pos = with_initial_scale(nn.Linear(shape.pos_dim, self.widths[2], bias=False), 0.05)
        self.edit_keys = Site(
            edits.balancer((0.4, 0.6), (0, 100), rate=0.025), edits.whiten(3, 6, strength=0.025, groups=shape.heads)
        )
        self.skip_positions = Chance(edits.table, ((0, 0.5), (4000, 0)))
        self.penalise = ScorePenalty(edits.table)

    def forward(self, x: Tensor, positions: Tensor, frames: Frames) -> Tensor:
        """x (N, T, D) and the position code (2T − 1, P) to weights (H, N, T, T)."""
        queries, keys, position_queries = self.in_proj(x).split(self.widths, dim=-1)
        scores = _by_head(queries, self.heads) @ _by_head(self.edit_keys(keys, frames), self.heads).mT
        if not self.skip_positions.fires(frames.controls):
            position_keys = self.linear_pos(positions).T.unflatten(0, (self.heads, -1))
            by_offset = _by_head(position_queries, self.heads).flatten(1, 2) @ position_keys
            scores += _by_key(by_offset.unflatten(1, x.shape[:2]))
        scores += torch.where(frames.valid[:, None], 0, -math.inf)
        return self.penalise(scores, frames).softmax(-1, dtype=scores.dtype)


class SelfAttention(nn.Module):
    def __init__(self, shape: StackShape, edits: Regularisers) -> None:
        super().__init__()
        width = shape.heads * shape.value_head_dim
        self.in_proj = nn.Linear(shape.dim, width)
        self.out_proj = with_initial_scale(nn.Linear(width, shape.dim), 0.05)
        self.edit_output = Site(edits.whiten(7.5, 22.5))

    def forward(self, x: Tensor, weights: Tensor, frames: Frames) -> Tensor:
        attended = weights @ _by_head(self.in_proj(x), len(weights))
        return self.edit_output(self.out_proj(attended.permute(1, 2, 0, 3).flatten(2)), frames)


class NonlinAttention(nn.Module):
    """Gates the values before and after attending with the first head."""

    def __init__(self, dim: int, edits: Regularisers) -> None:
        super().__init__()
        width = 3 * dim // 4
        self.in_proj = nn.Linear(dim, 3 * width)
        self.out_proj = with_initial_scale(nn.Linear(width, dim), 0.05)
        self.attend_evenly = Chance(edits.table, ((0, 0.25), (4000, 0.025)))
        self.edit_gate = Site(edits.balancer((((0, 0.25), (20000, 0.05)), ((0, 0.75), (20000, 0.95))), (0.5, 5)))
        self.edit_values = Site(edits.whiten(5, 10))
        self.edit_output = Site(
            edits.whiten(5, 15), edits.balancer((0.3, 0.7), (((0, 0.004), (4000, 0.02)), 100), rate=0.05)
        )

    def forward(self, x: Tensor, weights: Tensor, frames: Frames) -> Tensor:
        weights = weights[0]
        if self.attend_evenly.fires(frames.controls):
            seen = weights > 0
            weights = (seen / seen.sum(-1, keepdim=True)).to(weights.dtype)
        gate, values, output_gate = self.in_proj(x).chunk(3, dim=-1)
        values = self.edit_gate(gate, frames).tanh() * self.edit_values(values, frames)
        return self.edit_output(self.out_proj((weights @ values) * output_gate), frames)
