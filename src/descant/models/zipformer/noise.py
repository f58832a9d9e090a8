"""Noise in the forward pass of training."""

import torch
from torch import Tensor, nn

from descant.controls import Controls, ControlTable, Schedule


class Noise(nn.Module):
    """Noise that is absent in inference and while its slot holds 0."""

    def __init__(self, slot: int) -> None:
        super().__init__()
        self.slot = slot

    def fires(self, controls: Controls | None) -> bool:
        return controls is not None and controls.fires(self.slot)


class Chance(Noise):
    """A branch that a whole micro-batch takes with a scheduled probability."""

    def __init__(self, table: ControlTable, probability: Schedule) -> None:
        super().__init__(table.coin(probability))


class Drop(Noise):
    """Zeroes parts of a tensor with a scheduled probability; with `rescale`, the rest grows to keep the mean."""

    def __init__(self, table: ControlTable, probability: Schedule, *, rescale: bool = False) -> None:
        super().__init__(table.value(probability))
        self.rescale = rescale

    def draw(self, controls: Controls | None, *shape: int) -> Tensor | None:
        """Float32 factors of the given shape, or None where nothing can be dropped."""
        if controls is None or not controls.fires(self.slot):
            return None
        probability = controls.value(self.slot)
        kept = torch.rand(shape, device=probability.device) >= probability
        return kept / (1 - probability) if self.rescale else kept.float()

    def forward(self, x: Tensor, controls: Controls | None) -> Tensor:
        """Drop single elements."""
        return scaled(x, self.draw(controls, *x.shape))


def scaled(x: Tensor, factors: Tensor | None) -> Tensor:
    return x if factors is None else x * factors.to(x.dtype)


def add_scaled(x: Tensor, update: Tensor, factors: Tensor | None) -> Tensor:
    return x + update if factors is None else torch.addcmul(x, update, factors.to(x.dtype))
