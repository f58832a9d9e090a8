"""Only the nodes inside the boundary are visited, a cache-sized chunk of them at a time."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from descant.kernels.arcs import AS_GIVEN, HAT, empty_arcs
from descant.kernels.cpu_tools import Array, arrays, band_starts, exp, flush, kernel, log_add, log_sum_exp

CHUNK_ELEMENTS = 2**19
NO_SYMBOL = -1


@kernel
def _list_nodes(symbols: Array, boundary: Array, starts: Array, rows: int) -> Array:
    nodes, count = np.empty((starts.size * rows, 5), np.int64), 0
    for b in range(len(boundary)):
        first_s, first_t, last_s, last_t = boundary[b]
        for t in range(first_t, last_t):
            for s in range(max(starts[b, t], first_s), min(starts[b, t] + rows, last_s + 1)):
                node = nodes[count]
                node[0], node[1], node[2], node[3] = b, t, s - starts[b, t], s
                node[4] = symbols[b, s] if s < last_s else NO_SYMBOL
                count += 1
    return nodes[:count]


def list_nodes(symbols: Tensor, ranges: Tensor | None, boundary: Tensor, band: Tensor) -> Array:
    """A table of (b, t, r, s, symbol) for the nodes inside the boundary, of a band shaped like `band` (B, R, T)."""
    batch, rows, frames = band.shape
    return _list_nodes(*arrays(symbols, boundary), band_starts(ranges, batch, frames), rows)


def split(nodes: Array, size: int) -> Iterator[Array]:
    return (nodes[first : first + size] for first in range(0, len(nodes), size))


def blank_arcs(batch: int, rows: int, frames: int, *inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The outputs as they are outside the boundary."""
    px, py, norm = empty_arcs(batch, rows, frames, *inputs)
    return px.fill_(-math.inf), py.fill_(-math.inf), norm.zero_()


@kernel
def read_arcs(nodes: Array, blank: int, mode: int, logits: Array, px: Array, py: Array, norm: Array) -> None:
    """Fill in the arcs of `nodes` from their `logits` (N, V), which are overwritten."""
    for i in range(len(nodes)):
        b, t, r, _, symbol = nodes[i]
        row = logits[i]
        token, stay = np.float64(row[symbol]), np.float64(row[blank])
        if mode == HAT:
            row[blank] = -math.inf
        shift = 0.0 if mode == AS_GIVEN else log_sum_exp(row)
        if mode == HAT:
            token, stay = token - shift - log_add(stay, 0.0)[0], -log_add(-stay, 0.0)[0]
        else:
            token, stay = token - shift, stay - shift
        px[b, r, t], py[b, r, t], norm[b, r, t] = -math.inf if symbol == NO_SYMBOL else token, stay, shift


@kernel
def to_gradients(
    nodes: Array, blank: int, mode: int, logits: Array, norm: Array, px_grad: Array, py_grad: Array
) -> None:
    """Replace the `logits` (N, V) of `nodes` by their gradients."""
    for i in range(len(nodes)):
        b, t, r, _, symbol = nodes[i]
        row, shift = logits[i], norm[b, r, t]
        token, stay = 0.0 if symbol == NO_SYMBOL else flush(px_grad[b, r, t]), flush(py_grad[b, r, t])
        if mode == HAT:
            stay -= (token + stay) * log_add(row[blank], 0.0)[1]
            row[blank] = -math.inf
        if mode == AS_GIVEN:
            row[:] = 0
        else:
            weight = row.dtype.type(-token if mode == HAT else -token - stay)
            for v in range(len(row)):
                row[v] = weight * exp(row[v] - shift)
        row[blank] += stay
        row[symbol] += token


def _positions(nodes: Array, logits: Tensor) -> Tensor:
    return torch.from_numpy(np.ravel_multi_index(tuple(nodes[:, :3].T), logits.shape[:3]))


def logit_arcs(
    logits: Tensor, symbols: Tensor, ranges: Tensor | None, boundary: Tensor, blank: int, mode: int
) -> tuple[Tensor, ...]:
    batch, frames, rows, classes = logits.shape
    px, *_ = outputs = blank_arcs(batch, rows, frames, logits)
    for nodes in split(list_nodes(symbols, ranges, boundary, px), CHUNK_ELEMENTS // classes + 1):
        chunk = logits.flatten(0, 2).index_select(0, _positions(nodes, logits)).to(px.dtype)
        read_arcs(nodes, blank, mode, *arrays(chunk, *outputs))
    return outputs


def logit_arcs_backward(
    logits: Tensor, symbols: Tensor, ranges: Tensor | None, boundary: Tensor, blank: int, mode: int, *saved: Tensor
) -> Tensor:
    norm, grad = saved[0], torch.zeros_like(logits)
    for nodes in split(list_nodes(symbols, ranges, boundary, norm), CHUNK_ELEMENTS // logits.shape[3] + 1):
        positions = _positions(nodes, logits)
        chunk = logits.flatten(0, 2).index_select(0, positions).to(norm.dtype)
        to_gradients(nodes, blank, mode, *arrays(chunk, *saved))
        grad.flatten(0, 2).index_copy_(0, positions, chunk.to(grad.dtype))
    return grad
