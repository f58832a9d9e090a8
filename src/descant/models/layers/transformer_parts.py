"""What the Conformer and the Transformer's encoder and decoder (Vaswani et al., 2017) have in common."""

import math
from typing import Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from descant.models.layers.sizes import Count, Width
from descant.settings import Settings


class LayerSettings(Settings):
    dim: Width = Field(256, multiple_of=2)
    """Width of the layers."""
    heads: Count = 4
    """Attention heads. `dim` must be a multiple of this number."""
    feedforward_dim: Width = 1024
    """Hidden width of the feed-forward modules."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """Dropout after each module, and inside the feed-forward modules."""

    @model_validator(mode="after")
    def _heads_share_the_width(self) -> Self:
        check_heads(self.dim, self.heads)
        return self


def check_heads(dim: int, heads: int) -> None:
    if dim % heads:
        raise ValueError(f"dim ({dim}) must be a multiple of heads ({heads})")


def feed_forward(settings: LayerSettings, activation: nn.Module) -> nn.Sequential:
    return nn.Sequential(
        nn.LayerNorm(settings.dim),
        nn.Linear(settings.dim, settings.feedforward_dim),
        activation,
        nn.Dropout(settings.dropout),
        nn.Linear(settings.feedforward_dim, settings.dim),
    )


def sinusoids(positions: Tensor, dim: int) -> Tensor:
    """Whole numbers (T,) to their float32 codes (T, dim)."""
    angles = positions[:, None] * (torch.arange(0, dim, 2, device=positions.device) * (-math.log(10000) / dim)).exp()
    return torch.cat([angles.sin(), angles.cos()], -1)


def split_heads(x: Tensor, heads: int) -> Tensor:
    """(..., T, D) to (..., H, T, D / H)."""
    return x.unflatten(-1, (heads, -1)).transpose(-2, -3)


def join_heads(x: Tensor) -> Tensor:
    return x.transpose(-2, -3).flatten(-2)
