"""Playing padded audio through random microphones. As in `augment`, a CUDA graph can hold it."""

import torch
from torch import Tensor

from descant.features.augment import fast_fft_size
from descant.features.padding import valid_positions

BANDS = 8
# So smooth a response rings for fewer samples than this, and nothing wraps round to the other end.
RINGING_SAMPLES = 256


def equalise(audio: Tensor, lengths: Tensor, deviation_db: float) -> Tensor:
    """Give each row of `audio` (N, samples) a smooth frequency response of its own. The padding is zero.

    The response joins normally distributed gains, at points that lie closer together at low frequencies.
    """
    samples = audio.shape[1]
    valid, size = valid_positions(lengths, samples), fast_fft_size(samples + RINGING_SAMPLES)
    places = torch.linspace(0, 1, size // 2 + 1, device=audio.device).sqrt() * (BANDS - 1)
    shares = (1 - (places - torch.arange(BANDS, device=audio.device)[:, None]).abs()).clamp(min=0)
    decibels = audio.new_empty(len(audio), BANDS).normal_(0, deviation_db) @ shares
    spectrum = torch.fft.rfft(audio.where(valid, 0), size) * 10 ** (decibels / 20)
    return torch.fft.irfft(spectrum, size)[:, :samples].where(valid, 0)
