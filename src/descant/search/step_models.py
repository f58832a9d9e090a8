"""Hot words and language models, which score a transcript token by token, without its audio.

Shapes: N utterances, B prefixes of each, V classes.
"""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from descant.search.scorers import reordered
from descant.search.token_model import State
from descant.text.units import BLANK_ID


class StepModel(Protocol):
    """It keeps no state, so any number of searches can use it at once. Scores are finite logarithms."""

    def start(self, rows: int, width: int) -> State: ...

    def next_scores(self, state: State) -> Tensor:
        """(N, B, V): what each token would add."""

    def end_scores(self, state: State) -> Tensor:
        """(N, B): what the end of the transcript would add."""

    def step(self, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        """What `tokens` (N, B) add, and the state after them. A blank adds 0, and leaves the state as it is."""


class StepScorer:
    """A `StepModel` as the `Scorer` of one search. The totals of an endless stream need float64."""

    def __init__(self, model: StepModel, rows: int, width: int, dtype: torch.dtype = torch.float32) -> None:
        self._model, self._state = model, model.start(rows, width)
        self._totals = self._state[0].new_zeros(rows, width, dtype=dtype)

    def scores(self) -> Tensor:
        self._next = self._model.next_scores(self._state)
        return self._totals[..., None] + self._next

    def final(self) -> Tensor:
        return self._totals + self._model.end_scores(self._state)

    def extend(self, parents: Tensor, tokens: Tensor) -> None:
        added, self._state = self._model.step(reordered(self._state, parents), tokens)
        self._totals = self._totals.gather(1, parents) + added


class AdvancingScorer(StepScorer):
    """For a model that takes back at the end of a transcript whatever has not been earned."""

    def unearned(self) -> Tensor:
        self._next[..., BLANK_ID] = 0
        return (self._next - self._model.end_scores(self._state)[..., None]).clamp_(min=0)


@torch.no_grad()
def sentence_scores(model: StepModel, sentences: Sequence[Sequence[int]]) -> Tensor:
    """The total of each, with its end, on the model's device."""
    state = model.start(len(sentences), 1)
    rows = [torch.tensor(tokens, dtype=torch.int64) for tokens in sentences]
    totals = state[0].new_zeros(len(rows), 1, dtype=torch.float64)
    for tokens in pad_sequence(rows, padding_value=BLANK_ID).to(totals.device):
        added, state = model.step(state, tokens[:, None])
        totals += added
    return (totals + model.end_scores(state))[:, 0]
