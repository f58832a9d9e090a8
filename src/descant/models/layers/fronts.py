"""The convolutions that lower the frame rate ahead of a recurrent, a Conformer or a Transformer encoder."""

import math
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from descant.features.padding import Lengths, valid_positions
from descant.models.layers.batch_norm import MaskedBatchNorm
from descant.models.layers.sizes import Width
from descant.settings import Settings, unused_unless

FrontKind = Literal["vgg", "deepspeech2", "strided", "identity"]

CLIP = 20.0


class FrontSettings(Settings):
    front: FrontKind = "vgg"
    """The convolutional front end. Frames per second: 25 from `vgg` and the much cheaper `strided`, 50 from
    `deepspeech2`, 100 from `identity`."""
    front_channels: tuple[Width, Width] = (64, 128)
    """Channels of the front end's first and second half."""

    def fields_not_in_use(self) -> dict[str, str]:
        return unused_unless(STAGES[self.front], ["front_channels"], "the front `identity` has no convolutions")


class Stage(NamedTuple):
    """One convolution. Pairs are (frames, bins)."""

    width: int
    """Which of the front's two numbers of channels it has."""
    kernel: tuple[int, int] = (3, 3)
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int] = (1, 1)
    pool: int = 1


STAGES: dict[FrontKind, tuple[Stage, ...]] = {
    "vgg": (Stage(0), Stage(0, pool=2), Stage(1), Stage(1, pool=2)),
    "deepspeech2": (Stage(0, (11, 41), (2, 2), (5, 20)), Stage(1, (11, 21), (1, 2), (5, 10))),
    "strided": (Stage(0, stride=(2, 2), padding=(1, 0)), Stage(1, stride=(2, 2), padding=(1, 0))),
    "identity": (),
}


class ConvFront(nn.Module):
    """Normalises each utterance, then follows each convolution by BatchNorm and a clipped ReLU."""

    def __init__(self, kind: FrontKind, channels: tuple[int, ...], bins: int) -> None:
        super().__init__()
        self.stages = STAGES[kind]
        self.stride = math.prod(stage.stride[0] * stage.pool for stage in self.stages)
        self.convs, self.norms = nn.ModuleList(), nn.ModuleList()
        inputs = 1
        for stage in self.stages:
            outputs = channels[stage.width]
            self.convs.append(nn.Conv2d(inputs, outputs, stage.kernel, stage.stride, stage.padding, bias=False))
            self.norms.append(MaskedBatchNorm(outputs))
            inputs = outputs
            bins = ((bins + 2 * stage.padding[1] - stage.kernel[1]) // stage.stride[1] + 1) // stage.pool
        self.output_dim = inputs * bins

    def output_lengths(self, frames: Lengths) -> Lengths:
        """The last feature frame may reach past the audio. Without it, every output frame lies inside."""
        return (frames - 1) // self.stride

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """(N, T, F), whose padding may hold anything, to (N, T', output_dim) and its lengths."""
        width = max(1, self.output_lengths(features.shape[1])) * self.stride
        lengths = self.output_lengths(lengths).clamp(min=0) * self.stride
        x = _standardised(functional.pad(features, (0, 0, 0, width - features.shape[1])), lengths)[:, None]
        for stage, conv, norm in zip(self.stages, self.convs, self.norms, strict=True):
            x, lengths = conv(x), lengths // stage.stride[0]
            valid = valid_positions(lengths, x.shape[2])[:, None, :, None]
            x = functional.hardtanh(norm(x, valid) * valid, 0.0, CLIP)
            if stage.pool > 1:
                x, lengths = functional.max_pool2d(x, stage.pool), lengths // stage.pool
        return x.transpose(1, 2).flatten(2), lengths


def _standardised(features: Tensor, lengths: Tensor) -> Tensor:
    """With one mean and one deviation for each row of (N, T, F), and zeros for padding."""
    valid = valid_positions(lengths, features.shape[1])[..., None]
    count = (lengths * features.shape[2]).clamp(min=1)[:, None, None]
    centred = torch.where(valid, features - features.where(valid, 0).sum((1, 2), keepdim=True) / count, 0)
    return centred * (centred.square().sum((1, 2), keepdim=True) / count + 1e-5).rsqrt()
