"""Reading the planned steps ahead of training, in threads. soundfile and soxr release the interpreter lock."""

import dataclasses
import itertools
import math
import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from pydantic import Field

from descant import pulse, seeding
from descant.data.audio import AudioError, Decoded, decode, render
from descant.data.batch import Batch, pad_batch, pad_rows
from descant.data.index import Index, Utterance
from descant.data.plan import LengthRule, Planner, Step
from descant.data.pool import Pool, look_ahead
from descant.settings import Settings

MAX_IMPULSE_SECONDS = 1.0
_NOISE_BLOCK_SECONDS = 4.0
_SILENCE = np.zeros(0, np.float32)

Problem = tuple[str, str]
"""The id of an utterance, noise or room response, and what is wrong with it."""


class LoaderSettings(Settings):
    workers: int = Field(4, ge=0, le=256)
    """Threads that read audio in each process; 0 reads in the training thread."""
    prefetch: int = Field(2, ge=0, le=64)
    """Steps read ahead; more are, if that is needed to give every worker a micro-batch."""
    cache_mb: int = Field(0, ge=0)
    """Memory for decoded audio in each process, which helps with slow codecs on small corpora."""


@dataclass(frozen=True)
class AugmentSource:
    """Noises or room responses, and the chance that an utterance gets one."""

    index: Index
    probability: float


class Loaded(NamedTuple):
    """One micro-batch: None if it is empty or wholly unreadable, and whatever had to be left out of it."""

    batch: Batch | None
    problems: tuple[Problem, ...] = ()


class _Row(NamedTuple):
    row: int
    utterance: Utterance
    waveform: np.ndarray


