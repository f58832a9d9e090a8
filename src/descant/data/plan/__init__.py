"""The plan: which utterances make up each step. A pure function of lengths, settings, seed and epoch.

The plan is a fixed set of slots, each with a length that bounds whatever can land in it. Shapes and step counts follow
from the slots, once. An epoch then only draws which utterance takes which slot, and shuffles.
"""

import itertools
import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from descant import pulse, seeding
from descant.data.plan.eligibility import Excluded, LengthRule, joined_sizes, samples_at, screen
from descant.data.plan.rows import BARE, Rows, Surroundings
from descant.data.plan.shapes import HOP_SAMPLES, Shape, ceil_div, choose_groups, narrowed
from descant.errors import DescantError
from descant.settings import Settings, unused_unless

__all__ = ["BatchSettings", "Excluded", "LengthRule", "MicroBatch", "Planner", "Shape", "Step", "Surroundings"]

MIN_STEPS = 4
"""`batch.seconds` is lowered until the corpus fills this many steps."""
_STEPS_PER_SHAPE = 3
"""Small corpora get fewer shapes, because an utterance only ever meets those that share its shape."""
_VARIED_SLOTS = 4
"""With margins or joins a run has at least this many slots, so that even at one speed an utterance meets several."""


class BatchSettings(Settings):
    seconds: Annotated[float, Field(gt=0, le=1e6)] | Literal["auto"] = 1000.0
    """Seconds of audio in one micro-batch, padding included. It must fit on one device; `auto` finds a size that
    fits."""
    tokens: int = Field(2000, ge=16, le=1_000_000)
    """Tokens in one micro-batch of a language model, padding included. It replaces `batch.seconds`."""
    per_step: int = Field(4, ge=1, le=65536)
    """Micro-batches in one optimiser step. More devices than this number do not make training faster."""
    max_shapes: int = Field(24, ge=1, le=256)
    """Maximum number of distinct batch shapes. More shapes mean less padding, but a slower start."""
    min_duration: float = Field(0.1, ge=0)
    """Shorter utterances are excluded (seconds, before speed perturbation)."""
    max_duration: float = Field(20.0, gt=0)
    """Longer utterances are excluded (seconds, before speed perturbation)."""
    crop_seconds: float | None = Field(None, ge=0.1, le=600)
    """Train on random crops of this many seconds, from utterances of any length. Not for recognisers."""
    shuffle: bool = True
    """Make new batches in a random order in each epoch. If false, an epoch goes from short to long utterances."""

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.min_duration > self.max_duration:
            raise ValueError(f"min_duration ({self.min_duration:g}) is above max_duration ({self.max_duration:g})")
        return self

    def fields_not_in_use(self) -> dict[str, str]:
        reason = "batch.crop_seconds gives every row one length"
        return unused_unless(self.crop_seconds is None, ["max_shapes", "max_duration"], reason)


@dataclass(frozen=True, eq=False)
class MicroBatch:
    """The real rows, of which there may be none: the index rows of their utterances, and the speed of each."""

    utterances: np.ndarray
    speeds: np.ndarray
    margins: Sequence[int] = field(default=(), kw_only=True)
    """Samples to add around each utterance; empty if none gets any."""
    joined: int = field(default=0, kw_only=True)
    """So many rows at the start hold two utterances each."""
    noise_rows: Sequence[tuple[int, int]] = field(default=(), kw_only=True)
    """Further rows, of noise alone: the number of each within its epoch, and its samples."""

    @property
    def added_samples(self) -> int:
        return sum(self.margins) + sum(samples for _, samples in self.noise_rows)


@dataclass(frozen=True, eq=False)
class Step:
    epoch: int
    shape: Shape
    micro_batches: tuple[MicroBatch, ...]


class _Epoch(NamedTuple):
    number: int
    utterances: np.ndarray
    """In each slot."""
    speed_codes: np.ndarray
    row_order: np.ndarray
    step_order: np.ndarray


