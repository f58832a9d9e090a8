"""The convolutions that turn features at 100 Hz into the encoder's input at 50 Hz."""

from typing import cast

from torch import Tensor, nn
from torch.nn import functional

from descant.errors import DescantError
from descant.kernels.products import linear
from descant.kernels.zipformer.swoosh_plain import RIGHT
from descant.messages import counted
from descant.models.encoders.zipformer.depthwise import DepthwiseConv, convolve_valid
from descant.models.encoders.zipformer.swoosh import feed_forward, swoosh
from descant.models.layers.blocks import DROPOUT_RATE, BiasNorm, add_update, with_initial_scale
from descant.models.layers.edits import Regularisers, Site, edit_gradient
from descant.models.layers.frames import Frames
from descant.models.layers.noise import Drop, scaled

MIN_FRAMES = 9
MIN_BINS = 7


def reduced_bins(feature_dim: int) -> int:
    """The frequency bins that the strided convolutions leave."""
    if feature_dim < MIN_BINS:
        raise DescantError(
            f"A Zipformer cannot read features with only {counted(feature_dim, 'bin')}.",
            f"Use {MIN_BINS} bins or more.",
        )
    return (feature_dim - 3) // 4


class StridedConv(nn.Conv2d):
    """A 3 × 3 convolution over (N, T, F, channels), unpadded in time; training scales its gradients."""

    def __init__(
        self, inputs: int, outputs: int, stride: tuple[int, int], bin_padding: int = 0, gradient_scale: float = 1.0
    ) -> None:
        super().__init__(inputs, outputs, 3, stride, padding=(0, bin_padding))
        self.gradient_scale = gradient_scale

    def convolve(self, x: Tensor, frames: Frames) -> tuple[Tensor, Frames]:
        weight, bias = self.weight, self.bias
        if frames.controls is not None and self.gradient_scale != 1 and bias is not None:
            weight, bias = (edit_gradient(p, lambda _, grad: self.gradient_scale * grad) for p in (weight, bias))
        y = functional.conv2d(x.permute(0, 3, 1, 2), weight, bias, self.stride, self.padding)
        return y.permute(0, 2, 3, 1).contiguous(), frames.convolved(3, self.stride[0])


class ConvNeXt(nn.Module):
    """A residual block over (N, T, F, channels): a depthwise 7 × 7 convolution and a feed-forward network."""

    def __init__(self, channels: int, edits: Regularisers) -> None:
        super().__init__()
        self.depthwise_conv = DepthwiseConv(channels, 7, 7)
        self.pointwise_conv1 = nn.Conv2d(channels, 3 * channels, 1)
        self.pointwise_conv2 = with_initial_scale(nn.Conv2d(3 * channels, channels, 1), 0.01)
        self.drop_branch = Drop(edits.table, ((0, 0.2), (20000, 0.015)))
        self.edit_hidden = Site(edits.balancer((0.3, 1), (0.75, 5)), own_gradient=True)
        self.edit_output = Site(edits.balancer((0.4, 0.6), (1, 6)), edits.whiten(5, 5), own_gradient=True)

    def forward(self, x: Tensor, frames: Frames) -> Tensor:
        convolved, x = convolve_valid(x, self.depthwise_conv.weight, self.depthwise_conv.bias, frames)
        return self.mix(x, convolved, frames)

    def mix(self, x: Tensor, convolved: Tensor, frames: Frames) -> Tensor:
        """The part that treats each frame alone."""
        first, second = _as_linear(self.pointwise_conv1), _as_linear(self.pointwise_conv2)
        y = feed_forward(convolved, first, self.edit_hidden, second, frames)
        kept = self.drop_branch.draw(frames.controls, len(x), 1, 1, 1)
        return self.edit_output(add_update(x, y, kept, frames.controls), frames)


def _as_linear(conv: nn.Conv2d) -> tuple[Tensor, Tensor]:
    return conv.weight.flatten(1), cast(Tensor, conv.bias)


class FrontEnd(nn.Module):
    def __init__(self, feature_dim: int, channels: tuple[int, int, int], dim: int, edits: Regularisers) -> None:
        super().__init__()
        first, second, third = channels
        self.steps = (
            StridedConv(1, first, (1, 1), bin_padding=1, gradient_scale=0.2),
            StridedConv(first, second, (2, 2)),
            StridedConv(second, third, (1, 2)),
        )
        self.conv = nn.ModuleDict(dict(zip("047", self.steps, strict=True)))  # numbered as in icefall's checkpoints
        self.edit_steps = nn.ModuleList(
            Site(edits.balancer((0.05, 0.95), (0.2, largest)), own_gradient=True) for largest in (1, 4, 4)
        )
        self.convnext = ConvNeXt(third, edits)
        self.out = nn.Linear(third * reduced_bins(feature_dim), dim)
        self.edit_output = Site(edits.whiten(4, 8, strength=0.02), own_gradient=True)
        self.out_norm = BiasNorm(dim, edits.table)
        self.dropout = Drop(edits.table, DROPOUT_RATE, rescale=True)

    @staticmethod
    def output_frames(frames: int) -> int:
        return (frames - 7) // 2

    def forward(self, features: Tensor, frames: Frames) -> tuple[Tensor, Frames]:
        """(N, T, F) to (N, (T − 7) // 2, D); padding must be finite, and no row shorter than MIN_FRAMES."""
        x, frames = self.reduce(features, frames)
        return self.project(self.convnext(x, frames), frames), frames

    def reduce(self, features: Tensor, frames: Frames) -> tuple[Tensor, Frames]:
        """The strided convolutions, to (N, (T − 7) // 2, bins, channels)."""
        x = features[..., None]
        for step, edit in zip(self.steps, self.edit_steps, strict=True):
            x, frames = step.convolve(x, frames)
            x = swoosh(edit(x, frames), RIGHT, frames.controls)
        return x, frames

    def project(self, x: Tensor, frames: Frames) -> Tensor:
        # The stored weight expects a frame as (channel, bin). Reordering it is cheaper than reordering the frames.
        weight = self.out.weight.unflatten(1, (x.shape[3], -1)).mT.flatten(1)
        x = self.edit_output(linear(x.flatten(2), weight, self.out.bias), frames)
        x = self.out_norm(x, frames.controls)
        return scaled(x, self.dropout.draw(frames.controls, len(x), 1, x.shape[2]))
