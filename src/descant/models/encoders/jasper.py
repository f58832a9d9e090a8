"""Jasper (Li et al., 2019) with dense residuals. Shapes: N rows, T frames, F features, C channels."""

from typing import Annotated, Self

from pydantic import Field, model_validator
from torch import Tensor, nn

from descant.features.padding import Lengths, valid_positions
from descant.models.encoders.base import EncoderContext
from descant.models.encoders.behind_front import BehindConvFront
from descant.models.layers.batch_norm import MaskedBatchNorm
from descant.models.layers.sizes import Count, OddCount, Width
from descant.settings import Settings

STRIDE = 2
NORM_EPSILON = 1e-3

Dropout = Annotated[float, Field(ge=0, lt=1)]


class JasperSettings(Settings):
    """The defaults are the published size 10x5."""

    dims: tuple[Width, ...] = Field((256, 384, 512, 640, 768), min_length=1)
    """Channels of each kind of block. The strided convolution before the blocks uses the first number."""
    kernels: tuple[OddCount, ...] = (11, 13, 17, 21, 25)
    """Kernel size in each kind of block, in frames. It must be odd."""
    dropouts: tuple[Dropout, ...] = (0.2, 0.2, 0.2, 0.3, 0.3)
    """Dropout after each convolution, for each kind of block."""
    repeats: Count = 2
    """Number of blocks of each kind."""
    units: Count = 5
    """Convolutions in a block, each with its BatchNorm, ReLU and dropout."""
    last_dims: tuple[Width, Width] = (896, 1024)
    """Channels of the dilated convolution and of the pointwise convolution that follow the blocks."""
    last_kernel: OddCount = 29
    """Kernel size of the dilated convolution, whose dilation is 2. It must be odd."""
    last_dropout: Dropout = 0.4
    """Dropout after the dilated and the pointwise convolution."""

    @model_validator(mode="after")
    def _describes_every_kind(self) -> Self:
        if not len(self.dims) == len(self.kernels) == len(self.dropouts):
            raise ValueError(
                "dims, kernels and dropouts each need one value for every kind of block, "
                f"and have {len(self.dims)}, {len(self.kernels)} and {len(self.dropouts)}"
            )
        return self


class NormalisedConv(nn.Module):
    def __init__(self, inputs: int, dim: int, kernel: int = 1, stride: int = 1, dilation: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv1d(inputs, dim, kernel, stride, dilation * (kernel // 2), dilation, bias=False)
        self.norm = MaskedBatchNorm(dim, eps=NORM_EPSILON)

    def forward(self, x: Tensor, valid: Tensor) -> Tensor:
        """(N, C, T), with zeros for padding. `valid` (N, 1, T') marks the frames of the output."""
        return self.norm(self.conv(x), valid)


class Unit(nn.Module):
    def __init__(self, inputs: int, dim: int, kernel: int, dropout: float, stride: int = 1, dilation: int = 1) -> None:
        super().__init__()
        self.main = NormalisedConv(inputs, dim, kernel, stride, dilation)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, valid: Tensor, *residuals: Tensor) -> Tensor:
        """The padding of the output is zero, as the next convolution needs it."""
        return self.dropout(sum(residuals, self.main(x, valid)).relu() * valid)


class Block(nn.Module):
    def __init__(self, earlier_dims: list[int], dim: int, kernel: int, dropout: float, units: int) -> None:
        super().__init__()
        input_dims = [earlier_dims[-1]] + [dim] * (units - 1)
        self.units = nn.ModuleList(Unit(each, dim, kernel, dropout) for each in input_dims)
        self.residuals = nn.ModuleList(NormalisedConv(each, dim) for each in earlier_dims)

    def forward(self, inputs: list[Tensor], valid: Tensor) -> Tensor:
        """`inputs` are those of every earlier block, and then its own."""
        x, (*inner, last) = inputs[-1], self.units
        for unit in inner:
            x = unit(x, valid)
        return last(x, valid, *(branch(each, valid) for branch, each in zip(self.residuals, inputs, strict=True)))


class JasperEncoder(nn.Module):
    def __init__(self, settings: JasperSettings, input_dim: int) -> None:
        super().__init__()
        kinds = list(zip(settings.dims, settings.kernels, settings.dropouts, strict=True))
        self.first = Unit(input_dim, *kinds[0], stride=STRIDE)
        self.blocks, dims = nn.ModuleList(), [settings.dims[0]]
        for dim, kernel, dropout in kinds:
            for _ in range(settings.repeats):
                self.blocks.append(Block(dims, dim, kernel, dropout, settings.units))
                dims.append(dim)
        self.dilated = Unit(dims[-1], settings.last_dims[0], settings.last_kernel, settings.last_dropout, dilation=2)
        self.pointwise = Unit(*settings.last_dims, 1, settings.last_dropout)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """(N, T, F), with zeros for padding, to (N, T', C)."""
        valid = valid_positions(lengths, x.shape[1])[:, None, ::STRIDE]
        outputs = [self.first(x.transpose(1, 2), valid)]
        for block in self.blocks:
            outputs.append(block(outputs, valid))
        return self.pointwise(self.dilated(outputs[-1], valid), valid).transpose(1, 2)


class Jasper(BehindConvFront):
    def __init__(self, settings: JasperSettings, context: EncoderContext) -> None:
        super().__init__("identity", (), context)
        self.body, self.output_dim = JasperEncoder(settings, self.front.output_dim), settings.last_dims[-1]
        self.stride = STRIDE

    def output_frames(self, feature_frames: Lengths) -> Lengths:
        return (super().output_frames(feature_frames) + STRIDE - 1) // STRIDE
