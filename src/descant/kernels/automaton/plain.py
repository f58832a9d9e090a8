"""The lookups in torch, for any device. Their shapes are fixed, so the host never waits."""

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

if TYPE_CHECKING:
    from descant.kernels.automaton import Automaton


class Shape(NamedTuple):
    size: int
    depth: int
    """The most states in a chain of links, the root included."""
    widest: int
    """The most arcs of a state other than the root."""


def follow(automaton: "Automaton", states: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    chains, paid = _chains(automaton, states)
    keys = chains * automaton.shape.size + labels.clamp(min=0)[..., None]
    arcs = torch.searchsorted(automaton.keys, keys).clamp_(max=len(automaton.keys) - 1)
    first = (automaton.keys[arcs] == keys).byte().argmax(-1, keepdim=True)
    arc, moves = arcs.gather(-1, first)[..., 0], labels >= 0
    weights = paid.gather(-1, first)[..., 0] + automaton.weights[arc]
    return weights.where(moves, 0), automaton.targets[arc].long().where(moves, states)


def expand(automaton: "Automaton", states: Tensor) -> Tensor:
    (size, depth, widest), (chains, paid) = automaton.shape, _chains(automaton, states)
    # One more column takes the writes of arcs that do not exist.
    out = functional.pad(automaton.weights[:size] + paid[..., -1:], (0, 1))
    chains = chains[..., :-1, None]
    arcs = automaton.first_arcs[chains] + torch.arange(widest, device=states.device)
    exists = (arcs < automaton.first_arcs[chains + 1]) & (chains != 0)
    arcs = arcs.where(exists, 0)
    labels = (automaton.keys[arcs] - chains * size).where(exists, size)
    weights = automaton.weights[arcs] + paid[..., :-1, None]
    for place in reversed(range(depth - 1)):
        out.scatter_(-1, labels[..., place, :], weights[..., place, :])
    return out[..., :size]


def _chains(automaton: "Automaton", states: Tensor) -> tuple[Tensor, Tensor]:
    """(..., depth): each state's chain of links, filled up with the root, and the back-off weights paid on the way."""
    chain = [states.int()]
    for _ in range(automaton.shape.depth - 1):
        chain.append(automaton.links[chain[-1]])
    chains = torch.stack(chain, -1).long()
    return chains, functional.pad(automaton.backoffs[chains[..., :-1]].cumsum(-1), (1, 0))
