"""A speaker model's features: log-mel filterbanks, SpeechBrain's or Kaldi's, less each utterance's mean."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from descant.features.fbank import HOP_MS, WINDOW_MS, Fbank, FeatureSettings, without_autocast
from descant.features.padding import Lengths, valid_positions

MIN_ENERGY = 1e-10
RANGE_DB = 80


class SpeakerFeatureSettings(FeatureSettings):
    filterbank: Literal["speechbrain", "kaldi"] = "speechbrain"
    """Which toolkit's filterbank to use. Choose `kaldi` for a model that will run in sherpa-onnx, which computes only
    that filterbank exactly."""
    remove_mean: Literal["of_each_bin", "overall", "both"] = "of_each_bin"
    """Mean normalisation of the features. `overall` keeps the long-term spectrum, which also depends on the microphone.
    `both` computes an embedding with each method."""


class CentredFbank(Fbank):
    settings: SpeakerFeatureSettings

    def forward(self, audio: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return centred(*super().forward(audio, lengths), self.settings)


class SpeakerFbank(nn.Module):
    """SpeechBrain's, in decibels. Each row of a padded batch gets the values that it would get alone."""

    window: Tensor
    filters: Tensor

    def __init__(self, settings: SpeakerFeatureSettings) -> None:
        super().__init__()
        self.settings = settings
        self.hop_samples = settings.sample_rate * HOP_MS // 1000
        self.window_samples = settings.sample_rate * WINDOW_MS // 1000
        self.register_buffer("window", torch.hamming_window(self.window_samples), persistent=False)
        self.register_buffer("filters", _mel_filters(settings, self.window_samples).float(), persistent=False)

    def frames(self, samples: Lengths) -> Lengths:
        """How many frames this many samples give."""
        return 1 + samples // self.hop_samples

    def forward(self, audio: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Audio (N, samples) and lengths (N,) to float32 features (N, T, bins), padded with zeros, and lengths."""
        return centred(*self.decibels(audio, lengths), self.settings)

    def decibels(self, audio: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The same before the mean is removed."""
        audio, frames = audio.float().where(valid_positions(lengths, audio.shape[1]), 0), self.frames(lengths)
        half = self.window_samples // 2
        padded = functional.pad(audio, (half, self.window_samples - half))
        with without_autocast(audio.device):
            spectrum = torch.fft.rfft(padded.unfold(1, self.window_samples, self.hop_samples) * self.window.float())
            energies = (spectrum.real.square() + spectrum.imag.square()) @ self.filters.float()
        energies = energies.where(valid_positions(frames, energies.shape[1])[..., None], 0)
        decibels = 10 * energies.clamp(min=MIN_ENERGY).log10()
        return torch.maximum(decibels, decibels.amax((1, 2), keepdim=True) - RANGE_DB), frames


def centred(features: Tensor, frames: Tensor, settings: SpeakerFeatureSettings) -> tuple[Tensor, Tensor]:
    """For `both`, only the overall mean is removed here, since the other view can be made from this one."""
    return without_mean(features, frames, of_each_bin=settings.remove_mean == "of_each_bin"), frames


def without_mean(features: Tensor, frames: Tensor, *, of_each_bin: bool) -> Tensor:
    valid = valid_positions(frames, features.shape[1])[..., None]
    mean = features.where(valid, 0).sum(1, keepdim=True) / frames[:, None, None]
    return (features - (mean if of_each_bin else mean.mean(2, keepdim=True))).where(valid, 0)


def _mel_filters(settings: FeatureSettings, fft_size: int) -> Tensor:
    """(fft_size / 2 + 1, bins): triangles of height 1, symmetric in hertz, each side as wide as the gap below."""
    mels = np.linspace(0, np.log1p(settings.sample_rate / 2 / 700), settings.mel_bins + 2)
    corners = 700 * np.expm1(mels)[:-1]
    hertz = np.fft.rfftfreq(fft_size, 1 / settings.sample_rate)
    return torch.as_tensor(1 - np.abs(hertz[:, None] - corners[1:]) / np.diff(corners)).clamp(min=0)
