"""The planner as a torch batch sampler, for other people's training loops."""

import hashlib
import heapq
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import pydantic
import torch.distributed as dist
from torch.utils.data import Sampler

from descant.data.plan import BatchSettings, Planner
from descant.errors import DescantError
from descant.messages import counted

logger = logging.getLogger(__name__)

Item = TypeVar("Item")

STATE_VERSION = 1
_SAMPLE_RATE = 16000  # Only the planner's unit of length: the audio may have any rate.


class PlannedBatchSampler(Sampler[list[int]]):
    """Batches of similar durations, each at most `seconds` long when padded, shared out among the ranks.

    Every rank gets the same number of batches, none empty, and together they hold each utterance once. Batches are
    split to make the number even. Only if none can be split further are some repeated, with a warning.

        sampler = PlannedBatchSampler(durations, seconds=600)
        loader = DataLoader(dataset, batch_sampler=sampler, num_workers=4)
        for epoch in range(sampler.epoch, epochs):
            sampler.set_epoch(epoch)
            for batch in sampler.track(loader):
                ...  # Train, then save sampler.state_dict() at will.

    `per_step` batches in a row share a padded length. `rank` and `world_size` default to those of the live process
    group, or else to a single process; environment variables are never read.
    """

    def __init__(
        self,
        durations: Sequence[float] | np.ndarray,
        seconds: float,
        *,
        per_step: int | None = None,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        shuffle: bool = True,
        max_shapes: int = 24,
    ) -> None:
        self.rank, self.world_size = _place(rank, world_size)
        self.epoch = 0
        self._durations = np.asarray(durations, np.float64)
        self._recipe: dict[str, Any] = {
            "durations": hashlib.sha256(self._durations.astype("<f8").tobytes()).hexdigest()[:16],
            "seconds": float(seconds),
            "seed": int(seed),
            "shuffle": bool(shuffle),
            "max_shapes": int(max_shapes),
        }
        self._planner = self._plan(self.world_size if per_step is None else per_step)
        # The (world size, batches done by each rank) of the earlier runs that worked on this epoch.
        self._legs: list[tuple[int, int]] = []
        self._share: list[np.ndarray] | None = None
        self._handed_out = 0
        self._consumed: int | None = None
        self._is_exhausted = False

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch. Naming the current one keeps a position that was just loaded."""
        if epoch != self.epoch:
            self._move_to(epoch, [])

    def __len__(self) -> int:
        """The number of batches that this rank gets in a pass; after resuming, in the rest of that epoch."""
        return len(self._batches())

    def __iter__(self) -> Iterator[list[int]]:
        if self._is_exhausted:
            self._move_to(self.epoch, [])
        self._handed_out, self._consumed = 0, None
        for batch in self._batches():
            self._handed_out += 1
            yield batch.tolist()
        self._is_exhausted = True

    def track(self, loader: Iterable[Item]) -> Iterator[Item]:
        """Iterate over a loader that uses this sampler, so that `state_dict` leaves out what is only prefetched."""
        for count, batch in enumerate(loader, 1):
            self._consumed = count
            yield batch

    def state_dict(self) -> dict[str, Any]:
        """The position after the batch last yielded by `track`, or else by the sampler. The same on all ranks."""
        done = self._handed_out if self._consumed is None else self._consumed
        return {
            "version": STATE_VERSION,
            **self._recipe,
            "per_step": self._planner.settings.per_step,
            "epoch": self.epoch,
            "legs": [list(leg) for leg in [*self._legs, (self.world_size, done)] if leg[1]],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from a saved position, on any number of ranks. `per_step` becomes the saved one."""
        expected = {"version": STATE_VERSION, **self._recipe}
        if changed := [name for name, value in expected.items() if state.get(name) != value]:
            raise DescantError(
                f"The sampler's state was saved with other values of: {', '.join(changed)}",
                "Build the sampler as it was built then, or start without its state.",
            )
        if state["per_step"] != self._planner.settings.per_step:
            self._planner = self._plan(state["per_step"])
        self._move_to(state["epoch"], [(size, done) for size, done in state["legs"]])

    def _move_to(self, epoch: int, legs: list[tuple[int, int]]) -> None:
        self.epoch, self._legs, self._share = epoch, legs, None
        self._handed_out, self._consumed, self._is_exhausted = 0, None, False

    def _plan(self, per_step: int) -> Planner:
        durations, recipe = self._durations, self._recipe
        try:
            settings = BatchSettings.model_validate(
                {name: recipe[name] for name in ("seconds", "shuffle", "max_shapes")}
                | {"per_step": per_step, "min_duration": 0, "max_duration": recipe["seconds"]}
            )
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            raise DescantError(f"The sampler's {first['loc'][0]} is {first['input']!r}: {first['msg']}") from None
        if durations.ndim != 1:
            raise DescantError(f"The durations have the shape {durations.shape}", "Give one number per utterance.")
        if len(unfit := np.flatnonzero(~((durations > 0) & (durations <= recipe["seconds"])))):
            raise DescantError(
                f"{counted(len(unfit), 'duration is', 'durations are')} not above 0 and at most "
                f"seconds={recipe['seconds']:g}; the first is "
                f"{durations[unfit[0]]:g}, at position {unfit[0]}",
                "Leave those utterances out of the dataset, or raise `seconds`.",
            )
        return Planner(
            durations,
            np.zeros((len(durations), 1), np.int32),
            settings,
            sample_rate=_SAMPLE_RATE,
            speeds=(1.0,),
            seed=recipe["seed"],
            fits=lambda samples, _: samples > 0,
        )

    def _batches(self) -> list[np.ndarray]:
        if self._share is None:
            count = self._planner.steps_per_epoch
            steps = map(self._planner.step, range(self.epoch * count, (self.epoch + 1) * count))
            batches = [micro.utterances for step in steps for micro in step.micro_batches if len(micro.utterances)]
            for world_size, done in self._legs:
                batches = _split(batches, world_size)[world_size * done :]
            batches = _split(batches, self.world_size)
            if missing := -len(batches) % self.world_size:
                logger.warning(
                    "Too few utterances to give every rank a last batch; %s repeated.", counted(missing, "is", "are")
                )
                batches += [batches[i % len(batches)] for i in range(missing)]
            self._share = batches[self.rank :: self.world_size]
        return self._share


def _split(batches: list[np.ndarray], world_size: int) -> list[np.ndarray]:
    """Halve the batches with the most rows until their number divides by `world_size`, as far as that is possible."""
    batches = list(batches)
    largest = [(-len(batch), position) for position, batch in enumerate(batches)]
    heapq.heapify(largest)
    while len(batches) % world_size and largest[0][0] < -1:
        _, position = heapq.heappop(largest)
        batches[position], half = np.array_split(batches[position], 2)
        batches.append(half)
        for changed in (position, len(batches) - 1):
            heapq.heappush(largest, (-len(batches[changed]), changed))
    return batches


def _place(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if rank is None and world_size is None:
        return (dist.get_rank(), dist.get_world_size()) if dist.is_available() and dist.is_initialized() else (0, 1)
    if rank is None or world_size is None or not 0 <= rank < world_size:
        raise DescantError(
            f"rank={rank} is not a valid rank for world_size={world_size}",
            "Give both, with 0 <= rank < world_size, or neither to use the process group's.",
        )
    return rank, world_size