class Loader:
    """Turns planned micro-batches into tensors. The result never depends on the workers, prefetching or the cache."""

    def __init__(
        self,
        index: Index,
        planner: Planner,
        settings: LoaderSettings,
        *,
        sample_rate: int,
        seed: int,
        targets: Callable[[Utterance], Sequence[int]],
        fits: LengthRule,
        sizes: np.ndarray,
        noise: AugmentSource | None = None,
        impulse: AugmentSource | None = None,
        pin_memory: bool = False,
    ) -> None:
        self._index, self._planner, self._settings = index, planner, settings
        self._sample_rate, self._seed = sample_rate, seed
        self._targets, self._fits, self._sizes = targets, fits, sizes
        self._noise, self._impulse = noise, impulse
        impulse_seconds = min(MAX_IMPULSE_SECONDS, impulse.index.durations.max()) if impulse else 0
        self._impulse_samples = max(1, math.ceil(impulse_seconds * sample_rate))
        # A new thread starts on card 0, and pinning memory there would open a context on a card that is not ours.
        self._pinning_device = torch.cuda.current_device() if pin_memory else None
        self._lock = threading.Lock()
        self._formats: Counter[tuple[int, int]] = Counter()
        self._cache: dict[Utterance, Decoded] = {}
        self._free_cache_bytes = settings.cache_mb << 20

    @property
    def formats(self) -> Counter[tuple[int, int]]:
        """How many reads so far, of speech, noise and rooms, came from files of each (sample rate, channel count)."""
        with self._lock:
            return self._formats.copy()

    def steps(
        self, start: int, stop: int, micro_batches: Sequence[int]
    ) -> Generator[tuple[int, Step, list[Loaded]], None, None]:
        """Steps `start` to `stop - 1`, each with the chosen micro-batches. Close the generator to end its threads."""
        workers = self._settings.workers
        ahead = max(self._settings.prefetch, math.ceil(workers / max(1, len(micro_batches)))) if workers else 0

        def submitted() -> Iterator[tuple[int, Step, list[Future[Loaded]]]]:
            for number in range(start, stop):
                step = self._planner.step(number)
                yield number, step, [pool.submit(self._load, step, j, lambda: pool.closed) for j in micro_batches]

        with Pool(workers) as pool:
            for number, step, futures in look_ahead(submitted(), ahead):
                yield number, step, [future.result() for future in futures]

    def load(self, step: Step, j: int) -> Loaded:
        """Micro-batch `j` of a step, read in the caller's thread."""
        return self._load(step, j, lambda: False)

    def _load(self, step: Step, j: int, is_abandoned: Callable[[], bool]) -> Loaded:
        problems: list[Problem] = []
        rows, noises, impulses = [], [], []
        planned = step.micro_batches[j]
        for row, speed in zip(planned.utterances.tolist(), planned.speeds.tolist(), strict=True):
            if is_abandoned():
                return Loaded(None)
            utterance = self._index[row]
            try:
                rows.append(_Row(row, utterance, self._read(utterance, speed)[: step.shape.samples]))
            except AudioError as error:
                problems.append((utterance.id, error.problem))
        if not (rows := self._fitting(rows, problems)):
            return Loaded(None, tuple(problems))
        for _, utterance, waveform in rows:
            if is_abandoned():
                return Loaded(None)
            noises.append(self._noise_for(utterance, step.epoch, len(waveform), problems))
            impulses.append(self._impulse_for(utterance, step.epoch, problems))
        batch = pad_batch(
            [row.waveform for row in rows],
            [self._targets(row.utterance) for row in rows],
            [row.utterance.id for row in rows],
            step.shape,
            sample_rate=self._sample_rate,
        )
        if self._noise:
            batch.noise = pad_rows(noises, step.shape.rows, step.shape.samples)
        if self._impulse:
            batch.impulse = pad_rows(impulses, step.shape.rows, self._impulse_samples)
        if self._pinning_device is not None:
            with torch.cuda.device(self._pinning_device):
                batch = batch.pin_memory()
        return Loaded(batch, tuple(dict.fromkeys(problems)))

    def _fitting(self, rows: list[_Row], problems: list[Problem]) -> list[_Row]:
        """The rows that satisfy the task's length rule at their decoded length."""
        if not rows:
            return rows
        fitting = self._fits(np.array([len(row.waveform) for row in rows]), self._sizes[[row.row for row in rows]])
        for row in itertools.compress(rows, ~fitting):
            seconds = len(row.waveform) / self._sample_rate
            problems.append(
                (row.utterance.id, f"{row.utterance.source} decodes to {seconds:.3f} s, too short for its transcript")
            )
        return list(itertools.compress(rows, fitting))

    def _noise_for(self, utterance: Utterance, epoch: int, samples: int, problems: list[Problem]) -> np.ndarray:
        """`samples` of a noise from a random point, going round to its start as often as needed."""
        if (drawn := self._draw(self._noise, "noise", epoch, utterance)) is None:
            return _SILENCE
        noise, phase = drawn
        # Fixed blocks, so that a long noise is never decoded whole and yet can be cached.
        blocks = max(1, math.ceil(noise.duration / _NOISE_BLOCK_SECONDS))
        block_seconds = noise.duration / blocks
        first, within = divmod(phase * blocks, 1)
        pieces: list[np.ndarray] = []
        try:
            for block in range(int(first), int(first) + blocks):
                offset = noise.offset + block % blocks * block_seconds
                pieces.append(self._read(dataclasses.replace(noise, offset=offset, duration=block_seconds)))
                skipped = int(within * len(pieces[0]))
                if sum(map(len, pieces)) - skipped >= samples:
                    break
        except AudioError as error:
            problems.append((noise.id, f"noise: {error.problem}"))
            return _SILENCE
        return np.resize(np.concatenate(pieces), skipped + samples)[skipped:]

    def _impulse_for(self, utterance: Utterance, epoch: int, problems: list[Problem]) -> np.ndarray:
        if (drawn := self._draw(self._impulse, "impulse", epoch, utterance)) is None:
            return _SILENCE
        room = dataclasses.replace(drawn[0], duration=min(drawn[0].duration, MAX_IMPULSE_SECONDS))
        try:
            return self._read(room)[: self._impulse_samples]
        except AudioError as error:
            problems.append((room.id, f"room response: {error.problem}"))
            return _SILENCE

    def _draw(
        self, source: AugmentSource | None, what: str, epoch: int, utterance: Utterance
    ) -> tuple[Utterance, float] | None:
        """The recording that this utterance gets, if any, and a uniform number for where in it to start."""
        if source is None:
            return None
        chance, choice, phase = seeding.generator(self._seed, what, epoch, utterance.id).random(3).tolist()
        return (source.index[int(choice * len(source.index))], phase) if chance < source.probability else None

    def _read(self, utterance: Utterance, speed: float = 1.0) -> np.ndarray:
        decoded = self._cache.get(utterance) or decode(utterance)
        pulse.beat()
        with self._lock:
            self._formats[decoded.rate, decoded.channels] += 1
            # Nothing is evicted: every epoch visits everything once, so no newcomer is worth more than a resident.
            if decoded.samples.nbytes <= self._free_cache_bytes and utterance not in self._cache:
                self._cache[utterance] = decoded
                self._free_cache_bytes -= decoded.samples.nbytes
        return render(decoded, utterance, self._sample_rate, speed)
