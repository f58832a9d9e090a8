import numpy as np
from torch import Tensor

from descant.kernels.cpu_tools import Array, arrays, kernel
from descant.kernels.optimiser import EPSILON, MOMENTUM, SQUARE_DECAY


@kernel
def _measure(values: Array, gradient: Array, edges: Array, gain: Array, sums: Array) -> None:
    for tensor in range(len(edges) - 1):
        totals = np.zeros(3)
        for block in range(edges[tensor], edges[tensor + 1]):
            gg = gp = pp = np.float32(0)
            for i in range(values.shape[1]):
                g, p = gradient[block, i] * gain[()], values[block, i]
                gg, gp, pp = gg + g * g, gp + g * p, pp + p * p
            totals[0], totals[1], totals[2] = totals[0] + gg, totals[1] + gp, totals[2] + pp
        for kind in range(3):
            sums[kind, tensor] = totals[kind]


@kernel
def _move(
    values: Array, squares: Array, momentum: Array, gradient: Array, owner: Array,
    step_sizes: Array, growth: Array, limits: Array, gain: Array, correction: Array,
) -> None:  # fmt: skip
    f = np.float32
    scale, divisor = gain[()], correction[()]
    for block in range(len(values)):
        step_size, share, limit = step_sizes[owner[block]], growth[owner[block]], limits[owner[block]]
        for i in range(values.shape[1]):
            g, p = gradient[block, i] * scale if scale else f(0), values[block, i]
            square = squares[block, i] + f(1 - SQUARE_DECAY) * (g * g - squares[block, i])
            change = g / (np.sqrt(square / divisor) + f(EPSILON)) * step_size + p * share
            velocity = momentum[block, i] + f(1 - MOMENTUM) * (change - momentum[block, i])
            squares[block, i], momentum[block, i] = square, velocity
            values[block, i] = min(max(p + velocity, -limit), limit)


def adam_measure(values: Tensor, gradient: Tensor, edges: Tensor, gain: Tensor) -> Tensor:
    sums = values.new_empty(3, len(edges) - 1)
    _measure(*arrays(values, gradient, edges, gain, sums))
    return sums


def adam_move(*tensors: Tensor) -> None:
    *operands, accept = arrays(*tensors)
    if accept:
        _move(*operands)
