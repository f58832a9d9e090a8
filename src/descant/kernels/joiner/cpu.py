from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from descant.kernels.arcs.cpu import CHUNK_ELEMENTS, blank_arcs, node_chunks, read_arcs, to_gradients
from descant.kernels.cpu_tools import Array, arrays, exp, kernel
from descant.kernels.joiner import band_shape

# With fewer rows than this, a matrix product spends its time on packing the weights.
LEAST_CHUNK_NODES = 1024


@kernel
def _activate(nodes: Array, am: Array, lm: Array, hidden: Array) -> None:
    one, two = hidden.dtype.type(1), hidden.dtype.type(2)
    for i in range(len(nodes)):
        b, t, _, s, _ = nodes[i]
        frame, token, out = am[b, t], lm[b, s], hidden[i]
        for j in range(len(out)):
            out[j] = one - two / (exp(two * (frame[j] + token[j])) + one)


@kernel
def _add_input_gradients(nodes: Array, hidden: Array, hidden_grad: Array, am_grad: Array, lm_grad: Array) -> None:
    one = hidden.dtype.type(1)
    for i in range(len(nodes)):
        b, t, _, s, _ = nodes[i]
        frame, token, value, grad = am_grad[b, t], lm_grad[b, s], hidden[i], hidden_grad[i]
        for j in range(len(value)):
            term = grad[j] * (one - value[j] * value[j])
            frame[j] += term
            token[j] += term


def _chunks(inputs: list[Tensor], indices: list[Any], band: Tensor) -> Iterator[tuple[Array, Tensor, Tensor]]:
    """Each chunk's nodes, hidden layer (N, J) and logits (N, V), in buffers that the next chunk reuses."""
    (am, lm, weight, bias), (symbols, ranges, boundary) = inputs, indices
    size = min(max(CHUNK_ELEMENTS // sum(weight.shape), LEAST_CHUNK_NODES), band.numel() + 1)
    hidden_buffer, logit_buffer = am.new_empty(size, am.shape[2]), am.new_empty(size, len(weight))
    for nodes in node_chunks(symbols, ranges, boundary, band, size):
        hidden, logits = hidden_buffer[: len(nodes)], logit_buffer[: len(nodes)]
        _activate(nodes, *arrays(am, lm, hidden))
        yield nodes, hidden, torch.addmm(bias, hidden, weight.T, out=logits)


def joiner_arcs(am: Tensor, lm: Tensor, weight: Tensor, bias: Tensor, *settings: Any) -> tuple[Tensor, ...]:
    symbols, ranges, boundary, blank, mode, _ = settings
    px, *_ = outputs = blank_arcs(*band_shape(am, lm, ranges), am, lm, weight, bias)
    inputs = [tensor.to(px.dtype) for tensor in (am, lm, weight, bias)]
    for nodes, _, logits in _chunks(inputs, [symbols, ranges, boundary], px):
        read_arcs(nodes, blank, mode, *arrays(logits, *outputs))
    return outputs


def joiner_arcs_backward(am: Tensor, lm: Tensor, weight: Tensor, bias: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    *indices, blank, mode, _, norm, px_grad, py_grad = rest
    given = am, lm, weight, bias
    inputs = [tensor.to(norm.dtype) for tensor in given]
    am_grad, lm_grad, weight_grad, bias_grad = grads = [torch.zeros_like(tensor) for tensor in inputs]
    for nodes, hidden, logits in _chunks(inputs, indices, norm):
        to_gradients(nodes, blank, mode, *arrays(logits, norm, px_grad, py_grad))
        weight_grad.addmm_(logits.T, hidden)
        bias_grad += logits.sum(0)
        _add_input_gradients(nodes, *arrays(hidden, logits @ inputs[2], am_grad, lm_grad))
    return tuple(grad.to(tensor.dtype) for grad, tensor in zip(grads, given, strict=True))
