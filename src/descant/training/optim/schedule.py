"""The learning rate over a run: a warm-up, one of several ways to fall, and an optional cool-down."""

import math
from typing import Literal

from pydantic import Field

from descant.settings import Settings, unused_unless


class ScheduleSettings(Settings):
    shape: Literal["eden", "warmup", "tri_stage", "cosine"] = "eden"
    """How the learning rate falls after the warm-up: `eden` as in icefall, `warmup` with the inverse square root of the
    step, `tri_stage` exponentially, `cosine` along a cosine."""
    warmup_steps: int = Field(500, ge=1)
    """Steps over which the learning rate rises to its full value."""
    warmup_share: float | None = Field(None, ge=0, le=1)
    """Length of the warm-up as a fraction of the run. If set, it replaces `schedule.warmup_steps`."""
    warmup_start: float = Field(0.1, ge=0, le=1)
    """Learning rate at the start of the warm-up, as a fraction of the full rate."""
    decay_steps: float = Field(7500, gt=0)
    """Eden: after about this many steps, the learning rate falls with the inverse square root of the step."""
    decay_epochs: float = Field(10.5, gt=0)
    """Eden: after about this many epochs, the learning rate also falls with the inverse square root of the epoch."""
    hold: float = Field(0.5, ge=0, le=1)
    """Tri-stage: fraction of the run after which the learning rate begins to fall."""
    final: float = Field(0.05, gt=0, le=1)
    """Tri-stage and cosine: learning rate at the last step, as a fraction of the full rate."""
    cooldown: float = Field(0.0, ge=0, le=1)
    """Over this last fraction of the run, the learning rate also falls linearly towards 0."""

    def fields_not_in_use(self) -> dict[str, str]:
        return (
            unused_unless(
                self.warmup_share is None, ["warmup_steps"], "schedule.warmup_share takes its place unless it is null"
            )
            | unused_unless(
                self.shape == "eden", ["decay_steps", "decay_epochs"], "it applies with schedule.shape=eden"
            )
            | unused_unless(self.shape == "tri_stage", ["hold"], "it applies with schedule.shape=tri_stage")
            | unused_unless(
                self.shape in ("tri_stage", "cosine"), ["final"], "it applies with schedule.shape=tri_stage or cosine"
            )
        )


def rate_factor(settings: ScheduleSettings, step: int, finished_epochs: int, total_steps: int) -> float:
    """What `optimiser.lr` is multiplied by at `step`, counted from 1."""
    rise = settings.warmup_steps if settings.warmup_share is None else max(1.0, settings.warmup_share * total_steps)
    warmup = min(1.0, settings.warmup_start + (1 - settings.warmup_start) * step / rise)
    cooldown = min(1.0, (total_steps - step + 1) / (settings.cooldown * total_steps + 1))
    return _decay(settings, step, finished_epochs, rise, total_steps) * warmup * cooldown


def _decay(settings: ScheduleSettings, step: int, epochs: int, rise: float, total_steps: int) -> float:
    def passed_since(start: float) -> float:
        return (step - start) / (total_steps - start) if step > start else 0.0

    match settings.shape:
        case "eden":
            return ((1 + (step / settings.decay_steps) ** 2) * (1 + (epochs / settings.decay_epochs) ** 2)) ** -0.25
        case "warmup":
            return min(1.0, math.sqrt(rise / step))
        case "tri_stage":
            return settings.final ** passed_since(max(rise, settings.hold * total_steps))
        case "cosine":
            return settings.final + (1 - settings.final) * (1 + math.cos(math.pi * passed_since(rise))) / 2
