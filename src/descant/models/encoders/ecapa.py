"""ECAPA-TDNN (Desplanques et al., 2020), with the layers and sizes of SpeechBrain's, but independent of padding.

Activations are (N, T, C), so that most convolutions are matrix products. BatchNorm, squeeze-excitation and the
pooling's context all follow from each row's mean and variance, so one pass measures for all three.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from types import ModuleType
from typing import Annotated, Any, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from descant.errors import DescantError
from descant.features.speaker_fbank import SpeakerFeatureSettings
from descant.kernels.agreement import KernelCheck
from descant.kernels.ecapa import plain
from descant.kernels.ecapa.check import kernel_check
from descant.kernels.products import linear
from descant.models.encoders.base import SpeakerEncoder
from descant.models.layers.affine import cast_at_once
from descant.models.layers.batch_norm import MaskedBatchNorm
from descant.settings import Settings

VARIANCE_FLOOR = 1e-12

Width = Annotated[int, Field(ge=1, le=16384)]
Reach = Annotated[int, Field(ge=1, le=63)]
Convolved = Any
"""What `functions.convolve` gives. Only `measure` and `rescale` can read it."""
Copies = tuple[Tensor, ...]
"""One result, for each of its readers."""


class EcapaSettings(Settings):
    channels: tuple[Width, ...] = Field((1024, 1024, 1024, 1024, 3072), min_length=3, max_length=32)
    """Widths of the first layer, of each block, and of the layer that joins the blocks' outputs."""
    kernels: tuple[Reach, ...] = (5, 3, 3, 3, 1)
    """Kernel size of each layer in `channels`. The sizes must be odd."""
    dilations: tuple[Reach, ...] = (1, 2, 3, 4, 1)
    """Dilation of each layer in `channels`."""
    res2_groups: int = Field(8, ge=2, le=64)
    """Res2Net scale: the number of groups into which a block splits its channels."""
    squeeze_dim: Width = 128
    """Width of the squeeze-excitation bottleneck."""
    attention_dim: Width = 128
    """Width of the pooling's attention."""
    global_context: bool = True
    """Whether the pooling's attention also sees the utterance's mean and standard deviation."""
    embedding_dim: Width = 192
    """Size of an embedding."""

    @model_validator(mode="after")
    def _layers_agree(self) -> Self:
        if not len(self.channels) == len(self.kernels) == len(self.dilations):
            raise ValueError("channels, kernels and dilations need one value for each layer")
        if any(kernel % 2 == 0 for kernel in self.kernels):
            raise ValueError("kernels must be odd")
        if any(width % self.res2_groups for width in self.channels[1:-1]):
            raise ValueError(f"the blocks' channels must be multiples of res2_groups ({self.res2_groups})")
        return self

    @property
    def min_frames(self) -> int:
        """A row must be longer than what is mirrored at its ends."""
        return 1 + max(kernel // 2 * dilation for kernel, dilation in zip(self.kernels, self.dilations, strict=True))


@dataclass(frozen=True)
class _Rows:
    lengths: Tensor
    """(N,) frames."""
    counts: Tensor
    """The same, but 0 for filler, which takes no part in the statistics."""
    functions: ModuleType
    """`kernels.ecapa.plain`, or its fused twin."""
    rounded: Mapping[Tensor, Tensor]
    """Parameters that have been cast beforehand."""

    def parameters_of(self, conv: nn.Conv1d) -> tuple[Tensor, Tensor]:
        weight, bias = (self.rounded.get(each, each) for each in conv.parameters())
        return weight, bias


class _Pointwise(nn.Conv1d):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 1)

    def forward(self, x: Tensor, rows: _Rows | None = None) -> Tensor:
        weight, bias = rows.parameters_of(self) if rows else self.parameters()
        return linear(x, weight.squeeze(2), bias)


