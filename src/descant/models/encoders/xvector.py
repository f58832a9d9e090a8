"""The x-vector network (Snyder et al., 2018), with the layers and sizes of SpeechBrain's, but independent of padding.

Shapes: N rows, T frames, F features, C channels, D the embedding.
"""

from collections.abc import Mapping
from itertools import pairwise
from typing import Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional

from descant.features.padding import valid_positions
from descant.features.speaker_fbank import SpeakerFeatureSettings
from descant.kernels.ecapa.plain import convolve
from descant.models.encoders.base import SpeakerEncoder
from descant.models.layers.batch_norm import MaskedBatchNorm
from descant.models.layers.sizes import Count, OddCount, Width
from descant.settings import Settings

DEVIATION_OFFSET = 1e-5
# Keeps the root's gradient finite in a constant channel.
VARIANCE_FLOOR = 1e-12


class XvectorSettings(Settings):
    channels: tuple[Width, ...] = Field((512, 512, 512, 512, 1500), min_length=1, max_length=32)
    """Width of each layer before the pooling."""
    kernels: tuple[OddCount, ...] = (5, 3, 3, 1, 1)
    """Kernel size of each layer in `channels`. The sizes must be odd."""
    dilations: tuple[Count, ...] = (1, 2, 3, 1, 1)
    """Dilation of each layer in `channels`."""
    embedding_dim: Width = 512
    """Size of an embedding."""

    @model_validator(mode="after")
    def _describes_every_layer(self) -> Self:
        if not len(self.channels) == len(self.kernels) == len(self.dilations):
            raise ValueError(
                "channels, kernels and dilations each need one value for every layer, "
                f"and have {len(self.channels)}, {len(self.kernels)} and {len(self.dilations)}"
            )
        return self

    @property
    def min_frames(self) -> int:
        """A row must be longer than what is mirrored at its ends, and a deviation needs two frames."""
        mirrored = (kernel // 2 * dilation for kernel, dilation in zip(self.kernels, self.dilations, strict=True))
        return 1 + max(1, *mirrored)


class _Layer(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int, dilation: int) -> None:
        super().__init__()
        self.conv = nn.Conv1d(inputs, outputs, kernel, dilation=dilation)
        self.norm = MaskedBatchNorm(outputs, axis=2)

    def forward(self, x: Tensor, lengths: Tensor, counted: Tensor) -> Tensor:
        """(N, T, C). `counted` (N, T, 1) marks the frames that BatchNorm measures."""
        weight, bias = self.conv.parameters()
        return self.norm(functional.leaky_relu(convolve(x, lengths, weight, bias, self.conv.dilation[0])), counted)


class Xvector(nn.Module):
    def __init__(self, settings: XvectorSettings, feature_dim: int) -> None:
        super().__init__()
        sizes = zip(pairwise((feature_dim, *settings.channels)), settings.kernels, settings.dilations, strict=True)
        self.layers = nn.ModuleList(_Layer(*widths, kernel, dilation) for widths, kernel, dilation in sizes)
        self.output = nn.Linear(2 * settings.channels[-1], settings.embedding_dim)

    def forward(self, x: Tensor, lengths: Tensor, weights: Tensor | None = None) -> Tensor:
        """Features (N, T, F) to float32 embeddings (N, D). Lengths (N,) must be at least `settings.min_frames`."""
        valid = valid_positions(lengths, x.shape[1])[..., None]
        counted = valid if weights is None else valid & (weights > 0)[:, None, None]
        for layer in self.layers:
            x = layer(x, lengths, counted)
        with torch.autocast(x.device.type, enabled=False):
            x, frames = x.to(self.output.weight.dtype), lengths[:, None]
            mean = x.where(valid, 0).sum(1) / frames
            variance = (x - mean[:, None]).where(valid, 0).square().sum(1) / (frames - 1)
            return self.output(torch.cat([mean, variance.clamp(min=VARIANCE_FLOOR).sqrt() + DEVIATION_OFFSET], 1))


class XvectorEncoder(SpeakerEncoder):
    def __init__(self, settings: XvectorSettings, features: SpeakerFeatureSettings) -> None:
        super().__init__(settings, features)
        self.network = Xvector(settings, features.mel_bins)
        self.output_dim, self.min_frames = settings.embedding_dim, settings.min_frames

    @property
    def parts(self) -> Mapping[str, nn.Module]:
        return {"fbank": self.fbank, "encoder": self.network}

    def embed(self, features: Tensor, lengths: Tensor, weights: Tensor | None) -> Tensor:
        return self.network(features, lengths, weights)