class Planner:
    """Gives any step of a run by its number. It knows nothing of ranks, so they cannot disagree or overlap.

    `durations` (N,) are seconds. `sizes` (N, k) has the token count in column 0, and whatever else `fits` needs.
    Of rows that repeat each utterance several times, `repeats` on average, a small corpus gets no larger batches.
    For a model that fills each row up to `window_seconds`, a row counts as that long, and none grows longer.
    """

    def __init__(
        self,
        durations: np.ndarray,
        sizes: np.ndarray,
        settings: BatchSettings,
        *,
        sample_rate: int,
        speeds: Sequence[float],
        seed: int,
        fits: LengthRule,
        around: Surroundings = BARE,
        repeats: float = 1,
        window_seconds: float | None = None,
    ) -> None:
        if settings.seconds == "auto":
            raise DescantError("batch.seconds=auto needs a device to measure on", "Give batch.seconds as a number.")
        if not 0 < len(speeds) < 256 or not all(0 < speed < math.inf for speed in speeds):
            raise DescantError(f"Cannot plan with the speeds {list(speeds)}", "Give 1 to 255 factors above 0.")
        self.settings = settings
        self._seed = seed
        copies = ceil_div(_VARIED_SLOTS, len(speeds)) if around.belong_to_slots else 1
        self._speeds = np.tile(np.array(speeds, np.float64), copies)
        allowed, self.excluded = screen(
            durations,
            sizes,
            self._speeds,
            fits,
            sample_rate=sample_rate,
            duration_range=(settings.min_duration, settings.max_duration),
            batch_seconds=settings.seconds,
            window_seconds=window_seconds,
        )
        self.utterances = count_kept(len(durations), self.excluded)
        self._slots = _Slots(durations, allowed, self._speeds, sample_rate)
        room_seconds = min(settings.seconds, window_seconds or math.inf)
        self.rows = Rows(
            *self._slots.bounds(durations, sizes[:, 0]),
            around,
            hops_per_second=sample_rate / HOP_SAMPLES,
            room_hops=round(room_seconds * sample_rate) // HOP_SAMPLES,
            pair_hops=round(min(settings.max_duration, settings.seconds) * sample_rate) // HOP_SAMPLES,
            may_join=lambda pairs: self._slots.fit_together(pairs, durations, sizes, fits),
        )
        hops, tokens = self.rows.hops, self.rows.tokens
        added_seconds = self.rows.added_hops * HOP_SAMPLES / sample_rate
        audio_seconds = self._slots.audio_seconds + added_seconds
        self.silence_percent = 100 * added_seconds / audio_seconds
        """The share of an average epoch's audio that is margins or noise alone. It is trained on, unlike padding."""
        self._order = np.argsort(hops.max() - hops, kind="stable").astype(np.int32)

        longest_seconds = window_seconds or int(hops.max()) * HOP_SAMPLES / sample_rate
        step_share = (len(hops) * window_seconds if window_seconds else audio_seconds) / settings.per_step
        self.seconds = min(settings.seconds, float(math.ceil(max(longest_seconds, step_share / (MIN_STEPS * repeats)))))
        """`batch.seconds`, lowered if the corpus is too small for it."""
        max_shapes = min(settings.max_shapes, max(MIN_STEPS, int(step_share / self.seconds / _STEPS_PER_SHAPE)))
        budget_hops = round(self.seconds * sample_rate) // HOP_SAMPLES
        window_hops = round((window_seconds or 0) * sample_rate) // HOP_SAMPLES
        self._groups = choose_groups(
            hops[self._order], tokens[self._order], budget_hops, settings.per_step, max_shapes, window_hops
        )
        self._first_steps = np.cumsum([0] + [group.steps for group in self._groups])

        self.shapes = tuple(dict.fromkeys(group.shape for group in self._groups))
        """From the longest down."""
        self.steps_per_epoch = int(self._first_steps[-1])
        padded = settings.per_step * sum(group.steps * group.shape.rows * group.shape.samples for group in self._groups)
        self.padding_percent = max(0.0, 100 * (1 - audio_seconds * sample_rate / padded))
        """The share of an average epoch's samples that is padding or filler rows."""
        self._epoch: _Epoch | None = None
        self._lock = threading.Lock()

    def step(self, number: int) -> Step:
        """The step with this number, counted from 0 over the whole run."""
        epoch_number, position = divmod(number, self.steps_per_epoch)
        with self._lock:
            if self._epoch is None or self._epoch.number != epoch_number:
                self._epoch = self._plan_epoch(epoch_number)
            epoch = self._epoch
        chosen = int(epoch.step_order[position])
        which = int(np.searchsorted(self._first_steps, chosen, side="right")) - 1
        group, per_step = self._groups[which], self.settings.per_step
        first = (chosen - int(self._first_steps[which])) * per_step
        edges = [
            group.start + ceil_div(i * (group.stop - group.start), group.steps * per_step)
            for i in range(first, first + per_step + 1)
        ]
        rows = (epoch.row_order[start:stop] for start, stop in itertools.pairwise(edges))
        return Step(epoch_number, group.shape, tuple(self._micro_batch(epoch, each) for each in rows))

    def _micro_batch(self, epoch: _Epoch, rows: np.ndarray) -> MicroBatch:
        slots, noise = self.rows.slots(rows), rows[rows >= self.rows.spoken].tolist()
        margins = self.rows.margin_hops[slots].astype(np.int64) * HOP_SAMPLES
        return MicroBatch(
            epoch.utterances[slots],
            self._speeds[epoch.speed_codes[slots]],
            margins=margins.tolist() if margins.any() else (),
            joined=int((rows < self.rows.joined).sum()),
            noise_rows=[(row - self.rows.spoken, int(self.rows.hops[row]) * HOP_SAMPLES) for row in noise],
        )

    def _plan_epoch(self, number: int) -> _Epoch:
        pulse.beat()
        rng = seeding.generator(self._seed, "plan", number)
        utterances, speed_codes = self._slots.draw(rng)
        order, step_order = self._order.copy(), np.arange(self.steps_per_epoch, dtype=np.int32)[::-1]
        if self.settings.shuffle:
            step_order = rng.permutation(step_order)
            for group in self._groups:
                rng.shuffle(order[group.start : group.stop])
        epoch = _Epoch(number, utterances, speed_codes, order, step_order)
        self._check_coverage(epoch)
        return epoch

    def _check_coverage(self, epoch: _Epoch) -> None:
        rows = np.concatenate([epoch.row_order[group.start : group.stop] for group in self._groups])
        served = epoch.utterances[self.rows.slots(rows)]
        seen = np.zeros(self.utterances + len(self.excluded), bool)
        seen[served] = seen[self.excluded.rows] = True
        if len(served) != self.utterances or not seen.all():
            raise RuntimeError(f"the plan of epoch {epoch.number} does not hold every utterance exactly once")


