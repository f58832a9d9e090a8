"""The transducer's original predictor (Graves, 2012). Shapes: N rows, U tokens, B hypotheses, D channels."""

import torch
from torch import Tensor, nn

from descant.controls import Controls
from descant.models.layers.recurrence import LSTM
from descant.search.token_model import State
from descant.text.units import BLANK_ID


class LstmPredictor(nn.Module):
    """Sums up all tokens so far. It reads one blank ahead of them, and never another. Its state is (h, c)."""

    start_length = 1

    def __init__(self, vocab_size: int, dim: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocab_size, dim)
        self.lstm = LSTM(dim, dim)

    def forward(self, tokens: Tensor, controls: Controls | None = None, valid: Tensor | None = None) -> Tensor:
        """Tokens (N, U), the blank first, to (N, U, D). It has no gradient edits, which the other arguments steer."""
        return self.lstm(self.embedding(tokens))[0]

    def start(self, rows: int, width: int) -> State:
        return [part.expand(rows, width, -1) for part in self.lstm.step(self.embedding.weight[BLANK_ID, None], None)]

    def step(self, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        hidden, cell = (part.flatten(0, 1) for part in state)
        advanced = self.lstm.step(self.embedding(tokens.flatten()), (hidden, cell))
        is_blank = (tokens == BLANK_ID)[..., None]
        state = [torch.where(is_blank, old, new.view_as(old)) for old, new in zip(state, advanced, strict=True)]
        return state[0], state
