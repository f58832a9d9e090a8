"""Depthwise convolution with the channels last."""

from torch import Tensor
from torch.nn import functional


def depthwise_conv(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Convolve x (N, A, B, D) with weight (D, 1, a, b), a and b odd, padding with zeros to keep the shape."""
    padding = (weight.shape[2] // 2, weight.shape[3] // 2)
    return functional.conv2d(x.permute(0, 3, 1, 2), weight, bias, padding=padding, groups=len(weight)).permute(
        0, 2, 3, 1
    )
