"""The bidirectional encoder of Listen, Attend and Spell (Chan et al., 2016) and Deep Speech 2 (Amodei et al., 2016)."""

from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from descant.models.encoders.base import EncoderContext
from descant.models.encoders.behind_front import BehindConvFront
from descant.models.layers.fronts import FrontSettings
from descant.models.layers.recurrence import GRU, LSTM
from descant.models.layers.sizes import Count, Width


class RecurrentSettings(FrontSettings):
    cell: Literal["lstm", "gru"] = "lstm"
    """The kind of recurrent layer."""
    layers: Count = 3
    """Bidirectional layers."""
    dim: Width = 512
    """Width of each direction. The encoder's output is twice as wide."""
    residual: bool = False
    """Add a residual connection around each layer. The front end's output is first projected to the layers' width."""
    dropout: float = Field(0.3, ge=0, lt=1)
    """Dropout after each layer."""


class _Reverse(torch.autograd.Function):
    """Reversing is its own inverse, so the backward pass gathers too, where torch's would scatter."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, order: Tensor) -> Tensor:
        ctx.save_for_backward(order)
        return _reversed(x.detach(), order)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _reversed(grad, *ctx.saved_tensors), None


def _reversed(x: Tensor, order: Tensor) -> Tensor:
    """`order` (N, T) numbers the frames of x (N, T, D) through all its rows."""
    if x.requires_grad and not torch.jit.is_tracing():
        return _Reverse.apply(x, order)
    return x.flatten(0, 1).index_select(0, order.flatten()).view_as(x)


class BidirectionalLayer(nn.Module):
    def __init__(self, input_dim: int, settings: RecurrentSettings) -> None:
        super().__init__()
        cell = LSTM if settings.cell == "lstm" else GRU
        self.norm = nn.LayerNorm(input_dim)
        self.forwards, self.backwards = cell(input_dim, settings.dim), cell(input_dim, settings.dim)
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, x: Tensor, reversal: Tensor) -> Tensor:
        x = self.norm(x)
        backwards = _reversed(self.backwards(_reversed(x, reversal))[0], reversal)
        return self.dropout(torch.cat([self.forwards(x)[0], backwards], -1))


class RecurrentEncoder(nn.Module):
    def __init__(self, settings: RecurrentSettings, input_dim: int) -> None:
        super().__init__()
        self.residual, dim = settings.residual, 2 * settings.dim
        self.project = nn.Linear(input_dim, dim) if self.residual else nn.Identity()
        input_dims = [dim if self.residual else input_dim] + [dim] * (settings.layers - 1)
        self.layers = nn.ModuleList(BidirectionalLayer(each, settings) for each in input_dims)
        self.norm = nn.LayerNorm(dim)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """(N, T, input_dim) to (N, T, 2 · dim)."""
        # Each row is reversed within its own length, so that both directions reach the padding last.
        frames = torch.arange(x.shape[1], device=x.device)
        reversal = torch.where(frames < lengths[:, None], lengths[:, None] - 1 - frames, frames)
        reversal = reversal + torch.arange(x.shape[0], device=x.device)[:, None] * x.shape[1]
        x = self.project(x)
        for layer in self.layers:
            x = x + layer(x, reversal) if self.residual else layer(x, reversal)
        return self.norm(x)


class Recurrent(BehindConvFront):
    def __init__(self, settings: RecurrentSettings, context: EncoderContext) -> None:
        super().__init__(settings.front, settings.front_channels, context)
        self.body, self.output_dim = RecurrentEncoder(settings, self.front.output_dim), 2 * settings.dim
