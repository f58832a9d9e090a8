"""Lookups in a back-off automaton, which is what an n-gram, a lexicon and a list of hot words all become.

A state that has no arc for a label pays its back-off weight and asks the state that it links to. State 0, the root,
has an arc for every label, so the chain of links always ends.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from descant.kernels.automaton import cpu, plain

STAY = -1
"""In place of a label: the state stays, at no cost."""


@dataclass(frozen=True)
class Automaton:
    """A arcs between S states, over labels from 0 to `size` - 1."""

    keys: Tensor
    """(A,) int64, rising: each arc's state times `size`, plus its label. So the root's arcs come first."""
    weights: Tensor
    """(A,) float32."""
    targets: Tensor
    """(A,) int32."""
    first_arcs: Tensor
    """(S + 1,) int32."""
    links: Tensor
    """(S,) int32."""
    backoffs: Tensor
    """(S,) float32."""

    @classmethod
    def of(cls, keys: np.ndarray, weights: np.ndarray, targets: np.ndarray, states: int, size: int) -> "Automaton":
        """On the CPU, with every state linked to the root at no cost. The builder then fills in its tensors."""
        first_arcs = np.searchsorted(keys, np.arange(states + 1) * size).astype(np.int32)
        arcs = keys, weights.astype(np.float32, copy=False), targets.astype(np.int32, copy=False), first_arcs
        return cls(*map(torch.from_numpy, (*arcs, np.zeros(states, np.int32), np.zeros(states, np.float32))))

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def to(self, device: torch.device) -> "Automaton":
        moved = replace(self, **{name: tensor.to(device) for name, tensor in self.tensors.items()})
        if not moved.keys.is_cpu:  # So that no search waits for the device.
            vars(moved)["shape"] = self.shape
        return moved

    @cached_property
    def shape(self) -> plain.Shape:
        depth, states = 1, torch.arange(1, len(self.links))
        while len(states):
            depth, states = depth + 1, self.links[states]
            states = states[states != 0]
        counts = self.first_arcs.diff()
        return plain.Shape(int(counts[0]), depth, int(counts[1:].max()) if len(counts) > 1 else 0)

    @cached_property
    def arrays(self) -> tuple[np.ndarray, ...]:
        """The same memory as the tensors, in their order."""
        return tuple(tensor.numpy() for tensor in self.tensors.values())

    def follow(self, states: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The weight of each label after its state, and the state that it leads to. Both are int64, of one shape."""
        if not states.is_cpu:
            return plain.follow(self, states, labels)
        weights, targets = np.empty(states.shape, np.float32), np.empty(states.shape, np.int64)
        cpu.follow(*self.arrays, states.numpy().flatten(), labels.numpy().flatten(), weights.ravel(), targets.ravel())
        return torch.from_numpy(weights), torch.from_numpy(targets)

    def expand(self, states: Tensor) -> Tensor:
        """(..., size): the weight of every label after each of `states`."""
        if not states.is_cpu:
            return plain.expand(self, states)
        weights = torch.from_numpy(cpu.expand(*self.arrays, states.numpy().flatten()))
        return weights.view(*states.shape, weights.shape[1])
