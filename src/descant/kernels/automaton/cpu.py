"""The lookups on a CPU, which go only as far down each chain as they must."""

import numpy as np

from descant.kernels.cpu_tools import Array, kernel


@kernel
def follow(
    keys: Array,
    weights: Array,
    targets: Array,
    first_arcs: Array,
    links: Array,
    backoffs: Array,
    states: Array,
    labels: Array,
    out_weights: Array,
    out_states: Array,
) -> None:
    size = np.int64(first_arcs[1])
    for row in range(len(states)):
        state, total = states[row], 0.0
        while labels[row] >= 0:
            key, arc, end = state * size + labels[row], np.int64(first_arcs[state]), np.int64(first_arcs[state + 1])
            high = end
            while arc < high:
                middle = (arc + high) // 2
                if keys[middle] < key:
                    arc = middle + 1
                else:
                    high = middle
            if arc < end and keys[arc] == key:
                state, total = np.int64(targets[arc]), total + weights[arc]
                break
            if state == 0:
                raise IndexError("The automaton has no such label.")
            state, total = np.int64(links[state]), total + backoffs[state]
        out_weights[row], out_states[row] = total, state


@kernel
def expand(
    keys: Array, weights: Array, targets: Array, first_arcs: Array, links: Array, backoffs: Array, states: Array
) -> Array:
    size = np.int64(first_arcs[1])
    out, found_for = np.empty((len(states), size), np.float32), np.full(size, -1, np.int32)
    for row in range(len(states)):
        state, paid = states[row], np.float32(0)
        while state != 0:
            for arc in range(first_arcs[state], first_arcs[state + 1]):
                label = keys[arc] - state * size
                if found_for[label] != row:
                    found_for[label], out[row, label] = row, paid + weights[arc]
            state, paid = np.int64(links[state]), paid + backoffs[state]
        for label in range(size):
            out[row, label] = out[row, label] if found_for[label] == row else paid + weights[label]
    return out
