"""ScaledAdam (Yao et al., 2024): Adam whose steps are in proportion to each tensor's size, which it also learns.

Every decision is a tensor, the step count included, so nothing is read back to the host and a step can be rejected
on the device.
"""

import torch
from pydantic import Field
from torch import Tensor

from descant.settings import Settings
from descant.training.flat import FlatParameters

MOMENTUM, SQUARE_DECAY, EPSILON = 0.9, 0.98, 1e-8
# Single numbers, and the sizes of tensors, learn at this share of the rate.
SCALAR_RATE = 0.1
SCALAR_LIMIT = 10.0
MIN_RMS, MAX_RMS = 1e-5, 3.0
RESIZE_PERIOD = 4
MAX_RESIZE = 0.1


class OptimiserSettings(Settings):
    lr: float = Field(0.045, gt=0)
    """Base learning rate, relative to each tensor's size."""
    clipping_scale: float = Field(2.0, gt=0)
    """Gradients are clipped at this many times their median norm."""
    clipping_period: int = Field(100, ge=4, le=100_000)
    """Steps over which that median is taken."""


class ScaledAdam:
    def __init__(self, flat: FlatParameters, settings: OptimiserSettings) -> None:
        self._flat, self._settings = flat, settings
        self._is_scalar = flat.sizes == 1
        self._limit = flat.spread(torch.where(self._is_scalar, SCALAR_LIMIT, torch.inf))
        self._floor = -self._limit
        device, tensors = flat.values.device, len(flat.names)
        self._slots = torch.arange(settings.clipping_period, device=device)
        # Until a whole period has passed, the threshold is set at these steps, and twice as high.
        self._early_steps = torch.tensor([t for t in (10, 20, 40) if t < settings.clipping_period], device=device)
        self.state = {
            "steps": torch.zeros((), dtype=torch.int64, device=device),
            "squares": torch.zeros_like(flat.values),
            "momentum": torch.zeros_like(flat.values),
            "rms": self._measure_rms(),
            "size_gradient_sum": torch.zeros(tensors, device=device),
            "size_gradient_squares": torch.zeros(tensors, device=device),
            "size_squares": torch.zeros(tensors, device=device),
            "norms": torch.full((settings.clipping_period,), torch.inf, device=device),
            "threshold": torch.full((), torch.inf, device=device),
            "has_had_gradient": torch.zeros(tensors, dtype=torch.bool, device=device),
        }

    @torch.no_grad()
    def step(self, gradient: Tensor, lr: Tensor, accept: Tensor) -> Tensor:
        """Update the parameters from `gradient`, which is overwritten, unless `accept` is false.

        Returns the factor by which the gradient was clipped.
        """
        flat, state, moving = self._flat, self.state, accept.float()
        factor = self._clipping_factor(gradient, accept)
        gradient.mul_(factor * moving).nan_to_num_(0.0)
        correction = 1 - SQUARE_DECAY ** (state["steps"] + 1)
        resize = self._resize(flat.sums(gradient * flat.values), lr * correction.sqrt(), accept)

        state["squares"].lerp_(gradient.square(), (1 - SQUARE_DECAY) * moving)
        spread = (state["squares"] / torch.where(correction < 0.99, correction, 1)).sqrt_().add_(EPSILON)
        step_sizes = torch.where(self._is_scalar, SCALAR_RATE, state["rms"].clamp(min=MIN_RMS)) * -lr
        change = gradient.div_(spread).mul_(flat.spread(step_sizes)).addcmul_(flat.values, flat.spread(resize))
        state["momentum"].lerp_(change, (1 - MOMENTUM) * moving)
        flat.values.addcmul_(state["momentum"], moving).clamp_(self._floor, self._limit)
        state["steps"] += accept
        return factor

    def never_had_gradient(self) -> list[str]:
        """Apart from those that are frozen on purpose."""
        tensors = zip(self._flat.names, self._flat.parameters, self.state["has_had_gradient"].tolist(), strict=True)
        return [name for name, parameter, has in tensors if parameter.requires_grad and not has]

    def _clipping_factor(self, gradient: Tensor, accept: Tensor) -> Tensor:
        state, period = self.state, self._settings.clipping_period
        squares = self._flat.square_sums(gradient)
        state["has_had_gradient"] |= (squares > 0) & accept
        norm = (torch.where(self._is_scalar, SCALAR_RATE, state["rms"]).square_() * squares).sum().sqrt_()
        steps, phase, counts = state["steps"], state["steps"] % period, accept & (state["steps"] > 0)
        torch.where((self._slots == phase) & counts, norm, state["norms"], out=state["norms"])
        middle = steps.clamp(max=period) // 4 * 2
        median = state["norms"].sort().values.gather(0, middle[None])[0]
        margin = ((self._early_steps == steps).any() * 2 + (phase == 0)) * counts
        threshold = margin * self._settings.clipping_scale * median
        # A median of 0, from steps without any gradient, would clip everything that follows to nothing.
        torch.where(threshold > 0, threshold, state["threshold"], out=state["threshold"])
        return (state["threshold"] / (norm + 1e-20)).clamp_(max=1)

    def _resize(self, size_gradient: Tensor, lr: Tensor, accept: Tensor) -> Tensor:
        """The share by which each tensor is to grow, which is 0 except at the end of a period."""
        state, decay = self.state, SQUARE_DECAY**RESIZE_PERIOD
        due = (state["steps"] % RESIZE_PERIOD == RESIZE_PERIOD - 1) & accept
        total = state["size_gradient_sum"].add_(size_gradient)
        squares = state["size_gradient_squares"].addcmul_(size_gradient, size_gradient)
        rms = torch.where(due, self._measure_rms(), state["rms"], out=state["rms"])
        spread = state["size_squares"].lerp_(squares / RESIZE_PERIOD, (1 - decay) * due).sqrt().add_(EPSILON)
        resize = (total / spread * (-SCALAR_RATE * lr)).clamp_(-MAX_RESIZE, MAX_RESIZE).minimum(MAX_RMS / rms - 1)
        total.masked_fill_(due, 0)
        squares.masked_fill_(due, 0)
        # A frozen tensor stays as it is, even if it is larger than a trained one may be.
        return torch.where(due & state["has_had_gradient"] & ~self._is_scalar & (rms >= MIN_RMS), resize, 0)

    def _measure_rms(self) -> Tensor:
        return (self._flat.square_sums(self._flat.values) / self._flat.sizes).sqrt_()
