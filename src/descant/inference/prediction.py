"""Running a task over utterances, in batches of similar length."""

import ctypes
import gc
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

import numpy as np
import torch

from descant import pulse
from descant.data.audio import AudioError, read_audio, read_blocks
from descant.data.audio.long_cutting import Piece
from descant.data.audio.recording import InMemory
from descant.data.batch import pad_batch
from descant.data.index import Utterance
from descant.data.pool import look_ahead
from descant.device_errors import is_out_of_memory
from descant.errors import DescantError, RunFailure
from descant.messages import counted
from descant.tasks.abilities import MAX_SECONDS, HearsInPieces, window_seconds
from descant.tasks.task import Task

BATCH_SECONDS = {"cpu": 100.0, "cuda": 600.0}
READERS = 4
BATCHES_SORTED_TOGETHER = 3

Item = TypeVar("Item")


class DoesNotFit(RunFailure):
    """The device has too little memory for even one utterance."""


def in_groups(items: Iterable[Item], seconds: Callable[[Item], float], device: torch.device) -> Iterator[list[Item]]:
    """Consecutive items, just enough at a time to be sorted into batches with little padding."""
    group: list[Item] = []
    total = 0.0
    for item in items:
        if group and total + seconds(item) > BATCHES_SORTED_TOGETHER * BATCH_SECONDS[device.type]:
            yield group
            group, total = [], 0.0
        group.append(item)
        total += seconds(item)
    if group:
        yield group


def batch_rows(utterances: Sequence[Utterance | Piece | InMemory], seconds: float) -> list[list[int]]:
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
    """A batch that does not fit the device's memory is halved until it does."""
    if (window := window_seconds(task)) and len(waveforms) > (most := max(1, int(BATCH_SECONDS[device.type] / window))):
        parts = (waveforms[start : start + most] for start in range(0, len(waveforms), most))
        return [prediction for part in parts for prediction in predict_waveforms(task, part, device)]
    predictions = _predict_if_it_fits(task, waveforms, device)
    if isinstance(predictions, str):
        if len(waveforms) == 1:
            raise DoesNotFit(
                f"{device} ran out of memory while decoding a single utterance, of {len(waveforms[0]):,} samples: "
                f"{predictions}",
                "Stop other programs that use the device, lower search.beam, or decode with --device cpu.",
            )
        halves = waveforms[: len(waveforms) // 2], waveforms[len(waveforms) // 2 :]
        return [prediction for half in halves for prediction in predict_waveforms(task, half, device)]
    if len(predictions) != len(waveforms):
        raise DescantError(
            f"{type(task).__name__}.predict gave {counted(len(predictions), 'result')} for "
            f"{counted(len(waveforms), 'utterance')}.",
            "Return one result for each row of the batch.",
        )
    return predictions


def _predict_if_it_fits(task: Task, waveforms: Sequence[np.ndarray], device: torch.device) -> list[Any] | str:
    """The predictions, or the words in which memory was refused."""
    try:
        # Packed as in training, so that the model hears the same rounding in bands that a recording leaves empty.
        return list(task.predict(pad_batch(waveforms, packed=True).to(device).unpacked()))
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        words = str(error).partition("\n")[0]
    # Outside the handler, whose traceback keeps the activations. cuBLAS and cuFFT cannot use what torch has cached.
    release_memory(device)
    return words


def release_memory(device: torch.device) -> None:
    gc.collect()
    if device.type == "cuda":
        torch.cuda.empty_cache()


def predict_in_pieces(
    task: Task, blocks: Iterable[np.ndarray], device: torch.device, longest_seconds: float | None, share: float = 1.0
) -> Any:
    """One recording of any length, given as consecutive blocks of samples, to a task that `HearsInPieces`.

    Batches have this `share` of the usual size.
    """
    cutter = cast(HearsInPieces, task)

    def predictions() -> Iterator[tuple[Piece, Any]]:
        for pieces in in_groups(cutter.cut(blocks, longest_seconds), lambda piece: piece.duration, device):
            found: dict[int, Any] = {}
            for rows in batch_rows(pieces, share * BATCH_SECONDS[device.type]):
                waveforms = [pieces[row].samples for row in rows]
                found.update(zip(rows, predict_waveforms(task, waveforms, device), strict=True))
                pulse.beat()
            release_freed_memory()
            yield from ((piece, found[row]) for row, piece in enumerate(pieces))

    return cutter.join(predictions())


def whole_seconds(task: Task, longest_seconds: float | None) -> float:
    """The length above which a recording is heard in pieces."""
    return task.whole_seconds(longest_seconds) if isinstance(task, HearsInPieces) else math.inf


def release_freed_memory() -> None:
    """Batches of ever new shapes leave holes in glibc's heap, which add up to most of a gigabyte in an hour."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def predict(
    task: Task,
    utterances: Sequence[Utterance],
    batches: Sequence[list[int]],
    sample_rate: int,
    device: torch.device,
    before_batch: Callable[[list[int]], None] = lambda rows: None,
    longest_seconds: float | None = None,
    alter: Callable[[Utterance, np.ndarray], np.ndarray] | None = None,
) -> Iterator[tuple[int, Any]]:
    """(position, prediction) for each row of `batches`. An unreadable utterance has its AudioError instead.

    Each batch is read while the one before it is decoded. A task that can hears long utterances in pieces, which suit
    `longest_seconds`, the longest that it was trained on. `alter` changes the audio of all other utterances.
    """
    most_seconds = whole_seconds(task, longest_seconds)

    def read(row: int) -> np.ndarray | AudioError | None:
        """None for an utterance that is too long to be read at once."""
        try:
            if utterances[row].duration > most_seconds:
                return None
            check_length(utterances[row].id, utterances[row].duration)
            return read_audio(utterances[row], sample_rate)
        except AudioError as error:
            return error
        finally:
            pulse.beat()

    def in_pieces(row: int) -> Any:
        try:
            return predict_in_pieces(task, read_blocks(utterances[row], sample_rate), device, longest_seconds)
        except AudioError as error:
            return error

    with ThreadPoolExecutor(READERS) as readers:
        for rows, reads in look_ahead(((rows, readers.map(read, rows)) for rows in batches), 1):
            loaded = dict(zip(rows, reads, strict=True))
            before_batch(rows)
            yield from ((row, error) for row, error in loaded.items() if isinstance(error, AudioError))
            yield from ((row, in_pieces(row)) for row, audio in loaded.items() if audio is None)
            if waveforms := {row: audio for row, audio in loaded.items() if isinstance(audio, np.ndarray)}:
                altered = [alter(utterances[row], audio) if alter else audio for row, audio in waveforms.items()]
                yield from zip(waveforms, predict_waveforms(task, altered, device), strict=True)
