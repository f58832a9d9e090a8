"""The LSTM speller of Listen, Attend and Spell (Chan et al., 2016)."""

from typing import Any, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from descant.models.heads.attention.decoder import AttentionDecoder, Decoded, Memory, State
from descant.models.heads.attention.mechanisms import AdditiveAttention, DotAttention, LocationAttention
from descant.models.layers.recurrence import LSTM
from descant.models.layers.sizes import Count, Width
from descant.models.layers.transformer_parts import check_heads
from descant.settings import Settings


class SpellerSettings(Settings):
    dim: Width = 1024
    """Width of the LSTM decoder. An encoder output of another width is projected to this width."""
    layers: Count = 2
    """LSTM layers."""
    attention: Literal["scaled_dot", "multi_head", "additive", "location"] = "multi_head"
    """The attention mechanism. `location` also uses the previous attention weights, which helps on little data but is
    slower."""
    heads: Count = 4
    """Heads of `multi_head` attention."""
    attention_dim: Width | None = None
    """Hidden width of `additive` and `location` attention; by default `dim`."""
    location_kernel: Count = 3
    """Kernel size, in frames, of the convolution over the previous weights in `location` attention."""
    dropout: float = Field(0.3, ge=0, lt=1)
    """Dropout before each LSTM layer and before the output's two layers."""

    @model_validator(mode="after")
    def _heads_share_the_width(self) -> Self:
        if self.attention == "multi_head":
            check_heads(self.dim, self.heads)
        return self

    def fields_not_in_use(self) -> dict[str, str]:
        readers = {"heads": ["multi_head"], "attention_dim": ["additive", "location"], "location_kernel": ["location"]}
        return {
            name: f"it applies with model.speller.attention={' or '.join(kinds)}"
            for name, kinds in readers.items()
            if self.attention not in kinds
        }


def _attention(settings: SpellerSettings) -> DotAttention | AdditiveAttention | LocationAttention:
    dim, hidden_dim = settings.dim, settings.attention_dim or settings.dim
    match settings.attention:
        case "scaled_dot":
            return DotAttention(dim, dim, heads=1, projected=False)
        case "multi_head":
            return DotAttention(dim, dim, settings.heads)
        case "additive":
            return AdditiveAttention(dim, hidden_dim)
        case "location":
            return LocationAttention(dim, hidden_dim, settings.location_kernel)


class Speller(AttentionDecoder):
    """The context is not fed back, so the LSTM reads all known tokens at once.

    The state is each layer's h and c, both (R, layers, D), and the last attention weights.
    """

    def __init__(self, settings: SpellerSettings, encoder_dim: int, vocab_size: int) -> None:
        super().__init__()
        dim = settings.dim
        self.bridge = nn.Identity() if encoder_dim == dim else nn.Linear(encoder_dim, dim)
        self.embedding = nn.Embedding(vocab_size, dim)
        self.layers: Any = nn.ModuleList(LSTM(dim, dim) for _ in range(settings.layers))
        self.attention = _attention(settings)
        self.combine = nn.Linear(2 * dim, dim)
        self.output = nn.Linear(dim, vocab_size)
        self.dropout = nn.Dropout(settings.dropout)

    def keys_and_values(self, encoded: Tensor) -> list[tuple[Tensor, Tensor]]:
        return [self.attention.prepare(self.bridge(encoded))]

    def forward(self, tokens: Tensor, memory: Memory, state: State | None = None) -> Decoded:
        x, ends = self.embedding(tokens), []
        for depth, layer in enumerate(self.layers):
            if tokens.shape[1] == 1:
                start = None if state is None else (state[0][:, depth], state[1][:, depth])
                end = layer.step(self.dropout(x[:, 0]), start)
                x = end[0][:, None]
            else:
                x, (h, c) = layer(self.dropout(x))
                end = h[0], c[0]
            ends.append(end)
        previous = None if state is None else state[2]
        contexts, weights = self.attention(x, *memory.keys_and_values[0], memory.padding, previous)
        logits = self.output(self.combine(self.dropout(torch.cat([x, contexts], -1))).tanh())
        recurrent = [torch.stack(parts, 1) for parts in zip(*ends, strict=True)]
        return Decoded(logits, weights, [*recurrent, weights[:, -1]])
