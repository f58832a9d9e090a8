"""Choosing, for each frame, the lattice rows that the pruned loss keeps."""

from torch import Tensor

from descant.kernels.backend import operation
from descant.kernels.checks import check_boundary


def _check(px_grad: Tensor, py_grad: Tensor, boundary: Tensor, width: int, max_rise: int) -> None:
    check_boundary(boundary, px_grad.shape[1], py_grad.shape[2])


@operation(_check)
def prune_ranges(px_grad: Tensor, py_grad: Tensor, boundary: Tensor, width: int, max_rise: int) -> Tensor:
    """Ranges (B, T, width) whose starts begin at 0, never fall, and rise by at most `max_rise` a frame."""
    return boundary.new_empty(py_grad.shape[0], py_grad.shape[2], width)
