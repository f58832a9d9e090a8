"""Simulated rooms, noise and channels, which need no recordings. As in `augment`, a CUDA graph can hold all of it.

A room is Polack's statistical model: the direct sound, and then noise that decays. Draws come from `generator`, or
else from torch's global one, and their number depends on the shape alone.
"""

import math

import torch
from torch import Generator, Tensor
from torch.nn import functional

from descant.features.augment import fast_fft_size, mix_noise_at
from descant.features.padding import valid_positions

REVERBERATION_SECONDS = (0.15, 0.7)
"""The time in which a room's sound decays by 60 dB."""
DIRECT_TO_REVERBERANT_DB = (5.0, 25.0)
RESPONSE_SECONDS = 0.25
FIRST_REFLECTION_SECONDS = 0.002
SNR_DB = (15.0, 45.0)
NOISE_TILT_DB = (-35.0, 5.0)
"""From the lowest frequency to the highest."""
RIPPLES = 12
RIPPLE_DB = (1.0, 6.0)
"""The deviation of the slowest ripple in a frequency response. Faster ripples are weaker."""
LOW_CUT_HZ, LOW_CUT_PROBABILITY = (50.0, 300.0), 0.3
HIGH_CUT_SHARE, HIGH_CUT_PROBABILITY = (0.45, 1.0), 0.15
"""The cut-off is a share of the Nyquist frequency."""
CURVE_POINTS = 513
# Responses vary on a scale that is linear below this frequency and logarithmic above it.
KNEE_HZ = 200


def simulate_recording(
    audio: Tensor,
    lengths: Tensor,
    sample_rate: int,
    *,
    room: float,
    noise: float,
    channel: float,
    generator: Generator | None = None,
) -> Tensor:
    """Give these shares of the rows of `audio` (N, samples) a random room, steady noise and a channel.

    Timing and length are kept. The result's padding is zero.
    """
    samples, draws = audio.shape[1], _Draws(audio, sample_rate, generator)
    valid = valid_positions(lengths, samples)
    audio, size = audio.where(valid, 0), fast_fft_size(samples + round(RESPONSE_SECONDS * sample_rate))
    if room or channel:
        spectrum = torch.fft.rfft(audio, size)
        if room:
            spectrum = spectrum * torch.fft.rfft(draws.rooms(room), size)
        if channel:
            spectrum = spectrum * _gains(draws.channels(channel), size)
        audio = torch.fft.irfft(spectrum, size)[:, :samples].where(valid, 0)
    if noise:
        spectrum = torch.view_as_complex(draws.uniform(-1, 1, size // 2 + 1, 2)) * _gains(draws.colours(), size)
        sound = torch.fft.irfft(spectrum, size)[:, :samples] * draws.chosen(noise)
        audio = mix_noise_at(audio, lengths, sound, draws.uniform(*SNR_DB))
    return audio


def _gains(decibels: Tensor, size: int) -> Tensor:
    """Curves (N, CURVE_POINTS) to factors for the bins of an FFT of this size."""
    gains = 10 ** (decibels[:, None] / 20)
    return functional.interpolate(gains, size // 2 + 1, mode="linear", align_corners=True)[:, 0]


class _Draws:
    """Each method draws for every row."""

    def __init__(self, audio: Tensor, sample_rate: int, generator: Generator | None) -> None:
        self._audio, self._rate, self._generator = audio, sample_rate, generator
        self._hertz = torch.linspace(0, sample_rate / 2, CURVE_POINTS, device=audio.device)
        self._scale = (self._hertz / KNEE_HZ).log1p() / math.log1p(sample_rate / 2 / KNEE_HZ)
        """The same frequencies, from 0 to 1."""

    def uniform(self, lowest: float, highest: float, *shape: int) -> Tensor:
        return self._audio.new_empty(len(self._audio), *shape or (1,)).uniform_(
            lowest, highest, generator=self._generator
        )

    def chosen(self, probability: float) -> Tensor:
        return self.uniform(0, 1) < probability

    def rooms(self, probability: float) -> Tensor:
        """Impulse responses (N, taps). A row without a room has the direct sound alone."""
        seconds = torch.arange(round(RESPONSE_SECONDS * self._rate), device=self._audio.device) / self._rate
        decay = 10 ** (-3 * seconds / self.uniform(*REVERBERATION_SECONDS)) * (seconds >= FIRST_REFLECTION_SECONDS)
        tail = functional.normalize(self.uniform(-1, 1, len(seconds)) * decay)
        return tail * 10 ** (-self.uniform(*DIRECT_TO_REVERBERANT_DB) / 20) * self.chosen(probability) + (seconds == 0)

    def channels(self, probability: float) -> Tensor:
        """Frequency responses (N, CURVE_POINTS) in decibels: smooth ripples, at times with a band limit."""
        low = self.uniform(*LOW_CUT_HZ) * self.chosen(LOW_CUT_PROBABILITY) / self._hertz.clamp(min=1)
        high = self._hertz / (self.uniform(*HIGH_CUT_SHARE) * self._rate / 2) * self.chosen(HIGH_CUT_PROBABILITY)
        # Butterworth filters of the orders 2 and 12.
        limits = -10 * ((1 + low**4) * (1 + high**24)).log10()
        return (self._ripples() + limits) * self.chosen(probability)

    def colours(self) -> Tensor:
        """Spectra of noise (N, CURVE_POINTS) in decibels."""
        return self._ripples() + self.uniform(*NOISE_TILT_DB) * self._scale

    def _ripples(self) -> Tensor:
        orders = torch.arange(1, RIPPLES + 1, device=self._audio.device)
        # Uniform numbers between ±√3 have a deviation of 1.
        heights = self.uniform(-math.sqrt(3), math.sqrt(3), RIPPLES) * self.uniform(*RIPPLE_DB) / orders**0.75
        return (heights[..., None] * (math.pi * orders[:, None] * self._scale).cos()).sum(1)
