"""An LSTM language model whose output layer shares its weights with the embedding (Press and Wolf, 2017).

Shapes: N rows, U tokens, B prefixes of a row, L layers, D channels, V classes.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from descant.models.layers.recurrence import LSTM
from descant.search.token_model import State


class LstmLanguageModel(nn.Module):
    """A `TokenModel`. It reads `end_id` ahead of a sentence, and predicts it after the last token."""

    def __init__(self, vocab_size: int, end_id: int, *, layers: int, dim: int, dropout: float) -> None:
        super().__init__()
        self.end_id, self.dim = end_id, dim
        self.embedding = nn.Embedding(vocab_size, dim)
        nn.init.normal_(self.embedding.weight, std=dim**-0.5)
        self.layers = nn.ModuleList(LSTM(dim, dim) for _ in range(layers))
        self.dropout = nn.Dropout(dropout)
        self.output_bias = nn.Parameter(torch.zeros(vocab_size))

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        """(N): the negative log-likelihood of each row of `tokens` (N, U) and of its end. Padding has no effect."""
        end = torch.full_like(lengths, self.end_id)[:, None]
        inputs = torch.cat([end, tokens], 1)
        places = torch.arange(inputs.shape[1], device=inputs.device)[None]
        targets = torch.where(places < lengths[:, None], torch.cat([tokens, end], 1), end)
        x = self._embed(inputs)
        for layer in self.layers:
            x = layer(self.dropout(x))[0]
        log_probs = self._log_probs(self.dropout(x)).gather(2, targets[..., None])[..., 0]
        return -log_probs.masked_fill(places > lengths[:, None], 0).sum(1)

    def advance(self, tokens: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The log-probabilities (N, V) and the state (L, N, D) after `tokens` (N, U), in a form that can be traced."""
        x, states = self._embed(tokens), []
        for number, layer in enumerate(self.layers):
            x, state = layer(x, (hidden[number : number + 1], cell[number : number + 1]))
            states.append(state)
        hidden, cell = (torch.cat(parts) for parts in zip(*states, strict=True))
        return self._log_probs(x[:, -1]), hidden, cell

    def start(self, rows: int, width: int) -> tuple[Tensor, State]:
        zeros = self.output_bias.new_zeros(1, 1, self.dim)
        first = torch.full((1, 1), self.end_id, device=zeros.device)
        log_probs, state = self.step([zeros] * (2 * len(self.layers)), first)
        return log_probs.repeat(rows, width, 1), [part.repeat(rows, width, 1) for part in state]

    def step(self, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        """The state is h and c (N, B, D) of each layer in turn."""
        x, advanced = self._embed(tokens.flatten()), []
        for layer, hidden, cell in zip(self.layers, state[::2], state[1::2], strict=True):
            x, cell = layer.step(x, (hidden.flatten(0, 1), cell.flatten(0, 1)))  # type: ignore[operator]
            advanced += [x, cell]
        return self._log_probs(x).unflatten(0, tokens.shape), [part.unflatten(0, tokens.shape) for part in advanced]

    def _embed(self, tokens: Tensor) -> Tensor:
        return self.embedding(tokens) * self.dim**0.5

    def _log_probs(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.embedding.weight, self.output_bias).float().log_softmax(-1)
