"""The sizes of the older Zipformer."""

import math
from typing import NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from descant.messages import counted
from descant.models.layers.sizes import Count, Width
from descant.search.chunks import NO_LIMIT, ChunkFrames
from descant.settings import Settings

POSITION_DIM = 4
"""Width of a head's position queries."""
CAUSAL_FIELDS = ("chunk_frames", "left_chunks")
_PER_STACK = (
    "downsampling",
    "layers",
    "dims",
    "unmasked_dims",
    "attention_dims",
    "feedforward_dims",
    "heads",
    "kernels",
)


class StackShape(NamedTuple):
    """One entry of each of the settings' lists."""

    downsampling: int
    layers: int
    dim: int
    unmasked_dim: int
    attention_dim: int
    feedforward_dim: int
    heads: int
    kernel: int


class Zipformer1Settings(Settings):
    """Lists have one entry per stack; the defaults are the published size."""

    downsampling: tuple[Count, ...] = Field((1, 2, 4, 8, 2), min_length=1, max_length=64)
    """Downsampling factor of each stack. A stack's frame rate is 50 Hz divided by its factor."""
    layers: tuple[Count, ...] = (2, 4, 3, 2, 4)
    """Layers in each stack."""
    dims: tuple[Width, ...] = (384,) * 5
    """Channels of each stack. A stack is never narrower than the stack before, and is wider only if it is
    downsampled."""
    unmasked_dims: tuple[Width, ...] = (256,) * 5
    """Channels of each stack that training never masks."""
    attention_dims: tuple[Width, ...] = (192,) * 5
    """Width of the queries and keys of all heads together. The values have half of this width."""
    feedforward_dims: tuple[Width, ...] = (1024, 1024, 2048, 2048, 1024)
    """Hidden width of a layer's three feed-forward modules."""
    heads: tuple[Count, ...] = (8,) * 5
    """Attention heads."""
    kernels: tuple[Count, ...] = (31,) * 5
    """Kernel size of the depthwise convolutions, in frames. It must be odd."""
    front_channels: tuple[Width, Width, Width] = (8, 32, 128)
    """Channels of the front end's three convolutions."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """Dropout after the front end, in the feed-forward modules and on the positional encoding."""
    balancers: bool = True
    """Use Balancers, which modify gradients to keep each channel's magnitude and fraction of positive values within
    limits."""
    whiten: bool = True
    """Use Whiten modules, which modify gradients so that keys, values and layer outputs are not dominated by a few
    directions."""
    chunk_frames: tuple[ChunkFrames, ...] = Field(
        (8, 16, 24, 32, 40, 48, NO_LIMIT, NO_LIMIT), min_length=1, max_length=1024
    )
    """With `model.causal`, each micro-batch trains with one of these chunk sizes, in frames of 20 ms; -1 for full
    context."""
    left_chunks: int = Field(4, ge=NO_LIMIT, le=256)
    """How many earlier chunks attention sees; -1 for all. Decoding uses this number too, unless `search.left_frames` is
    set."""

    @field_validator("left_chunks")
    @classmethod
    def _is_not_zero(cls, chunks: int) -> int:
        if chunks == 0:
            raise ValueError(f"give a positive number of chunks, or {NO_LIMIT} for no limit")
        return chunks

    @model_validator(mode="after")
    def _check_stacks(self) -> Self:
        count = len(self.downsampling)
        for name in _PER_STACK:
            if (entries := len(getattr(self, name))) != count:
                raise ValueError(
                    f"{name} has {counted(entries, 'entry', 'entries')}, but downsampling has {count}: give one per "
                    "stack"
                )
        for index, (stack, before) in enumerate(zip(self.stacks, self.input_dims, strict=True)):
            rules = {
                "kernels must be odd": stack.kernel % 2 == 1,
                "dims must be even": stack.dim % 2 == 0,
                "dims must not fall": stack.dim >= before,
                "dims can grow only where downsampling is above 1": stack.dim == before or stack.downsampling > 1,
                "unmasked_dims must not exceed dims": stack.unmasked_dim <= stack.dim,
                "attention_dims must be multiples of twice the heads": stack.attention_dim % (2 * stack.heads) == 0,
            }
            if broken := [rule for rule, holds in rules.items() if not holds]:
                raise ValueError(f"{broken[0]}; see entry {index + 1} of {count}")
        return self

    @property
    def stacks(self) -> list[StackShape]:
        return [StackShape(*sizes) for sizes in zip(*(getattr(self, name) for name in _PER_STACK), strict=True)]

    @property
    def input_dims(self) -> tuple[int, ...]:
        """The channels that each stack is given."""
        return self.dims[0], *self.dims[:-1]

    @property
    def chunk_multiple(self) -> int:
        return math.lcm(2, *self.downsampling)
