"""The learning rate: Eden (Yao et al., 2024), with an optional cool-down that follows the length of the run."""

from pydantic import Field

from descant.settings import Settings


class ScheduleSettings(Settings):
    warmup_steps: int = Field(500, ge=1)
    """Steps over which the rate rises to its full value."""
    warmup_start: float = Field(0.1, ge=0, le=1)
    """Share of the full rate at which the warm-up starts."""
    decay_steps: float = Field(7500, gt=0)
    """Steps after which the rate falls as one over the square root of the step."""
    decay_epochs: float = Field(10.5, gt=0)
    """Epochs after which it also falls as one over the square root of the epoch."""
    cooldown: float = Field(0.0, ge=0, le=1)
    """Last share of the run, over which the rate also falls linearly towards 0."""


def rate_factor(settings: ScheduleSettings, step: int, finished_epochs: int, total_steps: int) -> float:
    """What `optimiser.lr` is multiplied by at `step`, counted from 1."""
    decay = ((1 + (step / settings.decay_steps) ** 2) * (1 + (finished_epochs / settings.decay_epochs) ** 2)) ** -0.25
    warmup = min(1.0, settings.warmup_start + (1 - settings.warmup_start) * step / settings.warmup_steps)
    cooldown = min(1.0, (total_steps - step + 1) / (settings.cooldown * total_steps + 1))
    return decay * warmup * cooldown
