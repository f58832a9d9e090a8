"""A fitted linear map from a speaker network's statistics to an embedding.

A network that has met few speakers tells them apart by their microphones too, most of all in its last layer. The map
takes that layer's place. It is within-class covariance normalisation (Hatch et al., 2006), followed by a reduction to
the directions in which recordings differ most.

Each step is continuous in the data. Eigenvectors are never used as a basis, since their signs and order would turn a
rounding error, such as another number of devices makes, into another model.
"""

import torch
from torch import Tensor, nn

SHRINKAGE = 3.0
"""Added to every variance within a speaker, in units of their mean, so that a small one is not magnified by chance."""
DAMPING = 0.25
"""A direction is divided by this power of its variance, so that a few large ones, such as sex, do not decide alone."""
SELECTIVITY = 8
"""How sharply the directions of large variance are preferred, where the embedding has no room for all."""
LEAST_VARIANCE, LEAST_PREFERENCE = 1e-2, 1e-3


class Whitening(nn.Module):
    """Until it is fitted, it takes the mean of the views, and adds up the columns for which there is no room."""

    mean: Tensor
    projection: Tensor

    def __init__(self, views: int, width: int, output_dim: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(views, width))
        self.register_buffer("projection", _folding(width, output_dim).repeat(views, 1) / views)

    def forward(self, statistics: Tensor) -> Tensor:
        """(N, views, width) to (N, output_dim)."""
        with torch.autocast(statistics.device.type, enabled=False):
            return (statistics - self.mean).flatten(1) @ self.projection


def fit_whitening(statistics: Tensor, speakers: Tensor, output_dim: int) -> dict[str, Tensor]:
    """The buffers of `Whitening`, from finite statistics (N, views, width) and the number of each row's speaker."""
    mean = statistics.double().mean(0)
    centred = statistics - mean
    within = torch.block_diag(*(_within_speakers(view, speakers) for view in centred.unbind(1)))
    variances, directions = _principal_axes(centred.flatten(1) @ within)
    damped = directions * (1 + variances) ** -DAMPING
    projection = within @ damped @ _strongest(variances, directions, output_dim)
    return {"mean": mean.float(), "projection": projection.float()}


def _within_speakers(rows: Tensor, speakers: Tensor) -> Tensor:
    """The symmetric matrix that shrinks what differs among one speaker's rows: words, room and channel."""
    sums = rows.new_zeros(int(speakers.max()) + 1, rows.shape[1]).index_add_(0, speakers, rows)
    variances, directions = _principal_axes(rows - sums[speakers] / speakers.bincount()[speakers, None])
    return directions * (variances + SHRINKAGE * variances.mean()).clamp(min=1e-12).rsqrt() @ directions.T


def _strongest(variances: Tensor, directions: Tensor, count: int) -> Tensor:
    """(axes, count): orthonormal mixtures of the axes, mostly of the `count` largest (Halko et al., 2011)."""
    kept = min(count, len(variances))
    preference = (variances / (variances + variances[-kept] + LEAST_VARIANCE)) ** SELECTIVITY + LEAST_PREFERENCE
    basis, triangle = torch.linalg.qr(preference[:, None] * directions.T @ _folding(len(variances), kept).double())
    return nn.functional.pad(basis * triangle.diagonal().sign(), (0, count - kept))


def _principal_axes(centred: Tensor) -> tuple[Tensor, Tensor]:
    """The variances in rising order, and their directions as columns."""
    variances, directions = torch.linalg.eigh(centred.T @ centred / len(centred))
    return variances.clamp(min=0), directions


def _folding(inputs: int, outputs: int) -> Tensor:
    return (torch.arange(inputs)[:, None] % outputs == torch.arange(outputs)).float()
