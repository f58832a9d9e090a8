"""A neural language model in a search."""

from dataclasses import dataclass

import torch
from torch import Tensor

from descant.search.token_model import State, TokenModel
from descant.text.units import BLANK_ID

LOG_FLOOR = -100.0


@dataclass(frozen=True)
class NeuralLm:
    """The state is the next token's log-probabilities, and then the network's own."""

    network: TokenModel
    bonus: float = 0.0

    @torch.no_grad()
    def start(self, rows: int, width: int) -> State:
        return _joined(*self.network.start(rows, width))

    def next_scores(self, state: State) -> Tensor:
        return state[0] + self.bonus

    def end_scores(self, state: State) -> Tensor:
        return state[0][..., self.network.end_id]

    @torch.no_grad()
    def step(self, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        moves = tokens != BLANK_ID
        added = (state[0].gather(2, tokens[..., None])[..., 0] + self.bonus).where(moves, 0)
        if not tokens.is_cpu:
            after = _joined(*self.network.step(state[1:], tokens))
            pairs = zip(after, state, strict=True)
            return added, [new.where(moves.view(*moves.shape, *[1] * (new.ndim - 2)), old) for new, old in pairs]
        # A CPU costs nothing to ask, and most prefixes get a blank.
        if not moves.any():
            return added, state
        after = _joined(*self.network.step([part[moves][None] for part in state[1:]], tokens[moves][None]))
        return added, [old.index_put((moves,), new[0]) for new, old in zip(after, state, strict=True)]


def _joined(log_probs: Tensor, state: State) -> State:
    return [log_probs.float().clamp(min=LOG_FLOOR), *state]
