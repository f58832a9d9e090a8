"""Running a task over utterances, in batches of similar length."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from descant import pulse
from descant.data.audio import AudioError, read_audio
from descant.data.batch import pad_batch
from descant.data.index import Utterance
from descant.data.pool import look_ahead
from descant.errors import DescantError
from descant.tasks.task import Task

# Attention needs memory in proportion to the square of the length: about 5 GB at this limit.
MAX_SECONDS = 180.0
BATCH_SECONDS = {"cpu": 100.0, "cuda": 600.0}
READERS = 4


def batch_rows(utterances: Sequence[Utterance], seconds: float) -> list[list[int]]:
    """Positions in `utterances`, longest first, in batches of at most `seconds` of padded audio or one utterance."""
    batches: list[list[int]] = []
    for row in sorted(range(len(utterances)), key=lambda row: -utterances[row].duration):
        if not batches or (len(batches[-1]) + 1) * _cost(utterances[batches[-1][0]].duration) > seconds:
            batches.append([])
        batches[-1].append(row)
    return batches


def _cost(seconds: float) -> float:
    """Beyond the lengths that models train on, attention dominates the memory."""
    return seconds * max(1.0, seconds / 20)


def check_length(name: str, seconds: float) -> None:
    if seconds > MAX_SECONDS:
        raise AudioError(
            f"{name} lasts {seconds:.0f} s, and at most {MAX_SECONDS:.0f} s are decoded in one piece.",
            "Cut it into shorter pieces; a manifest can do that with `offset` and `duration`.",
        )


@torch.no_grad()
def predict_waveforms(task: Task, waveforms: Sequence[np.ndarray], device: torch.device) -> Sequence[Any]:
    # Packed as in training, so that the model hears the same rounding in bands that a recording leaves empty.
    predictions = task.predict(pad_batch(waveforms, packed=True).to(device).unpacked())
    if len(predictions) != len(waveforms):
        raise DescantError(
            f"{type(task).__name__}.predict gave {len(predictions)} results for {len(waveforms)} utterances.",
            "Return one result for each row of the batch.",
        )
    return predictions


def predict(
    task: Task,
    utterances: Sequence[Utterance],
    batches: Sequence[list[int]],
    sample_rate: int,
    device: torch.device,
    before_batch: Callable[[list[int]], None] = lambda rows: None,
) -> Iterator[tuple[int, Any]]:
    """(position, prediction) for each row of `batches`. An unreadable utterance has its AudioError instead.

    Each batch is read while the one before it is decoded.
    """

    def read(row: int) -> np.ndarray | AudioError:
        try:
            check_length(utterances[row].id, utterances[row].duration)
            return read_audio(utterances[row], sample_rate)
        except AudioError as error:
            return error
        finally:
            pulse.beat()

    with ThreadPoolExecutor(READERS) as readers:
        for rows, reads in look_ahead(((rows, readers.map(read, rows)) for rows in batches), 1):
            loaded = dict(zip(rows, reads, strict=True))
            before_batch(rows)
            yield from ((row, error) for row, error in loaded.items() if isinstance(error, AudioError))
            if waveforms := {row: audio for row, audio in loaded.items() if not isinstance(audio, AudioError)}:
                yield from zip(waveforms, predict_waveforms(task, list(waveforms.values()), device), strict=True)
