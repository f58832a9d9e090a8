"""Scorers: sources of knowledge beside a head's own, which every beam search can add to its scores.

Shapes: N utterances, B prefixes of each, V classes.
"""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar, runtime_checkable

import torch
from torch import Tensor

from descant.text.units import BLANK_ID


class Scorer(Protocol):
    """Follows B prefixes of each of N utterances on the device, all empty at first. Scores are logarithms."""

    def scores(self) -> Tensor:
        """(N, B, V): the total of each prefix with each next token. Totals let a scorer take a bonus back."""

    def final(self) -> Tensor:
        """(N, B): the total if the transcript ends here."""

    def extend(self, parents: Tensor, tokens: Tensor) -> None:
        """Go on with the prefixes `parents`, each followed by its entry of `tokens`; both are (N, B).

        A blank leaves the prefix as it is.
        """


@runtime_checkable
class PaysInAdvance(Protocol):
    """A scorer whose bonus may be taken back."""

    def unearned(self) -> Tensor:
        """(N, B, V): that part of the latest `scores`, also after a blank."""


Scorers = Sequence[tuple[float, Scorer]]
"""Each with its weight."""
Kind = TypeVar("Kind")


def reordered(state: Sequence[Tensor], parents: Tensor) -> list[Tensor]:
    """Tensors (N, B, ...), for the prefixes `parents` (N, B)."""
    return [part.take_along_dim(parents.view(*parents.shape, *[1] * (part.ndim - 2)), 1) for part in state]


def weighted_sum(scorers: Sequence[tuple[float, Kind]], read: Callable[[Kind], Tensor]) -> Tensor:
    """Of at least one."""
    first, *others = (weight * read(scorer) for weight, scorer in scorers)
    return sum(others, first)


def paying_in_advance(scorers: Scorers) -> list[tuple[float, PaysInAdvance]]:
    return [(weight, scorer) for weight, scorer in scorers if isinstance(scorer, PaysInAdvance)]


def hedged_best(candidates: Tensor, unearned: Tensor) -> Tensor:
    """The flat positions (N, B) of the B `candidates` (N, B, V) to keep, best first.

    Half are those that are best without their `unearned` bonus. Otherwise the beginnings of hot words would fill the
    beam, and when they come to nothing the right transcript would be gone.
    """
    width, hopeful = candidates.shape[1], candidates.flatten(1)
    safe = (hopeful - unearned.flatten(1)).topk(width // 2).indices
    pairs = hopeful.scatter(1, safe, torch.inf).topk(width).indices
    return pairs.gather(1, hopeful.gather(1, pairs).argsort(dim=1, descending=True, stable=True))


class FrameScores:
    """What scorers add in a search that goes frame by frame. It keeps their sum apart from the head's own scores."""

    def __init__(self, scorers: Scorers) -> None:
        self._scorers, self._advancing = scorers, paying_in_advance(scorers)
        self._totals: Tensor | float = 0.0

    def best_pairs(self, candidates: Tensor) -> tuple[Tensor, Tensor]:
        """The B best of `candidates` (N, B, V) with the scorers' help: their own scores, and their flat positions."""
        width = candidates.shape[1]
        if not self._scorers:
            return tuple(candidates.flatten(1).topk(width))  # type: ignore[return-value]
        self._next = weighted_sum(self._scorers, lambda scorer: scorer.scores())
        self._next[..., BLANK_ID] = self._totals
        if self._advancing:
            pairs = hedged_best(candidates + self._next, weighted_sum(self._advancing, lambda each: each.unearned()))
        else:
            pairs = (candidates + self._next).flatten(1).topk(width).indices
        return candidates.flatten(1).gather(1, pairs), pairs

    def extend(self, parents: Tensor, tokens: Tensor) -> None:
        if self._scorers:
            self._totals = self._next.flatten(1).gather(1, parents * self._next.shape[2] + tokens)
        for _, scorer in self._scorers:
            scorer.extend(parents, tokens)

    def final(self) -> Tensor | float:
        return weighted_sum(self._scorers, lambda scorer: scorer.final()) if self._scorers else 0.0
