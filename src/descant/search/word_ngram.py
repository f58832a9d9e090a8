"""An n-gram over words, for a recogniser that writes tokens.

A prefix tree of the words' spellings follows the word that is being written. Until that word ends, it costs what the
likeliest word below its node would cost alone (look-ahead; Steinbiss et al., 1994). A word that leaves the tree costs
what <unk> does, a penalty, and a little for each byte of its spelling.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from descant.kernels.automaton import STAY, Automaton
from descant.search.ngram import NGram
from descant.search.token_model import State
from descant.search.trie import Trie
from descant.text.normalise import WORD_START, is_unspaced, lower_case
from descant.text.replacements import APOSTROPHES
from descant.text.units import BLANK_ID
from descant.text.vocabulary import Vocabulary

BYTE_COST = 1.5
# A recogniser's own non-words must lose against known words, and the more so the fewer unknown words the text had.
# So an unknown word also costs this multiple of what <unk> does, up to a limit.
UNKNOWN_FACTOR, MOST_UNKNOWN_COST = 1.5, 8.0
LONGEST_WORD = 100
# A sign separates words, as a space does, unless this fraction of the n-gram's words is spelled with it.
SIGN_IN_WORDS = 0.001

OUTSIDE, BETWEEN = range(2)
"""The first two nodes: in an unknown word, and between two words."""
_BARRED = -1e9


class Lexicon(NamedTuple):
    """The tables of the tree's M nodes and of the V tokens."""

    words: Tensor
    """(M,): the n-gram's label for what ends at the node."""
    closing: Tensor
    """(M,): what ending there adds, apart from the n-gram's score."""
    inside: Tensor
    """(V,): 0 if the token may go on with a word, or else _BARRED."""
    opening: Tensor
    """(V,): what the token adds after a word has ended, or _BARRED if it cannot end one."""
    first_nodes: Tensor
    """(V,): where it leads then."""
    coverage: Tensor
    """The fraction of the unigrams' probability whose words the recogniser can write."""


def build_lexicon(ngram: NGram, vocabulary: Vocabulary) -> tuple[Automaton, Lexicon]:
    labels = np.flatnonzero(ngram.is_ordinary)
    # The likeliest come last, and so win where two words are spelled alike.
    labels = labels[ngram.unigrams[labels].argsort(kind="stable")]
    written = [word[: LONGEST_WORD + 1] for word in ngram.vocabulary.take(labels).to_pylist()]
    # A file in capitals does not mean that a model which writes both cases should use capitals.
    if vocabulary.case is None and "".join(written).isupper():
        written = list(map(lower_case, written))
    ways = vocabulary.spell(written)
    paths = [tokens[tokens[0] == vocabulary.space :] for spelled in ways for tokens in spelled]
    counts = np.fromiter(map(len, ways), np.int64, len(ways))
    mass = np.exp(ngram.unigrams[labels].astype(np.float64))
    coverage, labels = mass[counts > 0].sum() / max(mass.sum(), 1e-300), labels.repeat(counts)

    size, unknown = len(vocabulary.texts), float(ngram.unigrams[ngram.unknown])
    trie = Trie.of(paths, size)
    ahead = trie.highest(ngram.unigrams[labels].repeat(trie.lengths))
    spellings = (each.replace(WORD_START.encode(), b"").strip() for each in vocabulary.tokenizer.spellings)
    token_costs = -BYTE_COST * np.array([max(1, len(each)) for each in spellings])
    spelling = np.full(len(ahead), max(UNKNOWN_FACTOR * unknown, -MOST_UNKNOWN_COST))
    for level in trie.levels:
        spelling[level] = spelling[trie.parents[level]] + token_costs[trie.labels[level]]
    keys = np.r_[np.arange(size), ((trie.parents + BETWEEN) * size + trie.labels)[1:]]
    targets = np.r_[np.full(size, OUTSIDE), np.arange(1, len(ahead)) + BETWEEN]
    tree = Automaton.of(keys, np.r_[token_costs, (ahead - ahead[trie.parents])[1:]], targets, len(ahead) + 1, size)
    tree.backoffs.numpy()[BETWEEN:] = unknown + spelling - ahead

    words, closing = np.full(len(ahead) + 1, ngram.unknown), np.r_[-unknown, spelling - ahead]
    words[BETWEEN], words[trie.last_nodes + BETWEEN] = STAY, labels
    closing[BETWEEN], closing[trie.last_nodes + BETWEEN] = 0, -ahead[trie.last_nodes]

    uses = np.bincount(trie.labels[trie.path_nodes], minlength=size)
    is_apostrophe = np.array([text in set(APOSTROPHES) for text in vocabulary.texts])
    separates = vocabulary.is_sign & ~is_apostrophe & (uses <= SIGN_IN_WORDS * len(paths))
    separates |= np.array([text == " " for text in vocabulary.texts])
    ends_word = vocabulary.starts_word | separates
    may_end_word = ends_word | np.array([is_unspaced(text[:1]) for text in vocabulary.texts])
    opening, first_nodes = tree.follow(torch.full((size,), BETWEEN), torch.arange(size))
    opening[separates], first_nodes[separates], opening[~may_end_word] = 0, BETWEEN, _BARRED
    return tree, Lexicon(
        words=torch.from_numpy(words),
        closing=torch.from_numpy(closing).float(),
        inside=torch.from_numpy(np.where(ends_word, _BARRED, 0)).float(),
        opening=opening,
        first_nodes=first_nodes,
        coverage=torch.tensor(coverage),
    )


@dataclass(frozen=True)
class WordNGram:
    """The state is the history, the node, and what ending the word there would add and make of the history.

    In a script without spaces any character may end a word, and does so if that scores better at this point.
    """

    automaton: Automaton
    tree: Automaton
    lexicon: Lexicon
    first_state: int
    end: int
    bonus: float = 0.0

    @classmethod
    def of(cls, ngram: NGram, tree: Automaton, lexicon: Lexicon, device: torch.device) -> "WordNGram":
        lexicon = Lexicon(*(table.to(device) for table in lexicon))
        return cls(ngram.automaton.to(device), tree.to(device), lexicon, ngram.first_state, ngram.end)

    def start(self, rows: int, width: int) -> State:
        return self._state(*(self.lexicon.words.new_full((rows, width), each) for each in (self.first_state, BETWEEN)))

    def next_scores(self, state: State) -> Tensor:
        _, nodes, closing, _ = state
        inside = self.tree.expand(nodes).add_(self.lexicon.inside)
        return torch.maximum(inside, closing[..., None] + self.lexicon.opening)

    def end_scores(self, state: State) -> Tensor:
        _, _, closing, closed = state
        return closing + self.automaton.follow(closed, torch.full_like(closed, self.end))[0]

    def step(self, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        histories, nodes, closing, closed = state
        inside, nodes = self.tree.follow(nodes, tokens.where(tokens != BLANK_ID, STAY))
        inside, anew = inside + self.lexicon.inside[tokens], closing + self.lexicon.opening[tokens]
        ends = anew > inside
        nodes = self.lexicon.first_nodes[tokens].where(ends, nodes)
        return torch.maximum(inside, anew), self._state(closed.where(ends, histories), nodes)

    def _state(self, histories: Tensor, nodes: Tensor) -> State:
        scores, closed = self.automaton.follow(histories, self.lexicon.words[nodes])
        return [histories, nodes, scores + self.lexicon.closing[nodes] + self.bonus * (nodes != BETWEEN), closed]