def count_kept(utterances: int, excluded: Excluded) -> int:
    if utterances == len(excluded):
        reasons = "; ".join(f"{count} {reason}" for reason, count in excluded.counts().items())
        remedy = "Change the settings named, or look at the data with `descant data check`."
        if "batch.max_duration" in reasons:
            remedy = f"If the durations are milliseconds or samples, write them as seconds. {remedy}"
        raise DescantError(f"No utterance is left to train on: {reasons or 'there are none'}", remedy)
    return utterances - len(excluded)


class _Slots:
    """A place for every kept utterance.

    Neighbours in duration form runs with one slot for each speed, and each epoch deals a run's members to its slots
    afresh. So every utterance gets a uniform speed, while the lengths as a whole hardly change. The rest are loners,
    which do not fit at every speed or are left over. Each has a slot as long as it can get.
    """

    def __init__(self, durations: np.ndarray, allowed: np.ndarray, speeds: np.ndarray, sample_rate: int) -> None:
        self._speeds, self._sample_rate = speeds, sample_rate
        choices = sum(allowed.T, start=np.zeros(len(allowed), np.uint8))
        free = np.flatnonzero(choices == len(speeds)).astype(np.int32)
        free = free[np.argsort(self._hops(durations[free], 1.0), kind="stable")]
        left_over = len(free) % len(speeds)
        self._runs = free[left_over:].reshape(-1, len(speeds))
        self._loners = np.concatenate(
            [free[:left_over], np.flatnonzero((choices > 0) & (choices < len(speeds)))], dtype=np.int32
        )
        self._loner_speeds = allowed[self._loners]
        stretches = (self._loner_speeds / speeds).sum(axis=1) / choices[self._loners]
        in_runs = durations[self._runs].sum(dtype=np.float64) * (1 / speeds).mean()
        self.audio_seconds = float(in_runs + (durations[self._loners] * stretches).sum())
        """In an average epoch."""

    def bounds(self, durations: np.ndarray, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The most hops and tokens that each slot can come to hold."""
        run_seconds = np.maximum.reduce([durations[members] for members in self._runs.T])
        run_tokens = np.maximum.reduce([tokens[members] for members in self._runs.T])
        run_hops = np.stack([self._hops(run_seconds, speed) for speed in self._speeds], axis=1)
        slowest = np.where(self._loner_speeds, self._speeds, np.inf).min(axis=1)
        return (
            np.concatenate([run_hops.ravel(), self._hops(durations[self._loners], slowest)]),
            np.concatenate([run_tokens.repeat(len(self._speeds)), tokens[self._loners]]),
        )

    def fit_together(self, pairs: np.ndarray, durations: np.ndarray, sizes: np.ndarray, fits: LengthRule) -> np.ndarray:
        """For pairs of slots (n, 2): whether their most tokens fit both their shortest and their longest audio."""
        width = len(self._speeds)
        candidates = np.concatenate([self._runs, self._loners[:, None].repeat(width, axis=1)])
        members = candidates[
            np.where(pairs < self._runs.size, pairs // width, pairs - self._runs.size + len(self._runs))
        ]
        most = joined_sizes(sizes[members].max(axis=2))
        shortest = samples_at(durations[members].min(axis=2), self._speeds.max(), self._sample_rate).sum(axis=1)
        longest = samples_at(durations[members].max(axis=2), self._speeds.min(), self._sample_rate).sum(axis=1)
        return fits(shortest, most) & fits(longest, most)

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The utterance in each slot, and the position of its speed."""
        run_codes = np.tile(np.arange(len(self._speeds), dtype=np.uint8), len(self._runs))
        loner_codes = np.where(self._loner_speeds, rng.random(self._loner_speeds.shape), -1).argmax(axis=1)
        return (
            np.concatenate([rng.permuted(self._runs, axis=1).ravel(), self._loners]),
            np.concatenate([run_codes, loner_codes.astype(np.uint8)]),
        )

    def _hops(self, durations: np.ndarray, speeds: np.ndarray | float) -> np.ndarray:
        return narrowed(np.maximum(1, -(-samples_at(durations, speeds, self._sample_rate) // HOP_SAMPLES)))
