"""Augmentation of padded batches: noise and rooms for audio, SpecAugment for features.

Shapes are fixed and nothing passes between host and device, so all of it can be captured in a CUDA graph. Draws come
from torch's global generator, and their number depends on the number of rows alone.
"""

import torch
from torch import Tensor

from descant.features.padding import valid_positions
from descant.features.settings import AugmentSettings
from descant.features.specaugment import spec_augment

__all__ = ["AugmentSettings", "mix_noise", "reverberate", "spec_augment"]


def mix_noise(audio: Tensor, lengths: Tensor, noise: Tensor, snr_db: tuple[float, float]) -> Tensor:
    """Add `noise` to `audio`, both (N, samples), at a ratio drawn uniformly from `snr_db` for each row.

    A row is left as it is if its speech or its noise is silent. The result's padding is zero.
    """
    return mix_noise_at(audio, lengths, noise, audio.new_empty(len(audio), 1).uniform_(*snr_db))


def mix_noise_at(audio: Tensor, lengths: Tensor, noise: Tensor, ratio_db: Tensor) -> Tensor:
    """The same, at the ratios (N, 1) that are given."""
    valid = valid_positions(lengths, audio.shape[1])
    audio, noise = audio.where(valid, 0), noise.where(valid, 0)
    return audio + noise * (_gain_to_match(noise, audio) * 10 ** (-ratio_db / 20))


def reverberate(audio: Tensor, lengths: Tensor, impulse: Tensor) -> Tensor:
    """Play `audio` (N, samples) in the rooms `impulse` (N, L), keeping each row's timing, length and level.

    A row whose response is all zero is left as it is. The result's padding is zero.
    """
    samples = audio.shape[1]
    valid = valid_positions(lengths, samples)
    dry = audio.where(valid, 0)
    if dry.numel() == 0 or impulse.numel() == 0:
        return dry
    size = fast_fft_size(samples + impulse.shape[1] - 1)
    wet = torch.fft.irfft(torch.fft.rfft(dry, size) * torch.fft.rfft(impulse, size), size)
    # The strongest tap is the direct sound: taking its delay out keeps words where they were.
    peak, delay = impulse.abs().max(1, keepdim=True)
    wet = wet.gather(1, delay + torch.arange(samples, device=audio.device)).where(valid, 0)
    return torch.where(peak > 0, wet * _gain_to_match(wet, dry), dry)


def _gain_to_match(signal: Tensor, target: Tensor) -> Tensor:
    """(N, 1): the factor that gives each row of `signal` the energy of `target`'s, or 0 for a silent row."""
    have, want = (rows.square().sum(1, keepdim=True).sqrt() for rows in (signal, target))
    return torch.where(have > 0, want / have, 0)


def fast_fft_size(least: int) -> int:
    """A size with small prime factors, at most a quarter above `least`. The next power of two may be twice it."""
    return min(factor << ((least - 1) // factor).bit_length() for factor in (1, 3, 5, 7))
