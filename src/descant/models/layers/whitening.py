"""Within-class covariance normalisation (Hatch et al., 2006) of speaker embeddings, from running statistics."""

from typing import Self

import torch
from torch import Tensor, nn

MOMENTUM = 0.05
SHRINKAGE = 0.3
"""Added to every variance, as a share of their mean, so that directions that hardly vary are not magnified."""


class WithinSpeakerWhitening(nn.Module):
    """Centres embeddings, and shrinks the directions in which one speaker's embeddings differ: words, room and channel.

    Like BatchNorm it gathers statistics while the network trains, so every checkpoint has them and no further pass
    through the data is needed. It takes no part in the loss.
    """

    mean: Tensor
    covariance: Tensor
    centroids: Tensor
    transform: Tensor

    def __init__(self, dim: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(dim))
        self.register_buffer("covariance", torch.zeros(dim, dim))
        self.register_buffer("centroids", torch.zeros(classes, dim))
        self.register_buffer("transform", torch.eye(dim), persistent=False)

    def forward(self, embeddings: Tensor) -> Tensor:
        """(N, D), in evaluation."""
        with torch.autocast(embeddings.device.type, enabled=False):
            return (embeddings - self.mean) @ self.transform

    @torch.no_grad()
    def track(self, embeddings: Tensor, labels: Tensor, weights: Tensor) -> None:
        """Embeddings (N, D) are compared with their classes' earlier ones, as a batch seldom holds a class twice."""
        with torch.autocast(embeddings.device.type, enabled=False):
            embeddings, count = embeddings.float() * weights[:, None], weights.sum().clamp(min=1)
            members = (labels[:, None] == torch.arange(len(self.centroids), device=labels.device)) * weights[:, None]
            deviations = embeddings - members @ self.centroids
            self.mean.lerp_(embeddings.sum(0) / count, MOMENTUM)
            self.covariance.lerp_(deviations.T @ deviations / count, MOMENTUM)
            self.centroids += members.T @ deviations / members.sum(0).clamp(min=1)[:, None]

    def train(self, mode: bool = True) -> Self:
        """Evaluation begins with the factorisation, which neither a training step nor an exported graph can hold."""
        if not mode:
            covariance = self.covariance.cpu().double()
            identity = torch.eye(len(covariance), dtype=torch.float64)
            scaled = covariance / covariance.diagonal().mean().clamp(min=1e-30)
            lower = torch.linalg.cholesky_ex(scaled + SHRINKAGE * identity).L
            self.transform.copy_(torch.linalg.solve_triangular(lower, identity, upper=False).T)
        return super().train(mode)
