"""The transducer's recursion: the log-sum over all paths through a lattice, and each arc's occupancy."""

from typing import Any

from torch import Tensor

from descant.kernels.backend import differentiate, operation
from descant.kernels.checks import check_boundary


def _check(px: Tensor, py: Tensor, ranges: Tensor | None, boundary: Tensor, tokens: int, modified: bool) -> None:
    check_boundary(boundary, tokens, py.shape[2])


@operation(_check)
def lattice(
    px: Tensor, py: Tensor, ranges: Tensor | None, boundary: Tensor, tokens: int, modified: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The scores (B,) and their derivatives by `px` and `py`; -inf and zeros for an utterance without a path.

    `py` is (B, R, T). `px` has R or R - 1 rows, and T columns, or T + 1 if tokens may follow the last frame. A token
    arc also advances the frame if `modified`. `tokens` is S.
    """
    return px.new_empty(px.shape[0]), px.new_empty(px.shape), py.new_empty(py.shape)


def _backward(*saved: Any) -> tuple[Tensor, Tensor]:
    *_, px_grad, py_grad, grad = saved
    grad = grad.reshape(-1, 1, 1)
    return px_grad * grad, py_grad * grad


differentiate("lattice", _backward, outputs=1)
