"""The Swoosh activations: softplus(x − shift) − 0.08x − offset."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from descant.models.zipformer.edits import widened


class _Swoosh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, shift: float, offset: float) -> Tensor:
        shifted = widened(x) - shift
        y = functional.softplus(shifted).sub_(x, alpha=0.08).sub_(offset)
        ctx.save_for_backward(shifted.sigmoid_().sub_(0.08).to(x.dtype))
        return y.to(x.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return grad * ctx.saved_tensors[0], None, None


def swoosh_left(x: Tensor) -> Tensor:
    return _Swoosh.apply(x, 4.0, 0.035)


def swoosh_right(x: Tensor) -> Tensor:
    return _Swoosh.apply(x, 1.0, 0.313261687)
