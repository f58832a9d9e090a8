"""What every module must know about a batch, besides its activations."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from descant.controls import Controls


@dataclass(frozen=True)
class Frames:
    """Which frames of a padded batch hold speech, at one frame rate, and the controls if this is training."""

    lengths: Tensor
    """(N,), at least 1, so that attention always finds a key."""
    padded_length: int
    real_rows: Tensor
    """(N,), false for filler rows and for those too short to give any output."""
    controls: Controls | None

    @cached_property
    def valid(self) -> Tensor:
        """(N, T), false on padding."""
        return torch.arange(self.padded_length, device=self.lengths.device) < self.lengths[:, None]

    @cached_property
    def counted(self) -> Tensor:
        """(N, T), true on the frames that gradient edits measure and change."""
        return self.valid & self.real_rows[:, None]

    def convolved(self, kernel: int, stride: int) -> "Frames":
        """The frames after a convolution without padding."""
        lost = kernel - stride
        lengths, padded_length = (self.lengths - lost) // stride, (self.padded_length - lost) // stride
        return Frames(lengths, padded_length, self.real_rows, self.controls)

    def downsampled(self, factor: int) -> "Frames":
        """The frames after pooling runs of `factor`, of which the last may be incomplete."""
        return self.convolved(kernel=1, stride=factor)
