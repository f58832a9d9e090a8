"""The mean of the weights over the last part of a run, which is the model that the run delivers."""

import math
from collections.abc import Mapping

import torch
from pydantic import Field
from torch import Tensor

from descant.settings import Settings, unused_unless


class AverageSettings(Settings):
    share: float = Field(0.3, ge=0, le=1)
    """The final model averages the weights over this last fraction of the run; with 0 it has the last step's
    weights."""
    every: int = Field(200, ge=1)
    """The average takes the weights once in this many steps, counted back from the last step."""

    def fields_not_in_use(self) -> dict[str, str]:
        return unused_unless(self.share, ["every"], "it applies with average.share above 0")


class WeightAverage:
    def __init__(self, weights: Tensor, settings: AverageSettings, buffers: Mapping[str, Tensor] | None = None) -> None:
        """`buffers` are averaged too, since BatchNorm's latest statistics would not suit the mean of the weights."""
        self._weights, self._settings = weights, settings
        self._buffers = {f"buffers.{name}": each for name, each in (buffers or {}).items() if each.is_floating_point()}
        self.state = {"mean": torch.zeros_like(weights), "count": torch.zeros((), dtype=torch.int64)}
        self.state |= {name: torch.zeros_like(buffer) for name, buffer in self._buffers.items()}

    def first_step(self, total_steps: int) -> int:
        return total_steps - math.ceil(self._settings.share * total_steps) + 1

    def update(self, step: int, total_steps: int) -> None:
        if step >= self.first_step(total_steps) and (total_steps - step) % self._settings.every == 0:
            self.state["count"] += 1
            rate = 1 / int(self.state["count"])
            self.state["mean"].lerp_(self._weights, rate)
            for name, buffer in self._buffers.items():
                # A constant may be infinite.
                self.state[name].copy_(self.state[name].lerp(buffer, rate).where(buffer.isfinite(), buffer))

    def resume_after(self, step: int, total_steps: int) -> None:
        """Start again if the run was extended so far that the mean has yet to begin."""
        if step < self.first_step(total_steps):
            for tensor in self.state.values():
                tensor.zero_()

    def put_in_place(self) -> None:
        """Overwrite the weights and buffers with their means, if these have begun."""
        self._weights.copy_(self.current())
        for name, buffer in self._buffers.items() if self.state["count"] else ():
            buffer.copy_(self.state[name])

    def current(self) -> Tensor:
        return self.state["mean"] if self.state["count"] else self._weights
