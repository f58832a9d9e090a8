import math
from typing import Any

import torch
from torch import Tensor

from descant.kernels.backend import sum_dtype
from descant.kernels.plain_tools import arc_masks, pick, pull_back


def simple_arcs(
    lm: Tensor, am: Tensor, symbols: Tensor, boundary: Tensor, blank: int, scale: float, lm_scale: float, px_frames: int
) -> tuple[Tensor, ...]:
    """Takes the product in float64 instead of repairing it, which holds for peaks up to 700 above the rest."""
    dtype, frames = sum_dtype(lm, am), am.shape[1]
    s, t = torch.arange(lm.shape[1], device=lm.device), torch.arange(frames, device=lm.device)
    has_token, has_blank = arc_masks(boundary, s[:, None], t)
    has_row, has_frame = has_blank.any(2), has_blank.any(1)
    lm, am = lm.double().where(has_row[..., None], 0.0), am.double().where(has_frame[..., None], 0.0)
    lm_norm, am_norm = lm.logsumexp(2), am.logsumexp(2)
    lm, am = lm - lm_norm[..., None], am - am_norm[..., None]
    overlap = (lm.exp() @ am.exp().mT).log()

    am_tokens = pick(am, symbols[:, None].expand(-1, frames, -1)).mT
    px = scale * (am_tokens - overlap[:, :-1]) + (scale + lm_scale) * pick(lm[:, :-1], symbols[..., None])
    py = scale * (am[:, None, :, blank] - overlap) + (scale + lm_scale) * lm[:, :, blank, None]
    px = torch.nn.functional.pad(px.where(has_token[:, :-1], -math.inf), (0, px_frames - frames), value=-math.inf)
    outputs = px, py.where(has_blank, -math.inf), overlap * has_blank, lm_norm * has_row, am_norm * has_frame
    return tuple(output.to(dtype).contiguous() for output in outputs)


def simple_arcs_backward(lm: Tensor, am: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    *settings, _, _, _, px_grad, py_grad = rest
    return pull_back(lambda lm, am: simple_arcs(lm, am, *settings)[:2], (lm, am), (px_grad, py_grad))[1]
