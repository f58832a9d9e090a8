"""The mean of the weights over the last part of a run, which is the model that the run delivers."""

import math

import torch
from pydantic import Field
from torch import Tensor

from descant.settings import Settings


class AverageSettings(Settings):
    share: float = Field(0.3, ge=0, le=1)
    """Last share of the run whose weights are averaged; 0 delivers the last weights."""
    every: int = Field(200, ge=1)
    """Steps between the weights that enter the mean, counted back from the last step."""


class WeightAverage:
    def __init__(self, weights: Tensor, settings: AverageSettings) -> None:
        self._weights, self._settings = weights, settings
        self.state = {"mean": torch.zeros_like(weights), "count": torch.zeros((), dtype=torch.int64)}

    def first_step(self, total_steps: int) -> int:
        return total_steps - math.ceil(self._settings.share * total_steps) + 1

    def update(self, step: int, total_steps: int) -> None:
        if step >= self.first_step(total_steps) and (total_steps - step) % self._settings.every == 0:
            self.state["count"] += 1
            self.state["mean"].lerp_(self._weights, 1 / int(self.state["count"]))

    def resume_after(self, step: int, total_steps: int) -> None:
        """Start again if the run was extended so far that the mean has yet to begin."""
        if step < self.first_step(total_steps):
            for tensor in self.state.values():
                tensor.zero_()

    def current(self) -> Tensor:
        return self.state["mean"] if self.state["count"] else self._weights
