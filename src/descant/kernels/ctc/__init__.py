"""The CTC recursion, over the 2S + 1 states blank, y[0], blank, y[1], …, blank."""

from typing import Any

from torch import Tensor

from descant.kernels.backend import differentiate, operation, sum_dtype
from descant.kernels.checks import check_symbols


def _check(log_probs: Tensor, symbols: Tensor, boundary: Tensor, blank: int) -> None:
    check_symbols(symbols, boundary, *log_probs.shape[1:])


@operation(_check)
def ctc(log_probs: Tensor, symbols: Tensor, boundary: Tensor, blank: int) -> tuple[Tensor, Tensor]:
    """The scores (B,) and their derivative by `log_probs` (B, T, V); -inf and zeros for an utterance without a path.

    Each boundary must begin at (0, 0).
    """
    scores = log_probs.new_empty(log_probs.shape[0], dtype=sum_dtype(log_probs))
    return scores, scores.new_empty(log_probs.shape)


def _backward(*saved: Any) -> tuple[Tensor]:
    *_, occupancy, grad = saved
    return (occupancy * grad.reshape(-1, 1, 1),)


differentiate("ctc", _backward, outputs=1)
