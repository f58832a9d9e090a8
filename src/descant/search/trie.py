"""A prefix tree of label sequences, in arrays."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np


class Trie(NamedTuple):
    """Node 0 is the root. The others are numbered by depth, then by parent, then by label."""

    parents: np.ndarray
    labels: np.ndarray
    levels: list[slice]
    """The nodes at each depth, from 1."""
    path_nodes: np.ndarray
    """The node that each label of each sequence leads to, one sequence after the other."""
    lengths: np.ndarray

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]], size: int) -> "Trie":
        """No sequence is empty, and all labels are under `size`."""
        lengths = np.fromiter(map(len, sequences), np.int64, len(sequences))
        labels = np.fromiter(chain.from_iterable(sequences), np.int64)
        ends = lengths.cumsum()
        places, nodes, path_nodes = ends - lengths, np.zeros_like(lengths), np.empty_like(labels)
        keys, levels, count = [np.zeros(1, np.int64)], [], 1
        while len(places):
            new, which = np.unique(nodes * size + labels[places], return_inverse=True)
            path_nodes[places] = nodes = count + which
            keys.append(new)
            levels.append(slice(count, count := count + len(new)))
            goes_on = places + 1 < ends
            places, nodes, ends = places[goes_on] + 1, nodes[goes_on], ends[goes_on]
        return cls(*np.divmod(np.concatenate(keys), size), levels, path_nodes, lengths)

    @property
    def last_nodes(self) -> np.ndarray:
        """Where each sequence ends."""
        return self.path_nodes[self.lengths.cumsum() - 1]

    def highest(self, path_values: np.ndarray) -> np.ndarray:
        """For each node, the highest of the values that go with `path_nodes`. The root has 0."""
        values = np.full(len(self.parents), -np.inf)
        np.maximum.at(values, self.path_nodes, path_values)
        values[0] = 0
        return values
