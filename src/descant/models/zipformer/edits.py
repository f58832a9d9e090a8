"""Gradient edits: the identity going forward, a nudge towards healthy activations going backward.

Edits of activations work in float32, and measure and change counted frames only.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from descant.controls import Controls, ControlTable, Schedule
from descant.models.zipformer.frames import Frames

TINY = 1e-20
BALANCER_RATE = ((0, 0.5), (8000, 0.125))
# In icefall a site fires at 0.25 until a check finds it within its limit, then at 0.025 until one does not. That
# state would differ between ranks, so the rate follows the clock instead. It starts where icefall's does and, once
# the limits have relaxed, ends at what icefall's rule averages if a third of the checks fail.
WHITEN_RATE = ((0, 0.25), (20000, 0.035))


def widened(x: Tensor) -> Tensor:
    """x in float32, unless it is wider already."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


class _EditGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, edit: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        ctx.save_for_backward(x)
        ctx.edit = edit
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (x,) = ctx.saved_tensors
        # Backward may be called inside autocast, which meta tensors know nothing of.
        with torch.autocast("cpu" if x.is_meta else x.device.type, enabled=False):
            return ctx.edit(widened(x), widened(grad)).to(grad.dtype), None


def edit_gradient(x: Tensor, edit: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """x itself, but its gradient g becomes edit(x, g)."""
    return _EditGradient.apply(x, edit)


def _as_rows(x: Tensor, counted: Tensor) -> tuple[Tensor, Tensor]:
    """x (N, T, ..., D) as (rows, D) with uncounted rows zeroed, and the mask `counted` (N, T) as (rows, 1)."""
    counted = counted.reshape(*counted.shape, *[1] * (x.ndim - counted.ndim))
    return torch.where(counted, x, 0).flatten(0, -2), counted.expand(*x.shape[:-1], 1).flatten(0, -2)


def _standard_score(positive_share: Tensor) -> Tensor:
    """Roughly the mean over the deviation of a normal variable that is positive this often."""
    return 0.5 * 0.8139535143 * torch.log((2 * positive_share + 1e-10) / (2 - 2 * positive_share + 1e-10))


def _side(value: Tensor, limits: Tensor) -> Tensor:
    """+1 above limits[1], -1 below limits[0], and 0 between."""
    return (value > limits[1]).to(value.dtype) - (value < limits[0]).to(value.dtype)


def balanced_gradient(x: Tensor, grad: Tensor, *, counted: Tensor, positive: Tensor, magnitude: Tensor) -> Tensor:
    """Push back the channels whose share of positive values, or mean absolute value, is outside its (low, high)."""
    rows, counted = _as_rows(x, counted)
    count = counted.sum().clamp(min=1)
    mean, power = rows.sum(0) / count, rows.square().sum(0) / count
    variance = power - mean.square()
    deviation, power = variance.clamp(min=TINY).sqrt(), power.clamp(min=TINY)
    skewed = _side(mean / deviation, _standard_score(positive))
    missized = _side(power.sqrt(), math.sqrt(math.pi / 2) * magnitude)

    # The gradient of skewed · mean / deviation + missized · ln(rms) is affine in x. Only its direction matters,
    # so it is taken times the deviation, which keeps it within float32 for nearly constant channels.
    through_deviation = torch.where(variance > TINY, skewed * mean / variance, 0)
    slope = missized * deviation / power
    push = torch.addcmul(skewed + slope * mean, rows - mean, slope - through_deviation).mul_(counted)
    push *= 0.04 / (push.square().sum(0) / count).sqrt().clamp(min=TINY)
    return torch.addcmul(grad, grad.abs(), push.view(grad.shape))


def whitened_gradient(
    x: Tensor, grad: Tensor, *, counted: Tensor, limit: Tensor, strength: float, groups: int
) -> Tensor:
    """Push the covariance of each group of channels towards a multiple of the identity, if it is far from one."""
    grad_norm = _as_rows(grad, counted)[0].norm()
    rows, counted = _as_rows(x, counted)
    channels = rows.shape[1]
    centred = (rows - rows.sum(0) / counted.sum().clamp(min=1)).mul_(counted)
    centred = centred.unflatten(1, (groups, -1)).transpose(0, 1)
    covariance = centred.mT @ centred
    diagonal = covariance.diagonal(dim1=1, dim2=2)
    covariance /= diagonal.mean().clamp(min=TINY)
    spread = covariance.square().sum() / channels  # 1 if white, the group's width if all channels move as one
    diagonal -= spread
    push = (centred @ covariance).transpose(0, 1).reshape(grad.shape)
    return torch.addcmul(grad, push, (spread >= limit) * strength * grad_norm / push.norm().clamp(min=TINY))


def range_keeping_gradient(x: Tensor, grad: Tensor, *, low: Tensor, high: Tensor) -> Tensor:
    """Turn round the gradients that would lead further out of the range."""
    return torch.where(((x < low) & (grad > 0)) | ((x > high) & (grad < 0)), -grad, grad)


def penalised_gradient(scores: Tensor, grad: Tensor, *, counted: Tensor) -> Tensor:
    """Pull attention scores (..., N, T, T) beyond ±25 back, on pairs of counted frames (N, T)."""
    # The size is absolute, as in icefall: it is set against the gradient of a summed loss and ignores any fp16 loss
    # scale, under which it weakens. A later division by the step's count applies to both alike.
    too_large = (scores.abs() > 25) & counted[:, :, None] & counted[:, None, :]
    return grad + torch.where(too_large, 1e-4 * scores.sign(), 0)


class GradientEdit(nn.Module):
    """An edit that a micro-batch of training applies with a scheduled probability."""

    def __init__(self, table: ControlTable, rate: Schedule) -> None:
        super().__init__()
        self.coin = table.coin(rate)


class Balancer(GradientEdit):
    def __init__(
        self,
        table: ControlTable,
        positive: tuple[Schedule, Schedule],
        magnitude: tuple[Schedule, Schedule],
        rate: Schedule,
    ) -> None:
        super().__init__(table, rate)
        self.limits = [table.value(limit) for limit in (*positive, *magnitude)]

    def forward(self, x: Tensor, controls: Controls | None, counted: Tensor) -> Tensor:
        """x (N, T, ..., D); counted (N, T)."""
        if controls is None or not controls.fires(self.coin):
            return x
        positive, magnitude = torch.stack([controls.value(slot) for slot in self.limits]).chunk(2)
        return edit_gradient(x, partial(balanced_gradient, counted=counted, positive=positive, magnitude=magnitude))


class Whiten(GradientEdit):
    def __init__(self, table: ControlTable, limit: Schedule, strength: float, groups: int) -> None:
        super().__init__(table, WHITEN_RATE)
        self.limit = table.value(limit)
        self.edit = partial(whitened_gradient, strength=strength, groups=groups)

    def forward(self, x: Tensor, controls: Controls | None, counted: Tensor) -> Tensor:
        """x (N, T, ..., D); counted (N, T)."""
        if controls is None or not controls.fires(self.coin):
            return x
        return edit_gradient(x, partial(self.edit, counted=counted, limit=controls.value(self.limit)))


class RangeKeeper(GradientEdit):
    def __init__(self, table: ControlTable, low: Schedule, high: Schedule) -> None:
        super().__init__(table, 0.6)
        self.low, self.high = table.value(low), table.value(high)

    def forward(self, parameter: Tensor, controls: Controls | None) -> Tensor:
        if controls is None or not controls.fires(self.coin):
            return parameter
        low, high = controls.value(self.low), controls.value(self.high)
        return edit_gradient(parameter, partial(range_keeping_gradient, low=low, high=high))


class ScorePenalty(GradientEdit):
    def __init__(self, table: ControlTable) -> None:
        super().__init__(table, 0.1)

    def forward(self, scores: Tensor, frames: Frames) -> Tensor:
        if frames.controls is None or not frames.controls.fires(self.coin):
            return scores
        return edit_gradient(scores, partial(penalised_gradient, counted=frames.counted))


class Site(nn.Module):
    """The Balancers and Whitens at one place in the network, in the order of the forward pass."""

    def __init__(self, *edits: Balancer | Whiten | None) -> None:
        super().__init__()
        self.edits = nn.ModuleList(edit for edit in edits if edit is not None)

    def forward(self, x: Tensor, frames: Frames) -> Tensor:
        if frames.controls is not None:
            for edit in self.edits:
                x = edit(x, frames.controls, frames.counted)
        return x


@dataclass(frozen=True)
class Regularisers:
    """Builds a model's edits on one table, and gives None for the kinds that are switched off."""

    table: ControlTable
    use_balancers: bool = True
    use_whiten: bool = True

    def balancer(
        self, positive: tuple[Schedule, Schedule], magnitude: tuple[Schedule, Schedule], rate: Schedule = BALANCER_RATE
    ) -> Balancer | None:
        return Balancer(self.table, positive, magnitude, rate) if self.use_balancers else None

    def whiten(self, first_limit: float, last_limit: float, strength: float = 0.01, groups: int = 1) -> Whiten | None:
        limit = ((0, first_limit), (20000, last_limit))
        return Whiten(self.table, limit, strength, groups) if self.use_whiten else None
