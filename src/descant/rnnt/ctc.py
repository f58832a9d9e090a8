"""A CTC loss that is deterministic and reads nothing back to the host."""

import math

from torch import Tensor

from descant.kernels.ctc import ctc
from descant.rnnt.arguments import as_indices, boundary_from_lengths, check_blank, check_floats, reduce


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """As `torch.nn.functional.ctc_loss`, but with `log_probs` (B, T, V) batch first, and `targets` (B, S) padded.

    As there, "mean" first divides each loss by its number of targets. An utterance with too few frames has an
    infinite loss (0 with `zero_infinity`), and either way a zero gradient.
    """
    check_floats("log_probs", log_probs, B=None, T=None, V=None)
    batch, _, classes = log_probs.shape
    check_blank(blank, classes)
    targets = as_indices("targets", targets, log_probs, B=batch, S=None)
    frames = as_indices("input_lengths", input_lengths, log_probs, B=batch)
    tokens = as_indices("target_lengths", target_lengths, log_probs, B=batch)
    losses = -ctc(log_probs, targets, boundary_from_lengths(tokens, frames), blank)[0]
    if zero_infinity:
        losses = losses.masked_fill(losses == math.inf, 0.0)
    return reduce(losses / tokens.clamp(min=1) if reduction == "mean" else losses, reduction)
