import torch
from torch import Tensor

from descant.kernels.optimiser import EPSILON, MOMENTUM, SQUARE_DECAY


def adam_measure(values: Tensor, gradient: Tensor, edges: Tensor, gain: Tensor) -> Tensor:
    gradient, blocks = gradient * gain, edges.diff()
    pairs = (gradient, gradient), (gradient, values), (values, values)
    # Checking the lengths would read them back to the host.
    return torch.stack([torch.segment_reduce((a * b).sum(1), "sum", lengths=blocks, unsafe=True) for a, b in pairs])


def adam_move(
    values: Tensor, squares: Tensor, momentum: Tensor, gradient: Tensor, owner: Tensor, *settings: Tensor
) -> None:
    step_size, growth, limit = (per_tensor[owner, None] for per_tensor in settings[:3])
    gain, correction, accept = settings[3:]
    gradient = torch.where(gain == 0, 0, gradient * gain)
    torch.where(accept, squares.lerp(gradient.square(), 1 - SQUARE_DECAY), squares, out=squares)
    change = gradient / ((squares / correction).sqrt() + EPSILON) * step_size + values * growth
    torch.where(accept, momentum.lerp(change, 1 - MOMENTUM), momentum, out=momentum)
    torch.where(accept, (values + momentum).clamp(-limit, limit), values, out=values)
