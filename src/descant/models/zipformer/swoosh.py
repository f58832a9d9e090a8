"""The Swoosh activations: softplus(x − shift) − 0.08x − offset."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from descant.controls import Controls
from descant.kernels import encoder as fused
from descant.kernels.backend import backend_for
from descant.models.zipformer.edits import widened
from descant.models.zipformer.noise import scaled
from descant.models.zipformer.speed import Kernel, fuses

Curve = tuple[float, float]
"""The shift and the offset."""
LEFT, RIGHT = (4.0, 0.035), (1.0, 0.313261687)

# Below this, softplus and its slope are under 2e-7, and the sigmoid is on its way to underflow.
FLAT_BELOW = -16.0


class _Swoosh(torch.autograd.Function):
    """Computes in float32, and keeps only the derivative, in the input's precision."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, shift: float, offset: float) -> Tensor:
        sigmoid = (widened(x) - shift).clamp_(min=FLAT_BELOW).sigmoid_()
        # softplus(z) = z − ln sigmoid(z), so value and derivative share one exponential and two buffers.
        y = sigmoid.log()
        torch.sub(x, y, out=y).clamp_(min=shift).sub_(x, alpha=0.08).sub_(shift + offset)
        if ctx.needs_input_grad[0]:
            ctx.save_for_backward(sigmoid.sub_(0.08).to(x.dtype))
        return y.to(x.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return grad * ctx.saved_tensors[0], None, None


def _kernels(x: Tensor) -> ModuleType:
    return fused.swoosh_cpu if backend_for(x.device) == "numba" else fused.swoosh


def swoosh(x: Tensor, curve: Curve, controls: Controls | None = None) -> Tensor:
    if torch.jit.is_tracing():  # for export, which knows neither custom functions nor their buffers
        return functional.softplus(x - curve[0]) - 0.08 * x - curve[1]
    return _kernels(x).swoosh(x, curve) if fuses(controls, Kernel.SWOOSH) else _Swoosh.apply(x, *curve)


def swoosh_linear(
    x: Tensor, weight: Tensor, bias: Tensor, curve: Curve, controls: Controls | None, factors: Tensor | None = None
) -> Tensor:
    """Swoosh of x (N, T, ..., D), times the dropout's `factors` (N, 1, ..., D), through an affine layer."""
    if fuses(controls, Kernel.SWOOSH):
        return _kernels(x).swoosh_linear(x, weight, bias, curve, factors)
    return functional.linear(scaled(swoosh(x, curve), factors), weight, bias)


class SwooshLinear(nn.Linear):
    """An affine layer that applies its activation itself, so that the fused version need not keep the result."""

    def __init__(self, inputs: int, outputs: int, curve: Curve) -> None:
        super().__init__(inputs, outputs)
        self.curve = curve

    def forward(self, x: Tensor, controls: Controls | None = None, factors: Tensor | None = None) -> Tensor:
        return swoosh_linear(x, self.weight, self.bias, self.curve, controls, factors)
