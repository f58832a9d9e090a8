"""Short, overlapping windows of speech, and their embeddings."""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from descant.data.readers.entries import chunks
from descant.inference.loaded import LoadedModel
from descant.inference.prediction import BATCH_SECONDS, predict_waveforms

WINDOW_SECONDS = 1.5
HOP_SECONDS = 0.75

Embed = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Windows to those of them that have an embedding, and the embeddings."""


def cut_windows(speech: np.ndarray, seconds: float = WINDOW_SECONDS, hop: float = HOP_SECONDS) -> np.ndarray:
    """(windows, 2) in seconds, spread evenly over each stretch of speech. A short stretch is one short window."""
    windows = [np.zeros((0, 2))]
    for start, end in speech.tolist():
        length = min(seconds, end - start)
        starts = np.linspace(start, end - length, 1 + math.ceil((end - start - length) / hop - 1e-6))
        windows.append(starts[:, None] + [0, length])
    return np.concatenate(windows)


def embed_windows(
    model: LoadedModel, blocks: Iterable[np.ndarray], windows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The windows that the model has an embedding for, and those embeddings. `blocks` are at the model's rate."""
    results: list[object] = []
    clips = _clips(iter(blocks), np.round(windows * model.sample_rate).astype(int))
    longest = np.diff(windows).max(initial=WINDOW_SECONDS)
    for batch in chunks(clips, int(BATCH_SECONDS[model.device.type] / longest)):
        results += predict_waveforms(model.task, batch, model.device)
    usable = [row for row, each in enumerate(results) if isinstance(each, np.ndarray) and 0 < abs(each).max() < np.inf]
    return windows[usable], np.array([results[row] for row in usable], float)


def _clips(blocks: Iterator[np.ndarray], spans: np.ndarray) -> Iterator[np.ndarray]:
    """The samples of each span. The starts rise, so earlier audio can be let go."""
    held, first = np.zeros(0, np.float32), 0
    for start, end in spans.tolist():
        while first + len(held) < end and (block := next(blocks, None)) is not None:
            passed = min(len(held), start - first)
            held, first = np.concatenate([held[passed:], block]), first + passed
        yield held[start - first : end - first].copy()
