"""The sizes of a Zipformer."""

import math
from dataclasses import dataclass
from typing import Self

from pydantic import Field, model_validator

from descant.messages import counted
from descant.models.layers.sizes import Count, Width
from descant.search.chunks import NO_LIMIT, ChunkFrames
from descant.settings import Settings, unused_unless


@dataclass(frozen=True)
class StackShape:
    """What the settings say about one stack."""

    downsampling: int
    layers: int
    dim: int
    unmasked_dim: int
    feedforward_dim: int
    heads: int
    kernel: int
    query_head_dim: int
    value_head_dim: int
    pos_head_dim: int
    pos_dim: int
    causal: bool = False


_SETTING_OF_SHAPE = {
    "downsampling": "downsampling",
    "layers": "layers",
    "dim": "dims",
    "unmasked_dim": "unmasked_dims",
    "feedforward_dim": "feedforward_dims",
    "heads": "heads",
    "kernel": "kernels",
    "query_head_dim": "query_head_dim",
    "value_head_dim": "value_head_dim",
    "pos_head_dim": "pos_head_dim",
    "pos_dim": "pos_dim",
    "causal": "causal",
}


class ZipformerSettings(Settings):
    """The encoder. Lists have one entry per stack; the defaults are the published medium size."""

    downsampling: tuple[Count, ...] = Field((1, 2, 4, 8, 4, 2), min_length=1, max_length=64)
    """Downsampling factor of each stack. A stack's frame rate is 50 Hz divided by its factor."""
    layers: tuple[Count, ...] = (2, 2, 3, 4, 3, 2)
    """Layers in each stack."""
    dims: tuple[Width, ...] = (192, 256, 384, 512, 384, 256)
    """Channels of each stack. The encoder's output is as wide as the widest stack."""
    unmasked_dims: tuple[Width, ...] = (192, 192, 256, 256, 256, 192)
    """Channels of each stack that training never masks."""
    feedforward_dims: tuple[Width, ...] = (512, 768, 1024, 1536, 1024, 768)
    """Hidden width of a layer's middle feed-forward module. The other two modules have 3/4 and 5/4 of this width."""
    heads: tuple[Count, ...] = (4, 4, 4, 8, 4, 4)
    """Attention heads."""
    kernels: tuple[Count, ...] = (31, 31, 15, 15, 15, 31)
    """Kernel size of the depthwise convolutions, in frames. It must be odd."""
    query_head_dim: Count | tuple[Count, ...] = 32
    """Width of a head's queries and keys; one number serves all stacks."""
    value_head_dim: Count | tuple[Count, ...] = 12
    """Width of a head's values; one number serves all stacks."""
    pos_head_dim: Count | tuple[Count, ...] = 4
    """Width of a head's position queries; one number serves all stacks."""
    pos_dim: Width = Field(48, multiple_of=2)
    """Width of the relative positional encoding."""
    front_channels: tuple[Width, Width, Width] = (8, 32, 128)
    """Channels of the front end's three convolutions. The ConvNeXt block's hidden width is three times the last
    number."""
    balancers: bool = True
    """Use Balancers, which modify gradients to keep each channel's mean and magnitude within limits."""
    whiten: bool = True
    """Use Whiten modules, which modify gradients so that a module's output is not dominated by a few directions."""
    causal: bool = False
    """Let each frame see only its own chunk and earlier ones, so that the model can stream."""
    chunk_frames: tuple[ChunkFrames, ...] = Field((16, 32, 64, NO_LIMIT), min_length=1, max_length=64)
    """A causal model trains each micro-batch with one of these chunk sizes, in frames of 20 ms; -1 for full context."""
    left_frames: tuple[ChunkFrames, ...] = Field((64, 128, 256, NO_LIMIT), min_length=1, max_length=64)
    """A causal model trains each micro-batch with one of these left contexts, in frames of 20 ms; -1 for no limit."""
    tail_frames: int = Field(0, ge=0, le=500)
    """For a causal model, append up to this many 20 ms frames of digital silence to half of the training utterances."""

    @model_validator(mode="after")
    def _check_stacks(self) -> Self:
        count = len(self.downsampling)
        for name in _SETTING_OF_SHAPE.values():
            value = getattr(self, name)
            if isinstance(value, tuple) and len(value) != count:
                raise ValueError(
                    f"{name} has {counted(len(value), 'entry', 'entries')}, but downsampling has {count}: give one "
                    "per stack"
                )
        if any(kernel % 2 == 0 for kernel in self.kernels):
            raise ValueError(f"kernels must be odd, but are {list(self.kernels)}")
        if any(stack.unmasked_dim > stack.dim for stack in self.stacks):
            raise ValueError(f"unmasked_dims {list(self.unmasked_dims)} must not exceed dims {list(self.dims)}")
        if self.causal and any(frames != NO_LIMIT and frames % self.chunk_multiple for frames in self.chunk_frames):
            raise ValueError(
                f"chunk_frames {list(self.chunk_frames)} must be multiples of {self.chunk_multiple}, "
                "to divide into the frame rates of all stacks and of the output"
            )
        return self

    @property
    def output_dim(self) -> int:
        """The Zipformer's, whichever encoder a model has."""
        return max(self.dims)

    def fields_not_in_use(self) -> dict[str, str]:
        return unused_unless(
            self.causal, ["chunk_frames", "left_frames", "tail_frames"], "it applies with model.causal=true"
        )

    @property
    def stacks(self) -> list[StackShape]:
        values = {field: getattr(self, name) for field, name in _SETTING_OF_SHAPE.items()}
        return [
            StackShape(**{field: value[s] if isinstance(value, tuple) else value for field, value in values.items()})
            for s in range(len(self.downsampling))
        ]

    @property
    def chunk_multiple(self) -> int:
        return math.lcm(2, *self.downsampling)
