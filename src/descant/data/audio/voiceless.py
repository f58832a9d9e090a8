"""Recordings that plainly hold no voice: silence, and steady noise or hum."""

from collections.abc import Iterable

import numpy as np
from torch import Tensor

SILENT_PEAK = 10 ** (-70 / 20)
"""Ten steps of 16-bit audio, which allows for dither."""
STEADY_RANGE_DB = 5.0
"""Syllables vary by more than this, even in noise that is as loud as the speech."""
FRAME_SECONDS = 0.1
MIN_STEADY_FRAMES = 10
"""A shorter recording may be one vowel."""
VOICE_BAND_HZ = (200, 3000)


def silent_rows(audio: Tensor, valid: Tensor) -> Tensor:
    """(N,), of audio (N, samples) and its valid positions. A constant offset is no sound."""
    filled = audio.where(valid, audio[:, :1])
    return filled.amax(1) - filled.amin(1) < 2 * SILENT_PEAK


def is_steady(blocks: Iterable[np.ndarray], sample_rate: int) -> bool:
    """Whether a recording, given as consecutive blocks of samples, keeps one level throughout."""
    size = round(FRAME_SECONDS * sample_rate)
    low, high = (round(hertz * FRAME_SECONDS) for hertz in VOICE_BAND_HZ)
    window, energies = np.hanning(size), list[float]()
    for block in blocks:
        frames = block[: len(block) // size * size].reshape(-1, size)
        energies += np.square(np.abs(np.fft.rfft(frames * window)[:, low:high])).sum(1).tolist()
    if len(energies) < MIN_STEADY_FRAMES:
        return False
    # Not the quietest frame, so that a fade or a short gap does not count as a change of level.
    return bool(max(energies) <= np.quantile(energies, 0.2) * 10 ** (STEADY_RANGE_DB / 10))
