"""The x-vector's classifier (Snyder et al., 2018): a hidden layer and a plain softmax, with no margin."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from descant.models.layers.batch_norm import MaskedBatchNorm


class PlainSoftmax(nn.Module):
    def __init__(self, embedding_dim: int, classes: int) -> None:
        super().__init__()
        self.input_norm = MaskedBatchNorm(embedding_dim)
        self.hidden, self.hidden_norm = nn.Linear(embedding_dim, embedding_dim), MaskedBatchNorm(embedding_dim)
        # An imported model has no classes, and nn.Linear would warn of that.
        bound = embedding_dim**-0.5
        self.output_weight = nn.Parameter(torch.empty(classes, embedding_dim).uniform_(-bound, bound))
        self.output_bias = nn.Parameter(torch.zeros(classes))

    def forward(
        self, embeddings: Tensor, labels: Tensor, weights: Tensor, margin: Tensor, scale: float
    ) -> tuple[Tensor, Tensor]:
        """As `MarginSoftmax`, but the scores are logits, and `margin` and `scale` are not used."""
        with torch.autocast(embeddings.device.type, enabled=False):
            real = (weights > 0)[:, None]
            x = self.input_norm(functional.leaky_relu(embeddings.float()), real)
            x = self.hidden_norm(functional.leaky_relu(self.hidden(x)), real)
            logits = functional.linear(x, self.output_weight, self.output_bias)
            is_own = labels[:, None] == torch.arange(logits.shape[1], device=logits.device)
            return logits, logits.logsumexp(1) - (logits * is_own).sum(1)
