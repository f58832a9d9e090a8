"""Log-mel filterbanks as Kaldi computes them with `snip_edges` and dither off, for samples in [-1, 1]."""

import math
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from descant.features.padding import Lengths
from descant.kernels import features as kernels
from descant.kernels.features import plain
from descant.settings import Settings

PADDING = math.log(1e-10)
MIN_ENERGY = torch.finfo(torch.float32).eps
WINDOW_MS = 25
HOP_MS = 10
PRE_EMPHASIS = 0.97
LOWEST_HZ = 20
# Resamplers roll off just below the Nyquist frequency, each in its own way, so that band is left out.
NYQUIST_MARGIN_HZ = 400


class FeatureSettings(Settings):
    sample_rate: int = Field(16000, ge=4000, le=192000)
    """The model's sample rate in Hz. Audio at any other rate is resampled."""
    mel_bins: int = Field(80, ge=8, le=256)
    """Number of mel filters."""


class Fbank(nn.Module):
    """Features of a padded batch. Each row gets the values that it would get alone."""

    window: Tensor
    filters: Tensor
    fused = False
    """Whether the fused kernels do the work around the FFT, which training decides by `features.check`."""

    def __init__(self, settings: FeatureSettings) -> None:
        super().__init__()
        self.settings = settings
        self.hop_samples = settings.sample_rate * HOP_MS // 1000
        self.window_samples = settings.sample_rate * WINDOW_MS // 1000
        self.fft_size = 1 << (self.window_samples - 1).bit_length()
        povey = torch.hann_window(self.window_samples, periodic=False, dtype=torch.float64) ** 0.85
        self.register_buffer("window", povey.float(), persistent=False)
        self.register_buffer("filters", _mel_filters(settings, self.fft_size).float(), persistent=False)

    def frames(self, samples: Lengths) -> Lengths:
        """How many frames this many samples give."""
        return (samples + self.hop_samples // 2) // self.hop_samples

    def forward(self, audio: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Audio (N, samples) and lengths (N,) to float32 features (N, T, bins), padded with PADDING, and lengths."""
        rows, width = audio.shape[0], self.frames(audio.shape[1])
        frame_lengths = self.frames(lengths)
        if rows == 0 or width == 0:
            return self.filters.new_empty(rows, width, self.settings.mel_bins), frame_lengths
        passes = kernels if self.fused and not (audio.requires_grad or torch.jit.is_tracing()) else plain
        with without_autocast(audio.device):
            sizes = width, self.hop_samples, self.fft_size
            frames = passes.windowed_frames(audio.float(), lengths, self.window, *sizes, PRE_EMPHASIS)
            features = passes.log_mel(torch.fft.rfft(frames), frame_lengths, self.filters, MIN_ENERGY, PADDING)
        return features, frame_lengths


def _mel_filters(settings: FeatureSettings, fft_size: int) -> Tensor:
    """(fft_size / 2 + 1, bins): triangles of height 1, evenly spaced and linear on the mel scale."""
    low, high = _mel(np.array([LOWEST_HZ, settings.sample_rate / 2 - NYQUIST_MARGIN_HZ]))
    corners, spacing = np.linspace(low, high, settings.mel_bins + 2, retstep=True)
    mels = _mel(np.fft.rfftfreq(fft_size, 1 / settings.sample_rate))
    return torch.as_tensor(1 - np.abs(mels[:, None] - corners[1:-1]) / spacing).clamp(min=0)


def _mel(hertz: np.ndarray) -> np.ndarray:
    return 1127 * np.log1p(hertz / 700)


def without_autocast(device: torch.device) -> AbstractContextManager:
    return torch.autocast(device.type, enabled=False) if torch.amp.is_autocast_available(device.type) else nullcontext()
