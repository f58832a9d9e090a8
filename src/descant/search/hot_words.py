"""A bonus for listed phrases, by the automaton of Aho and Corasick (1975).

Each token of a match earns its bonus at once, so that the match stays in the beam. A match that breaks off gives back
what no whole phrase has earned. Of overlapping phrases, the one that starts first and then the longest one counts
(Song et al., 2021). A mark stands before each token that ends a word, so a phrase can ask to end with its word.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from descant.kernels.automaton import STAY, Automaton
from descant.search.token_model import State
from descant.search.trie import Trie
from descant.text.units import BLANK_ID
from descant.text.vocabulary import Vocabulary

# No phrase holds a blank, so its label is free.
WORD_END = BLANK_ID


class Phrase(NamedTuple):
    tokens: list[int]
    bonus: float
    """For all its tokens together."""
    ends_with_word: bool


@dataclass(frozen=True)
class HotWords:
    automaton: Automaton
    """Its last label is the end of the transcript."""
    ends_word: Tensor
    """(V,) bool."""
    marks: Tensor
    """(V,): the label that stands before each token."""
    labels: Tensor
    first_state: int

    @classmethod
    def of(cls, phrases: Sequence[Phrase], vocabulary: Vocabulary, device: torch.device) -> "HotWords":
        ends_word = torch.from_numpy(vocabulary.ends_word)
        automaton = _build(phrases, ends_word.tolist(), vocabulary.space)
        labels = torch.arange(len(ends_word))
        labels[BLANK_ID] = STAY
        # Models of characters write no space before their first word.
        space = torch.tensor([STAY if vocabulary.space is None else vocabulary.space])
        first_state = int(automaton.follow(torch.zeros_like(space), space)[1])
        marks = torch.where(ends_word, WORD_END, STAY)
        return cls(automaton.to(device), ends_word.to(device), marks.to(device), labels.to(device), first_state)

    def start(self, rows: int, width: int) -> State:
        return [self.labels.new_full((rows, width), self.first_state)]

    def next_scores(self, state: State) -> Tensor:
        closing, closed = self.automaton.follow(state[0], torch.full_like(state[0], WORD_END))
        inside, after = self.automaton.expand(torch.stack([state[0], closed]))[..., :-1]
        return torch.where(self.ends_word, closing[..., None] + after, inside)

    def end_scores(self, state: State) -> Tensor:
        closing, closed = self.automaton.follow(state[0], torch.full_like(state[0], WORD_END))
        return closing + self.automaton.follow(closed, torch.full_like(closed, len(self.labels)))[0]

    def step(self, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        closing, closed = self.automaton.follow(state[0], self.marks[tokens])
        added, after = self.automaton.follow(closed, self.labels[tokens])
        return closing + added, [after]


def _build(phrases: Sequence[Phrase], ends_word: list[bool], space: int | None) -> Automaton:
    size, paths, earned = len(ends_word) + 1, list[list[int]](), list[float]()
    for phrase in phrases:
        path = [label for token in phrase.tokens for label in [WORD_END] * ends_word[token] + [token]]
        path = path[path[0] == WORD_END :] + [WORD_END] * phrase.ends_with_word
        # Every word starts with the space, so that token says nothing about the phrase.
        earns = [label != WORD_END and (place > 0 or label != space) for place, label in enumerate(path)]
        paths.append(path)
        earned += (np.cumsum(earns) * phrase.bonus / sum(earns)).tolist()
    trie = Trie.of(paths, size)
    # The bonus that a prefix holds at each node, and what it keeps of that where a phrase ends.
    held = trie.highest(np.array(earned))
    kept = np.full(len(held), -np.inf)
    np.maximum.at(kept, trie.last_nodes, [phrase.bonus for phrase in phrases])
    gains, nodes = held - held[trie.parents], np.arange(len(held))
    first, deeper = trie.levels[0], slice(trie.levels[0].stop, None)
    root_weights, root_targets = np.zeros(size), np.zeros(size, np.int64)
    root_weights[trie.labels[first]], root_targets[trie.labels[first]] = gains[first], nodes[first]
    keys = np.r_[np.arange(size), (trie.parents * size + trie.labels)[deeper]]
    automaton = Automaton.of(
        keys, np.r_[root_weights, gains[deeper]], np.r_[root_targets, nodes[deeper]], len(held), size
    )
    links, backoffs = automaton.links.numpy(), automaton.backoffs.numpy()
    for level in trie.levels:
        parents, is_whole = trie.parents[level], kept[level] > -np.inf
        labels = np.where(parents == 0, STAY, trie.labels[level])
        weights, targets = automaton.follow(torch.from_numpy(links[parents]).long(), torch.from_numpy(labels))
        links[level] = np.where(is_whole, 0, targets.numpy())
        backoffs[level] = np.where(
            is_whole, kept[level] - held[level], backoffs[parents] + weights.numpy() - gains[level]
        )
    return automaton
