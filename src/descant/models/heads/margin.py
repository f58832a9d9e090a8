"""Additive angular margin softmax (Deng et al., 2019)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

# Keeps the gradient of the sine finite. It would round to 1 in half precision, which is why none is used here.
MAX_COSINE = 1 - 1e-7


class MarginSoftmax(nn.Module):
    def __init__(self, embedding_dim: int, classes: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(classes, embedding_dim))
        if classes:
            nn.init.xavier_uniform_(self.weight)

    def forward(
        self, embeddings: Tensor, labels: Tensor, weights: Tensor, margin: Tensor, scale: float
    ) -> tuple[Tensor, Tensor]:
        """The classes' scores (N, classes), and each row's loss (N,). A row of weight 0 affects no other row."""
        cosines = self.cosines(embeddings)
        return cosines, margin_losses(cosines, labels, margin, scale)

    def cosines(self, embeddings: Tensor) -> Tensor:
        """(N, D) to (N, classes), in float32 also under autocast."""
        with torch.autocast(embeddings.device.type, enabled=False):
            return functional.normalize(embeddings.float()) @ functional.normalize(self.weight.float()).T


def margin_losses(cosines: Tensor, labels: Tensor, margin: Tensor, scale: float) -> Tensor:
    """(N,): the cross entropy once each row's angle to its own class is wider by `margin`, in radians."""
    cosines = cosines.clamp(-MAX_COSINE, MAX_COSINE)
    is_own = labels[:, None] == torch.arange(cosines.shape[1], device=cosines.device)
    own = (cosines * is_own).sum(1)
    widened = own * margin.cos() - (1 - own.square()).sqrt() * margin.sin()
    # Past an angle of π the cosine would rise again, so there a constant is subtracted instead.
    own = torch.where(own > -margin.cos(), widened, own - margin * margin.sin())
    return (scale * torch.where(is_own, own[:, None], cosines)).logsumexp(1) - scale * own
