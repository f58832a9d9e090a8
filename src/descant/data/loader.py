"""Reading the planned steps ahead of training, in threads. soundfile and soxr release the interpreter lock."""

import dataclasses
import itertools
import math
import threading
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from descant import pulse, seeding
from descant.data.audio import AudioError, Decoded, decode, render
from descant.data.batch import Batch, pack_rows, pad_batch, pad_rows
from descant.data.index import Index, Utterance
from descant.data.plan import LengthRule, MicroBatch, Planner, Shape, Step
from descant.data.plan.crops import CropPlanner, Crops
from descant.data.plan.eligibility import joined_sizes
from descant.data.pool import Pool, look_ahead
from descant.data.silence import noise_alone, with_margins
from descant.settings import Settings

MAX_IMPULSE_SECONDS = 1.0
MIN_WORKERS, MAX_WORKERS = 2, 16
_NOISE_BLOCK_SECONDS = 4.0
_BABBLE_SECONDS = 20.0
# In a corpus of up to so many hours, recordings of up to so many seconds are decoded whole and cropped afterwards,
# so that the cache can hold them. The data decides, not the cache: a lossy codec may round otherwise after a seek.
_SMALL_CORPUS_HOURS, _SHORT_RECORDING_SECONDS = 10, 40
_SILENCE = np.zeros(0, np.float32)

_Key = tuple[int | str, ...]
JoinedTargets = Callable[[Utterance, Utterance], Sequence[int]]
Problem = tuple[str, str]
"""The id of an utterance, noise or room response, and what is wrong with it."""


class LoaderSettings(Settings):
    workers: int | None = Field(None, ge=0, le=256)
    """Threads that read audio in each process. Default: the process's cores minus one, from 2 to 16. 0 starts no
    threads."""
    prefetch: int = Field(2, ge=0, le=64)
    """Steps whose audio is read ahead. It is raised if a worker would otherwise have no micro-batch to read."""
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
    """At the speed that it is played."""
    waveform: np.ndarray
    key: tuple[str, ...]
    """What its noise and room are drawn from, beside the seed and the epoch."""
    batch_row: int
    """Two that are joined have the same."""
    margin: int = 0
    """Samples that the plan adds around it."""


class _Example(NamedTuple):
    """A row as the model gets it, with or without speech."""

    id: str
    waveform: np.ndarray
    targets: Sequence[int]
    key: _Key


