"""The Conformer encoder (Gulati et al., 2020). Shapes: N rows, T frames, D channels, H heads."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from descant.features.padding import valid_positions
from descant.models.encoders.base import EncoderContext
from descant.models.encoders.behind_front import BehindConvFront
from descant.models.layers.batch_norm import MaskedBatchNorm
from descant.models.layers.sizes import Count, OddCount, Width
from descant.models.layers.transformer_parts import LayerSettings, feed_forward, join_heads, sinusoids, split_heads


class ConformerSettings(LayerSettings):
    """The defaults are the published medium size."""

    layers: Count = 16
    """Conformer blocks."""
    kernel: OddCount = 31
    """Kernel size of the depthwise convolutions, in frames. It must be odd."""
    front_channels: tuple[Width, Width] = (256, 256)
    """Channels of the front end's two strided convolutions."""


class RelativeAttention(nn.Module):
    """Self-attention with the relative positions of Transformer-XL (Dai et al., 2019)."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(dim)
        self.project = nn.Linear(dim, 3 * dim)
        self.project_offsets = nn.Linear(dim, dim, bias=False)
        # The paper's bias for content is that of the queries. This is how far its bias for position differs.
        self.offset_bias = nn.Parameter(0.02 * torch.randn(heads, 1, dim // heads))
        self.output = nn.Linear(dim, dim)

    def forward(self, x: Tensor, offsets: Tensor, visible: Tensor) -> Tensor:
        """`offsets` (2T, D) are the codes of 1 − T to T, and `visible` (N, T) the frames that may be attended to."""
        queries, keys, values = (split_heads(part, self.heads) for part in self.project(self.norm(x)).chunk(3, -1))
        offsets = split_heads(self.project_offsets(offsets), self.heads)
        by_offset = ((queries + self.offset_bias) * queries.shape[-1] ** -0.5) @ offsets.mT
        bias = by_key(by_offset).masked_fill(~visible[:, None, None], -torch.inf)
        return self.output(join_heads(functional.scaled_dot_product_attention(queries, keys, values, bias)))


def by_key(by_offset: Tensor) -> Tensor:
    """(..., T, 2T) to (..., T, T), whose entry (i, j) is row i's for the offset j − i. It is a view."""
    frames = by_offset.shape[-2]
    shifted = by_offset.flatten(-2).narrow(-1, frames - 1, frames * (2 * frames - 1))
    return shifted.unflatten(-1, (frames, -1))[..., :frames]


class Convolution(nn.Module):
    def __init__(self, dim: int, kernel: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(dim)
        self.widen = nn.Linear(dim, 2 * dim)
        self.depthwise = nn.Conv1d(dim, dim, kernel, padding=kernel // 2, groups=dim, bias=False)
        self.batch_norm = MaskedBatchNorm(dim)
        self.output = nn.Linear(dim, dim)

    def forward(self, x: Tensor, valid: Tensor) -> Tensor:
        x = functional.glu(self.widen(self.norm(x))) * valid[..., None]
        return self.output(functional.silu(self.batch_norm(self.depthwise(x.mT), valid[:, None])).mT)


class Block(nn.Module):
    def __init__(self, settings: ConformerSettings) -> None:
        super().__init__()
        self.first_half = feed_forward(settings, nn.SiLU())
        self.attention = RelativeAttention(settings.dim, settings.heads)
        self.convolution = Convolution(settings.dim, settings.kernel)
        self.second_half = feed_forward(settings, nn.SiLU())
        self.norm = nn.LayerNorm(settings.dim)
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, x: Tensor, offsets: Tensor, valid: Tensor, visible: Tensor) -> Tensor:
        x = x.add(self.dropout(self.first_half(x)), alpha=0.5)
        x = x + self.dropout(self.attention(x, offsets, visible))
        x = x + self.dropout(self.convolution(x, valid))
        return self.norm(x.add(self.dropout(self.second_half(x)), alpha=0.5))


class ConformerEncoder(nn.Module):
    def __init__(self, settings: ConformerSettings, input_dim: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.Linear(input_dim, settings.dim), nn.Dropout(settings.dropout))
        self.layers = nn.ModuleList(Block(settings) for _ in range(settings.layers))

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """(N, T, input_dim) to (N, T, D)."""
        x = self.project(x)
        _, frames, dim = x.shape
        offsets = sinusoids(torch.arange(1 - frames, frames + 1, device=x.device), dim).to(x.dtype)
        # A row without frames attends to its first, since a softmax over nothing is NaN.
        valid, visible = valid_positions(lengths, frames), valid_positions(lengths.clamp(min=1), frames)
        for layer in self.layers:
            x = layer(x, offsets, valid, visible)
        return x


class Conformer(BehindConvFront):
    def __init__(self, settings: ConformerSettings, context: EncoderContext) -> None:
        super().__init__("strided", settings.front_channels, context)
        self.body, self.output_dim = ConformerEncoder(settings, self.front.output_dim), settings.dim
