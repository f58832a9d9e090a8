"""A pre-activation ResNet (He et al., 2016) for speakers, with the layers of SpeechBrain's, but independent of padding.

Shapes: N rows, C channels, T frames, F frequencies, D the embedding.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from descant.features.padding import valid_positions
from descant.features.speaker_fbank import SpeakerFeatureSettings
from descant.kernels.backend import sum_dtype
from descant.kernels.ecapa.plain import pool
from descant.models.encoders.base import SpeakerEncoder
from descant.models.layers.batch_norm import MaskedBatchNorm
from descant.models.layers.sizes import Count, Width
from descant.settings import Settings

GATED_STAGES = 2
"""The blocks of so many stages, from the first, have squeeze-excitation (Hu et al., 2018)."""
VARIANCE_FLOOR = 1e-5


class ResnetSettings(Settings):
    channels: tuple[Width, ...] = Field((128, 128, 256, 256), min_length=1, max_length=8)
    """Width of each stage."""
    blocks: tuple[Count, ...] = (3, 4, 6, 3)
    """Residual blocks in each stage."""
    strides: tuple[Annotated[int, Field(ge=1, le=4)], ...] = (1, 2, 2, 2)
    """Stride of each stage's first block, in time and in frequency."""
    attention_dim: Width = 128
    """Width of the pooling's attention."""
    embedding_dim: Width = 256
    """Size of an embedding."""

    @model_validator(mode="after")
    def _describes_every_stage(self) -> Self:
        if not len(self.channels) == len(self.blocks) == len(self.strides):
            raise ValueError(
                "channels, blocks and strides each need one value for every stage, "
                f"and have {len(self.channels)}, {len(self.blocks)} and {len(self.strides)}"
            )
        return self


@dataclass(frozen=True)
class _Masks:
    """Both are (N, 1, T, 1)."""

    valid: Tensor
    counted: Tensor
    """The valid frames of the rows that are no filler, which BatchNorm measures."""

    def strided(self, stride: int) -> "_Masks":
        return self if stride == 1 else _Masks(self.valid[:, :, ::stride], self.counted[:, :, ::stride])


def _activate(x: Tensor, norm: MaskedBatchNorm, masks: _Masks) -> Tensor:
    """BatchNorm and ReLU. The padding becomes the zeros that a convolution would find after the row alone."""
    return norm(x, masks.counted).mul_(masks.valid).relu_()


def _convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)


class _Gate(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.squeeze, self.excite = nn.Linear(width, width), nn.Linear(width, width)

    def forward(self, x: Tensor, masks: _Masks) -> Tensor:
        valid = masks.valid[..., 0]
        mean = x.mean(3).to(sum_dtype(x)).where(valid, 0).sum(2) / valid.sum(2)
        return x * self.excite(self.squeeze(mean).relu()).sigmoid()[..., None, None]


class _Block(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, gated: bool) -> None:
        super().__init__()
        self.stride = stride
        self.norm1, self.conv1 = MaskedBatchNorm(inputs), _convolution(inputs, width, 3, stride)
        self.norm2, self.conv2 = MaskedBatchNorm(width), _convolution(width, width, 3)
        self.norm3, self.conv3 = MaskedBatchNorm(width), _convolution(width, width, 1)
        self.gate = _Gate(width) if gated else None
        keeps_shape = stride == 1 and inputs == width
        self.shortcut = None if keeps_shape else _convolution(inputs, width, 1, stride)
        self.shortcut_norm = None if keeps_shape else MaskedBatchNorm(width)

    def forward(self, x: Tensor, masks: _Masks) -> tuple[Tensor, _Masks]:
        y = self.conv1(_activate(x, self.norm1, masks))
        masks = masks.strided(self.stride)
        y = self.conv2(_activate(y, self.norm2, masks))
        y = self.conv3(_activate(y, self.norm3, masks))
        if self.gate:
            y = self.gate(y, masks)
        if self.shortcut and self.shortcut_norm:
            x = self.shortcut_norm(self.shortcut(x), masks.counted)
        return x + y, masks


class Resnet(nn.Module):
    def __init__(self, settings: ResnetSettings, feature_dim: int) -> None:
        super().__init__()
        inputs, frequencies = settings.channels[0], feature_dim
        self.first, self.first_norm = _convolution(1, inputs, 3), MaskedBatchNorm(inputs)
        self.stages = nn.ModuleList()
        for width, count, stride in zip(settings.channels, settings.blocks, settings.strides, strict=True):
            gated = len(self.stages) < GATED_STAGES
            blocks = [_Block(inputs, width, stride, gated), *(_Block(width, width, 1, gated) for _ in range(count - 1))]
            self.stages.append(nn.ModuleList(blocks))
            inputs, frequencies = width, -(-frequencies // stride)
        frame_dim = inputs * frequencies
        self.attention = nn.Linear(frame_dim, settings.attention_dim)
        self.attention_norm = MaskedBatchNorm(settings.attention_dim, axis=2)
        self.energies = nn.Linear(settings.attention_dim, frame_dim)
        self.pooled_norm = MaskedBatchNorm(2 * frame_dim)
        self.output = nn.Linear(2 * frame_dim, settings.embedding_dim)
        self.output_norm = MaskedBatchNorm(settings.embedding_dim)

    def forward(self, features: Tensor, lengths: Tensor, weights: Tensor | None = None) -> Tensor:
        """Features (N, T, F) and lengths (N,) to float32 embeddings (N, D)."""
        real = (lengths > 0 if weights is None else weights > 0)[:, None]
        valid = valid_positions(lengths, features.shape[1])
        masks = _Masks(valid[:, None, :, None], (valid & real)[:, None, :, None])
        x = _activate(self.first(features[:, None].where(masks.valid, 0)), self.first_norm, masks)
        for stage in self.stages:
            for block in stage.children():
                x, masks = block(x, masks)
        frames = x.transpose(1, 2).flatten(2)
        energies = self.energies(self.attention_norm(self.attention(frames).relu(), masks.counted[:, 0]))
        with torch.autocast(x.device.type, enabled=False):
            mean, variance = pool(frames, energies, masks.valid.flatten(1).sum(1))
            pooled = torch.cat([mean, variance.clamp(min=VARIANCE_FLOOR).sqrt()], 1)
            return self.output_norm(self.output(self.pooled_norm(pooled, real)), real)


class ResnetEncoder(SpeakerEncoder):
    def __init__(self, settings: ResnetSettings, features: SpeakerFeatureSettings) -> None:
        super().__init__(settings, features)
        self.network, self.output_dim = Resnet(settings, features.mel_bins), settings.embedding_dim

    @property
    def parts(self) -> Mapping[str, nn.Module]:
        return {"fbank": self.fbank, "encoder": self.network}

    def embed(self, features: Tensor, lengths: Tensor, weights: Tensor | None) -> Tensor:
        return self.network(features, lengths, weights)
