"""Taking bands and moments out of padded audio. As in `augment`, a CUDA graph can hold all of it."""

import torch
from torch import Tensor
from torch.nn import functional

from descant.features.augment import fast_fft_size
from descant.features.padding import valid_positions

MAX_NOTCHES = 3
NOTCH_WIDTH = 0.05
"""From the centre to either edge, as a share of the Nyquist frequency."""
# A notch of this width rings for fewer samples than this, so nothing wraps round to the other end.
RINGING_SAMPLES = 256
RESPONSE_POINTS = 512
MAX_GAPS = 5
GAP_SECONDS = (0.0625, 0.125)
# Gaps are whole blocks, since comparing every sample with every gap would cost as much as the filterbank.
GAP_BLOCK_SAMPLES = 16


def cut_notches(audio: Tensor, lengths: Tensor, probability: float) -> Tensor:
    """Silence one to three random bands in that share of the rows of `audio` (N, samples). The padding is zero."""
    samples = audio.shape[1]
    valid, size = valid_positions(lengths, samples), fast_fft_size(samples + RINGING_SAMPLES)
    used, audio = _some(audio, MAX_NOTCHES, probability), audio.where(valid, 0)
    frequencies = torch.linspace(0, 1, RESPONSE_POINTS, device=audio.device)
    distances = (frequencies - audio.new_empty(len(audio), MAX_NOTCHES, 1).uniform_()).abs_().div_(NOTCH_WIDTH)
    # Smoothstep from 0 at a notch's centre to 1 at its edges.
    gains = distances.clamp_(max=1).square() * (3 - 2 * distances)
    response = gains.where(used[..., None], 1).prod(1, keepdim=True)
    response = functional.interpolate(response, size // 2 + 1, mode="linear", align_corners=True)[:, 0]
    filtered = torch.fft.irfft(torch.fft.rfft(audio, size) * response, size)
    return filtered[:, :samples].where(valid & used[:, :1], audio)


def cut_gaps(audio: Tensor, lengths: Tensor, probability: float, sample_rate: int) -> Tensor:
    """Silence one to five random moments, together at most half of the row, in that share of the rows."""
    used = _some(audio, MAX_GAPS, probability)
    widths = audio.new_empty(used.shape).uniform_(*GAP_SECONDS) * sample_rate
    widths = widths.minimum(lengths[:, None] / (2 * MAX_GAPS)) * used
    starts = (torch.rand_like(widths) * (lengths[:, None] - widths))[..., None]
    blocks = torch.arange(0, audio.shape[1], GAP_BLOCK_SAMPLES, device=audio.device)
    spoken = ((blocks < starts) | (blocks + GAP_BLOCK_SAMPLES > starts + widths[..., None])).all(1)
    return audio * spoken.to(audio.dtype)[..., None].expand(-1, -1, GAP_BLOCK_SAMPLES).flatten(1)[:, : audio.shape[1]]


def _some(audio: Tensor, most: int, probability: float) -> Tensor:
    """(N, most): true for the first 1 to `most` places in that share of the rows."""
    chosen, count = audio.new_empty(2, len(audio), 1).uniform_()
    return (chosen < probability) & (torch.arange(most, device=audio.device) <= count * most)
