"""Telling a padded row's content from its padding."""

import torch
from torch import Tensor


def valid_positions(lengths: Tensor, width: int) -> Tensor:
    """(N, width), true at the first `lengths` (N,) positions of each row."""
    return torch.arange(width, device=lengths.device) < lengths[:, None]
