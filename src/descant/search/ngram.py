"""An n-gram as a back-off automaton, whose states are the histories that have an entry."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from descant.kernels.automaton import STAY, Automaton
from descant.search.token_model import State
from descant.text.arpa import END, NEVER, START, UNKNOWN, Arpa, Entries
from descant.text.units import BLANK_ID

LN_10 = math.log(10)
_BLOCK = 1 << 18


@dataclass(frozen=True)
class NGram:
    """Its weights are natural logarithms."""

    automaton: Automaton
    vocabulary: pa.Array
    """The symbol of each label. It always has <unk>."""

    @classmethod
    def of(cls, model: Arpa) -> "NGram":
        vocabulary, orders = _with_unknown(model)
        return cls(_build(orders, len(vocabulary)), vocabulary)

    @cached_property
    def _special(self) -> list[int]:
        """The labels of <s>, </s> and <unk>, in any case, or STAY."""
        return [_find(self.vocabulary, symbol) for symbol in (START, END, UNKNOWN)]

    @property
    def end(self) -> int:
        return self._special[1]

    @property
    def unknown(self) -> int:
        return self._special[2]

    @cached_property
    def is_ordinary(self) -> np.ndarray:
        return ~np.isin(np.arange(len(self.vocabulary)), self._special)

    @property
    def unigrams(self) -> np.ndarray:
        return self.automaton.weights[: len(self.vocabulary)].numpy()

    @property
    def first_state(self) -> int:
        return 0 if self._special[0] == STAY else int(self.automaton.targets[self._special[0]])

    def labels(self, symbols: Iterable[str], absent: int) -> np.ndarray:
        found = pc.index_in(pa.array(list(symbols), pa.string()), self.vocabulary)
        return found.fill_null(absent).to_numpy().astype(np.int64)

    def log10_probability(self, sentence: Sequence[str]) -> float:
        """Of these symbols and then </s>, after <s>, as other readers of ARPA files give it."""
        state, total = torch.tensor([self.first_state]), 0.0
        for label in [*self.labels(sentence, self.unknown), self.end]:
            weight, state = self.automaton.follow(state, torch.tensor([label]))
            total += float(weight)
        return total / LN_10


@dataclass(frozen=True)
class TokenNGram:
    """An n-gram over the recogniser's own tokens."""

    automaton: Automaton
    labels: Tensor
    """(V,): those of the tokens."""
    first_state: int
    end: int
    bonus: float = 0.0

    @classmethod
    def of(cls, ngram: NGram, labels: np.ndarray, device: torch.device) -> "TokenNGram":
        return cls(ngram.automaton.to(device), torch.from_numpy(labels).to(device), ngram.first_state, ngram.end)

    def start(self, rows: int, width: int) -> State:
        return [self.labels.new_full((rows, width), self.first_state)]

    def next_scores(self, state: State) -> Tensor:
        return self.automaton.expand(state[0]).gather(2, self.labels.expand(*state[0].shape, -1)).add_(self.bonus)

    def end_scores(self, state: State) -> Tensor:
        return self.automaton.follow(state[0], torch.full_like(state[0], self.end))[0]

    def step(self, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        moves = tokens != BLANK_ID
        added, after = self.automaton.follow(state[0], self.labels[tokens].where(moves, STAY))
        return added + self.bonus * moves, [after]


def _find(vocabulary: pa.Array, symbol: str) -> int:
    return max(pc.index(vocabulary, symbol).as_py(), pc.index(vocabulary, symbol.upper()).as_py(), STAY)


def _with_unknown(model: Arpa) -> Arpa:
    """In a file without <unk>, an unknown symbol is as likely as the rarest one, so that it can still be written."""
    if _find(model.vocabulary, UNKNOWN) != STAY:
        return model
    first = model.orders[0]
    rarest = first.log_probs[first.log_probs > NEVER].min(initial=0)
    first = _extended(first, np.array([[len(model.vocabulary)]], np.int32), rarest)
    return Arpa(pa.concat_arrays([model.vocabulary, pa.array([UNKNOWN])]), [first, *model.orders[1:]])


def _extended(entries: Entries, symbols: np.ndarray, log_prob: float) -> Entries:
    more = Entries(symbols, np.full(len(symbols), log_prob, np.float32), np.zeros(len(symbols), np.float32))
    return Entries(*map(np.concatenate, zip(entries, more, strict=True)))


def _build(orders: list[Entries], size: int) -> Automaton:
    """Arc i leads to state i + 1, apart from those of the highest order, which have no state."""
    keys, weights, backoffs = _sorted_arcs(list(orders), size)
    bounds = np.cumsum([0, *map(len, keys)]).tolist()
    states = bounds[-2] + 1
    targets = np.arange(1, bounds[-1] + 1, dtype=np.int32)
    targets[states - 1 :] = 0
    automaton = Automaton.of(_joined(keys), _joined(weights) * np.float32(LN_10), targets, states, size)
    all_keys, all_weights, _, _, links, all_backoffs = automaton.arrays
    all_backoffs[1:] = _joined(backoffs)[: states - 1] * LN_10
    for low, high in pairwise(bounds[1:]):
        for start in range(low, high, _BLOCK):
            arcs = slice(start, min(start + _BLOCK, high))
            parents, labels = np.divmod(all_keys[arcs], size)
            found = automaton.follow(torch.from_numpy(links[parents]).long(), torch.from_numpy(labels))
            backed_off = all_backoffs[parents] + found[0].numpy()
            all_weights[arcs] = np.where(np.isnan(all_weights[arcs]), backed_off, all_weights[arcs])
            (links[1:] if high < states else targets)[arcs] = found[1].numpy()
    return automaton


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    """The list is emptied, which frees the parts."""
    joined = np.concatenate(parts)
    parts.clear()
    return joined


def _sorted_arcs(orders: list[Entries], size: int) -> tuple[list[np.ndarray], list[np.ndarray], list[np.ndarray]]:
    """Each order's keys, log-probabilities and back-off weights. Of repeated entries the first counts.

    Pruning may leave an n-gram without its history. That is added, with NaN for the probability that backing off gives.
    """
    keys: list[np.ndarray] = []
    weights, backoffs = list[np.ndarray](), list[np.ndarray]()
    while len(keys) < len(orders):
        entries = orders[len(keys)]
        states, is_known, before = np.zeros(len(entries.symbols), np.int64), np.ones(len(entries.symbols), bool), 1
        for column, known in zip(entries.symbols.T, keys, strict=False):
            wanted = states * size + column
            places = np.searchsorted(known, wanted)
            is_known &= np.r_[known, -1][places] == wanted
            states, before = before + places, before + len(known)
        if is_known.all():
            unique, first = np.unique(states * size + entries.symbols[:, -1], return_index=True)
            keys.append(unique)
            weights.append(entries.log_probs[first].astype(np.float32))
            backoffs.append(entries.backoffs[first].astype(np.float32))
        else:
            for length in range(2, len(keys) + 1):
                orders[length - 1] = _extended(orders[length - 1], entries.symbols[~is_known, :length], np.nan)
            keys, weights, backoffs = [], [], []
    return keys, weights, backoffs