class Loader:
    """Turns planned micro-batches into packed batches, which never depend on the workers, prefetching or the cache."""

    def __init__(
        self,
        index: Index,
        planner: Planner | CropPlanner,
        settings: LoaderSettings,
        *,
        sample_rate: int,
        seed: int,
        targets: Callable[[Utterance], Sequence[int]],
        fits: LengthRule,
        sizes: np.ndarray,
        joined_targets: JoinedTargets | None = None,
        noise: AugmentSource | None = None,
        impulse: AugmentSource | None = None,
        pin_memory: bool = False,
        cores: int = 1,
    ) -> None:
        self.workers = min(max(cores - 1, MIN_WORKERS), MAX_WORKERS) if settings.workers is None else settings.workers
        self._index, self._planner, self._settings = index, planner, settings
        self._sample_rate, self._seed = sample_rate, seed
        self._targets, self._fits, self._sizes = targets, fits, sizes
        self._joined_targets, self._noise, self._impulse = joined_targets, noise, impulse
        self._is_small = index.durations.sum() <= _SMALL_CORPUS_HOURS * 3600
        impulse_seconds = min(MAX_IMPULSE_SECONDS, impulse.index.durations.max()) if impulse else 0
        self._impulse_samples = max(1, math.ceil(impulse_seconds * sample_rate))
        # A new thread starts on card 0, and pinning memory there would open a context on a card that is not ours.
        self._pinning_device = torch.cuda.current_device() if pin_memory else None
        self._read_ahead: deque[list[Future[Loaded]]] = deque()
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
        workers, waiting = self.workers, deque[list[Future[Loaded]]]()
        self._read_ahead = waiting
        ahead = max(self._settings.prefetch, math.ceil(workers / max(1, len(micro_batches)))) if workers else 0

        def submitted() -> Iterator[tuple[int, Step]]:
            for number in range(start, stop):
                step = self._planner.step(number)
                waiting.append([pool.submit(self._load, step, j, lambda: pool.closed) for j in micro_batches])
                yield number, step

        with Pool(workers) as pool:
            for number, step in look_ahead(submitted(), ahead):
                yield number, step, [future.result() for future in waiting.popleft()]

    def upcoming(self) -> Batch | None:
        """The first micro-batch of the step that `steps` gives next, if it has been read already. Never waits."""
        futures = self._read_ahead[0] if self._read_ahead else []
        is_read = futures and futures[0].done() and not futures[0].cancelled() and not futures[0].exception()
        return futures[0].result().batch if is_read else None

    def dummy_batch(self, shape: Shape, tokens: Sequence[int]) -> Batch:
        """White noise and `tokens`, repeated to fill `shape`, laid out exactly as a batch that was read."""
        speech, noise = np.random.default_rng(0).normal(0, 0.05, (2, shape.samples)).astype(np.float32)
        targets = np.resize(tokens, shape.tokens).tolist() if len(tokens) else []
        one_row = dataclasses.replace(shape, rows=1)
        batch = self._assemble(one_row, [speech], [targets], ["made up"], [noise], [noise[: self._impulse_samples]])
        batch = batch.repeated(shape.rows)
        # Rows that were all alike would leave statistics over the batch with nothing but rounding errors.
        batch.audio_scale = torch.linspace(0.25, 1, shape.rows)[:, None] * cast(Tensor, batch.audio_scale)
        return batch

    def load(self, step: Step, j: int) -> Loaded:
        """Micro-batch `j` of a step, read in the caller's thread."""
        return self._load(step, j, lambda: False)

    def _load(self, step: Step, j: int, is_abandoned: Callable[[], bool]) -> Loaded:
        problems: list[Problem] = []
        rows, noises, impulses = [], [], []
        planned = step.micro_batches[j]
        for place, row in enumerate(planned.utterances.tolist()):
            if is_abandoned():
                return Loaded(None)
            try:
                rows.append(self._read_row(planned, place, step.shape.samples))
            except AudioError as error:
                problems.append((self._index[row].id, error.problem))
        together = itertools.groupby(self._fitting(rows, problems), lambda row: row.batch_row)
        examples = [self._spoken(list(members), step, problems) for _, members in together]
        for number, samples in planned.noise_rows:
            if self._fits(np.array([samples]), np.zeros_like(self._sizes[:1]))[0]:
                examples.append(self._unspoken(step.epoch, number, samples, problems))
        if not examples:
            return Loaded(None, tuple(problems))
        for _, waveform, _, key in examples:
            if is_abandoned():
                return Loaded(None)
            noises.append(self._noise_for(key, len(waveform), problems))
            impulses.append(self._impulse_for(key, problems))
        ids, waveforms, targets, _ = map(list, zip(*examples, strict=True))
        batch = self._assemble(step.shape, waveforms, targets, ids, noises, impulses)
        return Loaded(batch, tuple(dict.fromkeys(problems)))

    def _spoken(self, rows: list[_Row], step: Step, problems: list[Problem]) -> _Example:
        """Of one utterance, or of two that are joined."""
        room = step.shape.samples - sum(len(row.waveform) for row in rows)
        sizes = self._sizes[[row.row for row in rows]]
        sizes = sizes if len(rows) == 1 else joined_sizes(sizes[None])

        def fits(spare: int) -> bool:
            return bool(self._fits(np.array([step.shape.samples - max(0, spare)]), sizes)[0])

        if len(rows) > 1 and not fits(room):
            problems.append(
                (rows[1].utterance.id, f"{rows[1].utterance.source} is too short to be joined to another utterance")
            )
            return self._spoken(rows[:1], step, problems)
        parts = []
        for row in rows:
            # Audio may be longer than declared, and a length rule may have an upper limit.
            if (margin := min(row.margin, room)) > 0 and fits(room - margin):
                rng, room = seeding.generator(self._seed, "margins", step.epoch, *row.key), room - margin
                parts.append(with_margins(rng, row.waveform, margin, self._sample_rate))
            else:
                parts.append(row.waveform)
        utterances = [row.utterance for row in rows]
        key: _Key = (step.epoch, *rows[0].key)
        if len(rows) == 1:
            return _Example(utterances[0].id, parts[0], self._targets(*utterances), key)
        name, waveform = " + ".join(each.id for each in utterances), np.concatenate(parts)[: step.shape.samples]
        return _Example(name, waveform, cast(JoinedTargets, self._joined_targets)(*utterances), key)

    def _unspoken(self, epoch: int, number: int, samples: int, problems: list[Problem]) -> _Example:
        name = f"(noise alone {number})"
        waveform = self._noise_for((epoch, name, "itself"), samples, problems)
        if not len(waveform):
            rng = seeding.generator(self._seed, "noise alone", epoch, number)
            waveform = noise_alone(rng, samples, self._sample_rate, self._speech_at)
        return _Example(name, waveform, (), (epoch, name))

    def _speech_at(self, share: float) -> np.ndarray:
        utterance = self._index[int(share * len(self._index))]
        try:
            return self._read(dataclasses.replace(utterance, duration=min(utterance.duration, _BABBLE_SECONDS)))
        except AudioError:
            # It is reported in its own turn, unless the plan has excluded it.
            return _SILENCE

    def _read_row(self, planned: MicroBatch, place: int, samples: int) -> _Row:
        row, speed = int(planned.utterances[place]), float(planned.speeds[place])
        utterance = self._index[row]
        played = dataclasses.replace(utterance, speed=utterance.speed * speed)
        if not isinstance(planned, Crops):
            batch_row = max(place // 2, place - planned.joined)
            margin = planned.margins[place] if planned.margins else 0
            return _Row(row, played, self._read(utterance, speed)[:samples], (utterance.id,), batch_row, margin)
        start = float(planned.starts[place])
        crop = self._decode_crop(utterance, start, (samples + 1) * speed / self._sample_rate)
        waveform = np.resize(render(crop, utterance, self._sample_rate, speed), samples)
        return _Row(row, played, waveform, (utterance.id, start.hex()), place)

    def _decode_crop(self, utterance: Utterance, start: float, seconds: float) -> Decoded:
        if utterance.duration > max(seconds, _SHORT_RECORDING_SECONDS * self._is_small):
            offset = utterance.offset + start * (utterance.duration - seconds)
            return self._decode(dataclasses.replace(utterance, offset=offset, duration=seconds), recurs=False)
        whole = self._decode(utterance)
        count = math.ceil(seconds * utterance.speed * whole.rate)
        first = int(start * max(0, len(whole.samples) - count))
        return whole._replace(samples=whole.samples[first : first + count])

    def _assemble(
        self,
        shape: Shape,
        waveforms: list[np.ndarray],
        targets: Sequence[Sequence[int]],
        ids: list[str],
        noises: list[np.ndarray],
        impulses: list[np.ndarray],
    ) -> Batch:
        pin = self._pinning_device is not None
        with torch.cuda.device(self._pinning_device) if pin else nullcontext():
            batch = pad_batch(
                waveforms, targets, ids, shape, sample_rate=self._sample_rate, packed=True, pin_memory=pin
            )
            if self._noise:
                batch.noise, batch.noise_scale = pack_rows(noises, shape.rows, shape.samples, pin)
            if self._impulse:
                batch.impulse = pad_rows(impulses, shape.rows, self._impulse_samples)
            return batch.pin_memory() if pin else batch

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

    def _noise_for(self, key: _Key, samples: int, problems: list[Problem]) -> np.ndarray:
        """`samples` of a noise from a random point, going round to its start as often as needed."""
        if (drawn := self._draw(self._noise, "noise", key)) is None:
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

    def _impulse_for(self, key: _Key, problems: list[Problem]) -> np.ndarray:
        if (drawn := self._draw(self._impulse, "impulse", key)) is None:
            return _SILENCE
        room = dataclasses.replace(drawn[0], duration=min(drawn[0].duration, MAX_IMPULSE_SECONDS))
        try:
            return self._read(room)[: self._impulse_samples]
        except AudioError as error:
            problems.append((room.id, f"room response: {error.problem}"))
            return _SILENCE

    def _draw(self, source: AugmentSource | None, what: str, key: _Key) -> tuple[Utterance, float] | None:
        """The recording that this utterance gets, if any, and a uniform number for where in it to start."""
        if source is None:
            return None
        chance, choice, phase = seeding.generator(self._seed, what, *key).random(3).tolist()
        return (source.index[int(choice * len(source.index))], phase) if chance < source.probability else None

    def _read(self, utterance: Utterance, speed: float = 1.0) -> np.ndarray:
        return render(self._decode(utterance), utterance, self._sample_rate, speed)

    def _decode(self, utterance: Utterance, recurs: bool = True) -> Decoded:
        decoded = self._cache.get(utterance) or decode(utterance)
        pulse.beat()
        with self._lock:
            self._formats[decoded.rate, decoded.channels] += 1
            # Nothing is evicted: every epoch visits everything once, so no newcomer is worth more than a resident.
            if recurs and decoded.samples.nbytes <= self._free_cache_bytes and utterance not in self._cache:
                self._cache[utterance] = decoded
                self._free_cache_bytes -= decoded.samples.nbytes
        return decoded
