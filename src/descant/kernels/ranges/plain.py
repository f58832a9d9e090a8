import math

import torch
from torch import Tensor


def _least_from_here_on(values: Tensor) -> Tensor:
    return values.flip(1).cummin(1).values.flip(1)


def prune_ranges(px_grad: Tensor, py_grad: Tensor, boundary: Tensor, width: int, max_rise: int) -> Tensor:
    _, rows, frames = py_grad.shape
    t = torch.arange(frames, device=py_grad.device)
    kept = py_grad.unfold(1, width, 1).sum(3)
    entering = torch.nn.functional.pad(px_grad[:, : rows - width, :frames], (0, 0, 1, 0))
    starts = (kept - entering).nan_to_num(-math.inf).argmax(1)
    final = (boundary[:, 2:3] - width + 1).clamp(0, rows - width)
    starts = _least_from_here_on(starts.where(t < boundary[:, 3:] - 1, final))
    starts = max_rise * t - _least_from_here_on(max_rise * t - starts).clamp(min=0)
    return starts[:, :, None] + torch.arange(width, device=starts.device)
