"""`rnnt_loss` with the signature of `torchaudio.functional.rnnt_loss`."""

from typing import Any

import torch
from torch import Tensor

from descant.kernels.arcs import AS_GIVEN, SOFTMAX, logit_arcs, logit_arcs_backward
from descant.rnnt.arguments import as_indices, boundary_from_lengths, check_blank, check_floats, reduce
from descant.rnnt.recursion import lattice_losses


class _Loss(torch.autograd.Function):
    """One node for the whole loss, because `clamp` bounds each utterance's gradient before it is scaled."""

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, targets: Tensor, boundary: Tensor, blank: int, mode: int, clamp: float
    ) -> Tensor:
        px, py, norm = logit_arcs(logits, targets, None, boundary, blank, mode)
        losses, px_grad, py_grad = lattice_losses(px, py, None, boundary, targets.shape[1], "regular", 0.0)
        ctx.save_for_backward(logits, targets, boundary, norm, px_grad, py_grad)
        ctx.options = blank, mode, clamp
        return losses

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        logits, targets, boundary, norm, px_grad, py_grad = ctx.saved_tensors
        blank, mode, clamp = ctx.options
        scale = -grad[:, None, None]
        result = logit_arcs_backward(
            logits, targets, None, boundary, blank, mode, norm, scale * px_grad, scale * py_grad
        )
        if clamp > 0:
            limit = (clamp * scale.abs()[..., None]).to(result.dtype)
            result.clamp_(-limit, limit)
        return result, None, None, None, None, None


def rnnt_loss(
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Tensor,
    target_lengths: Tensor,
    blank: int = -1,
    clamp: float = -1,
    reduction: str = "mean",
    fused_log_softmax: bool = True,
) -> Tensor:
    """The exact transducer loss of `logits` (B, T, S+1, V) and `targets` (B, S).

    A negative `blank` counts from the last class. A positive `clamp` bounds the gradient of each utterance's loss.
    Without `fused_log_softmax`, the logits are taken to be log-probabilities already.
    """
    check_floats("logits", logits, B=None, T=None, rows=None, V=None)
    batch, _, rows, classes = logits.shape
    blank = blank + classes if -classes <= blank < 0 else blank
    check_blank(blank, classes)
    targets = as_indices("targets", targets, logits, B=batch, S=rows - 1)
    boundary = boundary_from_lengths(
        as_indices("target_lengths", target_lengths, logits, B=batch),
        as_indices("logit_lengths", logit_lengths, logits, B=batch),
    )
    losses = _Loss.apply(logits, targets, boundary, blank, SOFTMAX if fused_log_softmax else AS_GIVEN, clamp)
    return reduce(losses, reduction)
