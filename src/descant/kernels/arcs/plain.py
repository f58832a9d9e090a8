import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from descant.kernels.arcs import AS_GIVEN, HAT
from descant.kernels.backend import sum_dtype
from descant.kernels.plain_tools import arc_masks, band_rows, pick, pull_back


def logit_arcs(
    logits: Tensor, symbols: Tensor, ranges: Tensor | None, boundary: Tensor, blank: int, mode: int
) -> tuple[Tensor, ...]:
    batch, frames, rows, classes = logits.shape
    s = band_rows(ranges, rows, logits.device).expand(batch, rows, frames)
    has_token, has_blank = arc_masks(boundary, s, torch.arange(frames, device=logits.device))
    logits = logits.transpose(1, 2).to(sum_dtype(logits)).where(has_blank[..., None], 0.0)
    emitted = pad(symbols, (0, 1)).gather(1, s.clamp(0, symbols.shape[1]).flatten(1)).view(batch, rows, frames, 1)
    px, py = pick(logits, emitted)[..., 0], logits[..., blank]
    if mode == HAT:
        norm = logits.masked_fill(torch.arange(classes, device=logits.device) == blank, -math.inf).logsumexp(3)
        px, py = px - norm + logsigmoid(-py), logsigmoid(py)
    else:
        norm = torch.zeros_like(py) if mode == AS_GIVEN else logits.logsumexp(3)
        px, py = px - norm, py - norm
    outputs = px.where(has_token, -math.inf), py.where(has_blank, -math.inf), norm.where(has_blank, 0.0)
    return tuple(output.contiguous() for output in outputs)


def logit_arcs_backward(logits: Tensor, *rest: Any) -> Tensor:
    *settings, _, px_grad, py_grad = rest
    return pull_back(lambda logits: logit_arcs(logits, *settings)[:2], (logits,), (px_grad, py_grad))[1][0]
