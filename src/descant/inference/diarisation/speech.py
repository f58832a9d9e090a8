"""Where a recording holds speech: Silero's detector, and a rule of levels for babble, which it takes for speech."""

import warnings
from collections.abc import Iterable, Iterator
from importlib.metadata import PackageNotFoundError, distribution
from typing import Any

import numpy as np
import torch
from scipy.ndimage import percentile_filter, uniform_filter1d

from descant.errors import DescantError

RATE = 16000
FRAME_SAMPLES = 512
FRAME_SECONDS = FRAME_SAMPLES / RATE

LIKELY, CERTAIN = 0.25, 0.9
"""Probabilities of speech. A stretch of likely frames counts if there are enough certain ones in it or near it."""
CERTAIN_SECONDS = 0.25
NEAR_SECONDS = 1.0
SHORTEST_SECONDS = 0.15
SHORTEST_PAUSE_SECONDS = 0.2

BACKGROUND_SECONDS = 12.0
BACKGROUND_PERCENTILE = 10
QUIET_DB = 3.0
BABBLE_FRACTION = 0.85
"""The background is babble if the detector finds speech in this much of the quiet frames."""
LIKELY_DB, CERTAIN_DB = 7.0, 15.0
"""How far above the background of babble a talker must be."""
SYLLABLE_SECONDS = 0.15
SPEECH_BAND_HZ = (150, 4000)


def find_speech(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """(stretches, 2): starts and ends in seconds, from a recording's consecutive blocks of samples at `RATE`."""
    return speech_of_frames(*measure_frames(blocks))


@torch.no_grad()
def measure_frames(blocks: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's probability of speech, and its power in the band of speech."""
    detector = _load_detector()
    band = slice(*(round(hertz * FRAME_SECONDS) for hertz in SPEECH_BAND_HZ))
    probabilities: list[float] = []
    powers = [np.zeros(0)]
    for frames in _in_frames(blocks):
        with torch.jit.optimized_execution(False):  # Optimising takes time, and gains none.
            probabilities += (detector(frame, RATE).item() for frame in torch.from_numpy(frames))
        powers.append(np.square(np.abs(np.fft.rfft(frames * np.hanning(FRAME_SAMPLES))[:, band])).sum(1))
    return np.array(probabilities), np.concatenate(powers)


def speech_of_frames(probabilities: np.ndarray, powers: np.ndarray) -> np.ndarray:
    likely, certain = probabilities > LIKELY, probabilities > CERTAIN
    if not certain.any():
        return np.zeros((0, 2))
    height = _height_over_babble(likely, powers)
    likely, certain = likely & (height > LIKELY_DB), certain & (height > CERTAIN_DB)
    stretches = _joined(_runs(likely), SHORTEST_PAUSE_SECONDS)
    stretches = stretches[np.diff(stretches)[:, 0] >= _frames(SHORTEST_SECONDS)]
    groups = _joined(stretches, NEAR_SECONDS)
    is_speech = np.diff(np.append(0, np.cumsum(certain))[groups])[:, 0] >= _frames(CERTAIN_SECONDS)
    return stretches[is_speech[np.searchsorted(groups[:, 0], stretches[:, 0], "right") - 1]] * FRAME_SECONDS


def _height_over_babble(likely: np.ndarray, powers: np.ndarray) -> np.ndarray:
    """In decibels; infinite where the background is not babble. One talker pauses, and a crowd never does."""
    span = _frames(BACKGROUND_SECONDS)
    level = _decibels(powers)
    background = percentile_filter(level, BACKGROUND_PERCENTILE, min(span, len(level)))
    quiet = level < background + QUIET_DB
    with_speech, in_all = (uniform_filter1d(each.astype(float), span) for each in (quiet & likely, quiet))
    syllables = _decibels(uniform_filter1d(powers, _frames(SYLLABLE_SECONDS)))
    return np.where(with_speech > BABBLE_FRACTION * in_all, syllables - background, np.inf)


def _load_detector() -> Any:
    """From the package's file, because importing the package would limit torch to one thread."""
    try:
        file = distribution("silero-vad").locate_file("silero_vad/data/silero_vad.jit")
    except PackageNotFoundError:
        raise DescantError("The speech detector is not installed.", "Run `pip install silero-vad`.") from None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*torch.jit.load")  # Deprecated, but its only form that needs just torch.
        return torch.jit.load(str(file), map_location="cpu").eval()


def _in_frames(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """(frames, FRAME_SAMPLES) at a time. What does not fill a last frame is dropped."""
    rest = np.zeros(0, np.float32)
    for block in blocks:
        samples = np.concatenate([rest, block])
        whole, rest = np.split(samples, [len(samples) - len(samples) % FRAME_SAMPLES])
        yield whole.reshape(-1, FRAME_SAMPLES)


def _runs(flags: np.ndarray) -> np.ndarray:
    """(runs, 2): the first frame of each run of true flags, and the frame after its last."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def _joined(runs: np.ndarray, pause_seconds: float) -> np.ndarray:
    """Without the pauses that are shorter than this."""
    short = 1 + 2 * np.flatnonzero(runs[1:, 0] - runs[:-1, 1] < _frames(pause_seconds))
    return np.delete(runs.ravel(), np.append(short, short + 1)).reshape(-1, 2)


def _frames(seconds: float) -> int:
    return round(seconds / FRAME_SECONDS)


def _decibels(powers: np.ndarray) -> np.ndarray:
    return 10 * np.log10(np.maximum(powers, 1e-12))
