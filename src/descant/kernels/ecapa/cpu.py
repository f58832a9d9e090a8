"""In float32 only. The innermost loops run over the channels, which lie side by side."""

import numpy as np
from torch import Tensor

from descant.kernels.cpu_tools import Array, exp, kernel

ZERO = np.float32(0)


@kernel
def _relu(value: np.float32) -> np.float32:
    return ZERO if value < ZERO else value


@kernel
def reflect(lengths: Array, x: Array, pad: int, padded: Array) -> None:
    for n, length in enumerate(lengths):
        for t in range(length + 2 * pad):
            source = length - 1 - abs(length - 1 - abs(t - pad))
            for c in range(x.shape[2]):
                padded[n, t, c] = x[n, source, c]
        padded[n, length + 2 * pad :] = 0


@kernel
def fold(lengths: Array, grad: Array, pad: int, grad_x: Array) -> None:
    for n, length in enumerate(lengths):
        grad_x[n] = 0
        for t in range(length + 2 * pad):
            source = length - 1 - abs(length - 1 - abs(t - pad))
            for c in range(grad.shape[2]):
                grad_x[n, source, c] += grad[n, t, c]


@kernel
def measure(lengths: Array, x: Array, mean: Array, variance: Array) -> None:
    for n, length in enumerate(lengths):
        mean[n], variance[n] = 0, 0
        for t in range(length):
            for c in range(x.shape[2]):
                mean[n, c] += _relu(x[n, t, c])
        mean[n] /= length
        for t in range(length):
            for c in range(x.shape[2]):
                variance[n, c] += (_relu(x[n, t, c]) - mean[n, c]) ** 2
        variance[n] /= length


@kernel
def measure_backward(
    lengths: Array, x: Array, mean: Array, grad: Array, grad_mean: Array, grad_variance: Array, grad_x: Array
) -> None:
    for n, length in enumerate(lengths):
        constant, slope = grad_mean[n] / np.float32(length), grad_variance[n] * np.float32(2 / length)
        for t in range(length):
            for c in range(x.shape[2]):
                own = constant[c] + slope[c] * (x[n, t, c] - mean[n, c])
                grad_x[n, t, c] = grad[n, t, c] + (own if x[n, t, c] > ZERO else ZERO)
        grad_x[n, length:] = 0


@kernel
def rescale(lengths: Array, x: Array, scale: Array, shift: Array, residual: Array | None, y: Array) -> None:
    for n, length in enumerate(lengths):
        for t in range(length):
            for c in range(x.shape[2]):
                value = _relu(x[n, t, c]) * scale[n, c] + shift[n, c]
                if residual is not None:
                    value += residual[n, t, c]
                y[n, t, c] = value
        y[n, length:] = 0


@kernel
def rescale_backward(
    lengths: Array, x: Array, scale: Array, grad: Array, grad_x: Array, grad_scale: Array, grad_shift: Array
) -> None:
    for n, length in enumerate(lengths):
        grad_scale[n], grad_shift[n] = 0, 0
        for t in range(length):
            for c in range(x.shape[2]):
                passed = grad[n, t, c] * scale[n, c]
                grad_x[n, t, c] = passed if x[n, t, c] > ZERO else ZERO
            for c in range(x.shape[2]):
                grad_scale[n, c] += grad[n, t, c] * _relu(x[n, t, c])
                grad_shift[n, c] += grad[n, t, c]
        grad_x[n, length:] = 0


@kernel
def pool(lengths: Array, x: Array, energies: Array, mean: Array, variance: Array, log_total: Array) -> None:
    weights = np.empty_like(x[0])
    for n, length in enumerate(lengths):
        peak, total = energies[n, 0].copy(), np.zeros_like(mean[n])
        mean[n], variance[n] = 0, 0
        for t in range(length):
            for c in range(x.shape[2]):
                peak[c] = energies[n, t, c] if energies[n, t, c] > peak[c] else peak[c]
        for t in range(length):
            for c in range(x.shape[2]):
                weights[t, c] = exp(energies[n, t, c] - peak[c])
            for c in range(x.shape[2]):
                total[c] += weights[t, c]
                mean[n, c] += weights[t, c] * x[n, t, c]
        mean[n] /= total
        for t in range(length):
            for c in range(x.shape[2]):
                variance[n, c] += weights[t, c] * (x[n, t, c] - mean[n, c]) ** 2
        variance[n] /= total
        log_total[n] = peak + np.log(total)


@kernel
def pool_backward(
    lengths: Array, x: Array, energies: Array, mean: Array, variance: Array, log_total: Array,
    grad_mean: Array, grad_variance: Array, grad_x: Array, grad_energies: Array,
) -> None:  # fmt: skip
    weights = np.empty_like(mean[0])
    for n, length in enumerate(lengths):
        for t in range(length):
            for c in range(x.shape[2]):
                # Weights below e⁻⁴⁰ count as 0, or their products would be subnormal and slow the matrix products.
                exponent = energies[n, t, c] - log_total[n, c]
                weights[c] = ZERO if exponent < np.float32(-40) else exp(exponent)
            for c in range(x.shape[2]):
                centred = x[n, t, c] - mean[n, c]
                grad_x[n, t, c] = weights[c] * (grad_mean[n, c] + (centred + centred) * grad_variance[n, c])
            for c in range(x.shape[2]):
                centred = x[n, t, c] - mean[n, c]
                spread = centred * centred - variance[n, c]
                grad_energies[n, t, c] = weights[c] * (grad_mean[n, c] * centred + grad_variance[n, c] * spread)
        grad_x[n, length:], grad_energies[n, length:] = 0, 0


def run(name: str, *arguments: Tensor | int | None) -> None:
    globals()[name](*(value.detach().numpy() if isinstance(value, Tensor) else value for value in arguments))
