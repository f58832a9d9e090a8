"""The transducer's stateless decoder (Ghodsi et al., 2020) and its joiner."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from descant.controls import Controls
from descant.models.zipformer.blocks import with_initial_scale
from descant.models.zipformer.edits import Regularisers

GROUP_WIDTH = 4
NO_TOKEN = -1


class Decoder(nn.Module):
    """Sums up the last `context_size` tokens. A search starts from the context (-1, ..., -1, blank)."""

    def __init__(self, vocab_size: int, dim: int, context_size: int, edits: Regularisers) -> None:
        super().__init__()
        self.context_size = context_size
        self.embedding = nn.Embedding(vocab_size, dim)
        self.conv = None
        if context_size > 1:
            self.conv = nn.Conv1d(dim, dim, context_size, groups=dim // GROUP_WIDTH, bias=False)
        self.balance_embedded = edits.balancer((0, 1), (0.5, 1), rate=0.05)
        self.balance_output = edits.balancer((0, 1), (0.5, 1), rate=0.05)

    def forward(self, tokens: Tensor, controls: Controls | None = None, valid: Tensor | None = None) -> Tensor:
        """Tokens (N, U), the blank first, to (N, U, D). Gradient edits use the positions that are `valid` (N, U)."""
        valid = torch.ones_like(tokens, dtype=torch.bool) if valid is None else valid.bool()
        x = self._embed(tokens)
        if self.balance_embedded is not None:
            x = self.balance_embedded(x, controls, valid)
        if self.conv is None:
            return x
        history = functional.pad(x, (0, 0, self.context_size - 1, 0))
        x = _convolve([history[:, age : age + x.shape[1]] for age in range(self.context_size)], self.conv.weight)
        return x if self.balance_output is None else self.balance_output(x, controls, valid)

    def step(self, contexts: Tensor) -> Tensor:
        """Contexts (..., context_size), oldest token first and -1 where there is none yet, to (..., D)."""
        embedded = list(self._embed(contexts).unbind(-2))
        return embedded[0] if self.conv is None else _convolve(embedded, self.conv.weight)

    def _embed(self, tokens: Tensor) -> Tensor:
        return self.embedding(tokens.clamp(min=0)) * (tokens != NO_TOKEN)[..., None]


def _convolve(taps: list[Tensor], weight: Tensor) -> Tensor:
    """The grouped convolution and its ReLU, from one input (..., D) per tap of weight (D, GROUP_WIDTH, taps)."""
    groups = (-1, GROUP_WIDTH)
    windows = torch.stack(taps, dim=-1).unflatten(-2, groups)
    return torch.einsum("...gic,goic->...go", windows, weight.unflatten(0, groups)).flatten(-2).relu()


class Joiner(nn.Module):
    """Callers apply the two projections themselves, once per frame and token, before pairing them."""

    def __init__(self, encoder_dim: int, decoder_dim: int, dim: int, vocab_size: int) -> None:
        super().__init__()
        self.encoder_proj = with_initial_scale(nn.Linear(encoder_dim, dim), 0.25)
        self.decoder_proj = with_initial_scale(nn.Linear(decoder_dim, dim), 0.25)
        self.output_linear = nn.Linear(dim, vocab_size)

    def forward(self, projected_encoder: Tensor, projected_decoder: Tensor) -> Tensor:
        """Two tensors (..., J) that broadcast, to logits (..., V)."""
        return self.output_linear((projected_encoder + projected_decoder).tanh_())