class _Unit(nn.Module):
    """Convolution, ReLU, BatchNorm."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 1, dilation: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv1d(inputs, outputs, kernel, dilation=dilation)
        self.norm = MaskedBatchNorm(outputs)
        self._dilation = dilation

    def forward(self, x: Tensor, rows: _Rows, addend: Tensor | None = None) -> Copies:
        return self.activate(self.convolve(x, rows, addend), rows)

    def convolve(self, x: Tensor, rows: _Rows, addend: Tensor | None = None) -> Convolved:
        return rows.functions.convolve(x, rows.lengths, *rows.parameters_of(self.conv), self._dilation, addend)

    def activate(self, x: Convolved, rows: _Rows) -> Copies:
        if self.training:
            x, scale, shift, _, _ = self.measure(x, rows)
        else:
            scale, shift = (each.expand(rows.lengths.shape[0], -1) for each in self.norm.running_affine())
        return rows.functions.rescale(x, rows.lengths, scale, shift)

    def measure(self, x: Convolved, rows: _Rows) -> tuple[Tensor, ...]:
        """x, the scale and shift that normalise ReLU(x), and the mean and variance after that, all four (N, C)."""
        x, mean, variance = rows.functions.measure(x, rows.lengths)
        if not (norm := self.norm).training:
            return x, *plain.affine_for_rows(mean, variance, *norm.running_affine())
        running = norm.running_mean, norm.running_var, norm.num_batches_tracked
        state = plain.Norm(norm.weight, norm.bias, *running, norm.eps, norm.momentum)
        return x, *rows.functions.normalise(mean, variance, rows.counts, state)


class _Block(nn.Module):
    """A Res2Net block (Gao et al., 2019) with squeeze-excitation (Hu et al., 2018)."""

    def __init__(self, settings: EcapaSettings, inputs: int, width: int, kernel: int, dilation: int) -> None:
        super().__init__()
        part = width // settings.res2_groups
        self.tdnn1 = _Unit(inputs, width)
        self.res2 = nn.ModuleList(_Unit(part, part, kernel, dilation) for _ in range(settings.res2_groups - 1))
        self.tdnn2 = _Unit(width, width)
        self.squeeze, self.excite = _Pointwise(width, settings.squeeze_dim), _Pointwise(settings.squeeze_dim, width)
        self.shortcut = None if inputs == width else _Pointwise(inputs, width)

    def forward(self, x: Tensor, residual: Tensor, rows: _Rows) -> Copies:
        """Takes two copies of its input."""
        first, *others = self.tdnn1(x, rows)[0].chunk(len(self.res2) + 1, 2)
        parts, previous = [first], None
        for unit, part in zip(self.res2, others, strict=True):
            output, previous, _ = unit(part, rows, previous)
            parts.append(output)
        y, scale, shift, mean, _ = self.tdnn2.measure(self.tdnn2.convolve(torch.cat(parts, 2), rows), rows)
        gate = self.excite(self.squeeze(mean, rows).relu(), rows).sigmoid()
        residual = self.shortcut(residual, rows) if self.shortcut else residual
        return rows.functions.rescale(y, rows.lengths, scale, shift, gate, residual)


class Ecapa(nn.Module):
    def __init__(self, settings: EcapaSettings, feature_dim: int) -> None:
        super().__init__()
        self.settings, self.functions = settings, plain
        widths = pairwise((feature_dim, *settings.channels))
        first, *blocks, last = (
            (*pair, *reach) for pair, *reach in zip(widths, settings.kernels, settings.dilations, strict=True)
        )
        joined = settings.channels[-1]
        self.first = _Unit(*first)
        self.blocks = nn.ModuleList(_Block(settings, *sizes) for sizes in blocks)
        self.join = _Unit(sum(settings.channels[1:-1]), *last[1:])
        self.attention = _Unit(joined * (3 if settings.global_context else 1), settings.attention_dim)
        self.energies = _Pointwise(settings.attention_dim, joined)
        self.pooled_norm = MaskedBatchNorm(2 * joined)
        self.output = _Pointwise(2 * joined, settings.embedding_dim)

    def forward(self, features: Tensor, lengths: Tensor, weights: Tensor | None = None) -> Tensor:
        """Features (N, T, F), finite also in the padding, to float32 embeddings (N, D).

        Lengths (N,) must be at least `settings.min_frames`. Rows whose `weights` (N,) are 0 affect no other row.
        """
        pooled = self.pooled(features, lengths, weights)
        with torch.autocast(features.device.type, enabled=False):
            return self.output(pooled)

    def pooled(self, features: Tensor, lengths: Tensor, weights: Tensor | None = None) -> Tensor:
        """The same without the last layer: normalised means and deviations (N, 2·C)."""
        if (dtype := self.output.weight.dtype).itemsize < 4:
            raise DescantError(f"The model was cast to {dtype}, which its statistics overflow.", "Use torch.autocast.")
        real = torch.ones_like(lengths, dtype=torch.bool) if weights is None else weights > 0
        convs = (each for each in self.modules() if isinstance(each, nn.Conv1d) and each is not self.output)
        rows = _Rows(lengths, lengths * real, self._functions_for(features), cast_at_once(convs))
        (*copies, _), outputs = self.first(features, rows), []
        for block in self.blocks:
            *copies, output = block(*copies, rows)
            outputs.append(output)
        pooled = self._pool(self.join.convolve(torch.cat(outputs, 2), rows), rows)
        with torch.autocast(features.device.type, enabled=False):
            return self.pooled_norm(pooled, real[:, None])

    def _functions_for(self, features: Tensor) -> ModuleType:
        """The CPU's kernels take only float32."""
        half = torch.is_autocast_enabled("cpu") or features.dtype != torch.float32
        return plain if features.is_cpu and half else self.functions

    def _pool(self, joined: Convolved, rows: _Rows) -> Tensor:
        """Attentive statistics (N, 2·C) of the joining layer, given its convolution."""
        joined, scale, shift, *context = self.join.measure(joined, rows)
        (x, for_attention, _), width = (
            rows.functions.rescale(joined, rows.lengths, scale, shift),
            self.join.conv.out_channels,
        )
        weight, bias = rows.parameters_of(self.attention.conv)
        of_frame, of_context = weight.squeeze(2).split([width, self.attention.conv.in_channels - width], 1)
        hidden = linear(for_attention, of_frame, bias)
        if self.settings.global_context:
            # The context is the same in every frame, so its two thirds of the product are taken once for each row.
            hidden = hidden + linear(statistics(*context), of_context)[:, None]
        energies = self.energies(self.attention.activate(hidden, rows)[0].tanh(), rows)
        return statistics(*rows.functions.pool(x, energies, rows.lengths))


def statistics(mean: Tensor, variance: Tensor) -> Tensor:
    """Means and deviations side by side. The floor keeps the root's gradient finite in a constant channel."""
    return torch.cat([mean, variance.clamp(min=VARIANCE_FLOOR).sqrt()], 1)


class EcapaEncoder(SpeakerEncoder):
    def __init__(self, settings: EcapaSettings, features: SpeakerFeatureSettings) -> None:
        super().__init__(settings, features)
        self.network = Ecapa(settings, features.mel_bins)
        self.output_dim, self.min_frames = settings.embedding_dim, settings.min_frames

    @property
    def parts(self) -> Mapping[str, nn.Module]:
        return {"fbank": self.fbank, "encoder": self.network}

    def kernel_checks(self, device: torch.device, dtype: torch.dtype) -> list[KernelCheck]:
        return [kernel_check(device, dtype, partial(setattr, self.network, "functions"))]

    def embed(self, features: Tensor, lengths: Tensor, weights: Tensor | None) -> Tensor:
        return self.network(features, lengths, weights)

    def pooled_statistics(self, features: Tensor, lengths: Tensor) -> Tensor:
        return self.network.pooled(features, lengths)

    def pooled_statistics_dim(self) -> int:
        return self.network.output.in_channels
