"""Scheduled values and branch draws of one micro-batch, made on the host and handed over as one tensor.

Arithmetic reads the device copy, so that a captured graph follows the schedules; eager code branches on the host
copy, so that nothing is read back from the device. While a graph is captured there is no host copy, since a branch
taken then would be taken in every replay.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

Schedule = float | tuple[tuple[float, float], ...]
"""A constant, or the (clock, value) corners of a piecewise-linear function that is flat outside its ends."""


def value_at(schedule: Schedule, clock: float) -> float:
    if not isinstance(schedule, tuple):
        return schedule
    clocks, values = zip(*schedule, strict=True)
    return float(np.interp(clock, clocks, values))


class HostBranchError(RuntimeError):
    """Code branched on a control while only the device holds its value."""


@dataclass(frozen=True)
class Controls:
    """The same float32 vector on the host and on the training device."""

    host: np.ndarray | None
    """None while a graph is captured."""
    device: Tensor

    @classmethod
    def on(cls, device: torch.device | str, values: np.ndarray) -> "Controls":
        host = np.ascontiguousarray(values, dtype=np.float32)
        return cls(host, torch.from_numpy(host).to(device, non_blocking=True))

    def fires(self, slot: int) -> bool:
        if self.host is None:
            raise HostBranchError("it branches on the host with `controls.fires`")
        return bool(self.host[slot])

    def value(self, slot: int) -> Tensor:
        return self.device[slot]

    def after(self, slots: int) -> "Controls":
        """The rest of the vector, for a part of the model that numbers its own slots from 0."""
        return Controls(None if self.host is None else self.host[slots:], self.device[slots:])


class ControlTable:
    """The slots that a model's modules reserve while they are built."""

    def __init__(self) -> None:
        self._schedules: dict[Schedule, int] = {}
        self._schedule_of_slot: list[int] = []
        self._is_coin: list[bool] = []
        self._options_of_slot: dict[int, Sequence[float]] = {}

    def __len__(self) -> int:
        return len(self._is_coin)

    def value(self, schedule: Schedule) -> int:
        """Reserve a slot that holds the schedule's current value."""
        return self._reserve(schedule, is_coin=False)

    def coin(self, probability: Schedule) -> int:
        """Reserve a slot that holds 1 with the scheduled probability, and 0 otherwise."""
        return self._reserve(probability, is_coin=True)

    def choice(self, options: Sequence[float]) -> int:
        """Reserve a slot that holds one of the options, each as likely as the others."""
        slot = self.value(0.0)
        self._options_of_slot[slot] = options
        return slot

    def draw(self, clock: float, rng: np.random.Generator) -> np.ndarray:
        distinct = np.array([value_at(schedule, clock) for schedule in self._schedules])
        values = distinct[self._schedule_of_slot]
        for slot, options in self._options_of_slot.items():
            values[slot] = rng.choice(options)
        return np.where(self._is_coin, rng.random(len(self)) < values, values).astype(np.float32)

    def _reserve(self, schedule: Schedule, is_coin: bool) -> int:
        self._schedule_of_slot.append(self._schedules.setdefault(schedule, len(self._schedules)))
        self._is_coin.append(is_coin)
        return len(self) - 1
