import torch
from torch import Tensor
from torch.nn.functional import pad

from descant.kernels.plain_tools import IMPOSSIBLE, arc_masks, finish_scores, is_sound, pull_back, spread_band


def scores(px: Tensor, py: Tensor, ranges: Tensor | None, boundary: Tensor, tokens: int, modified: bool) -> Tensor:
    """α(s, t) = logaddexp(α(s, t-1) + py[s, t-1], α(s-1, u) + px[s-1, u]), where u is t - 1 if `modified`, else t.

    Step k holds the nodes that lie k arcs from the origin: a frame if `modified`, else an anti-diagonal.
    """
    batch, _, frames = py.shape
    slant = 0 if modified else 1
    s = torch.arange(tokens + 1, device=py.device)[:, None]
    t = torch.arange(frames + slant * tokens + 1, device=py.device) - slant * s

    def by_step(arcs: Tensor, allowed: Tensor) -> tuple[Tensor, ...]:
        arcs = spread_band(pad(arcs, (0, 0, 0, 1), value=IMPOSSIBLE), ranges, tokens + 1, IMPOSSIBLE)
        arcs = pad(arcs, (0, 1), value=IMPOSSIBLE).gather(2, t.clamp(0, arcs.shape[2]).expand(batch, -1, -1))
        return arcs.where(allowed, IMPOSSIBLE).clamp(min=IMPOSSIBLE).unbind(2)

    px_boundary = torch.cat([boundary[:, :3], boundary[:, 3:] + px.shape[2] - frames], dim=1)
    token_arcs, blank_arcs = by_step(px, arc_masks(px_boundary, s, t)[0]), by_step(py, arc_masks(boundary, s, t)[1])
    first_s, first_t, last_s, last_t = boundary[:, :, None, None].unbind(1)
    is_first = (s == first_s) & (t == first_t)
    alpha, history = py.new_full((batch, tokens + 1), IMPOSSIBLE), []
    for token, blank, starts in zip(token_arcs, blank_arcs, is_first.unbind(2), strict=True):
        alpha = alpha.masked_fill(starts, 0.0)
        history.append(alpha)
        alpha = torch.logaddexp(alpha + blank, pad(alpha + token, (1, -1), value=IMPOSSIBLE))
    last = torch.stack(history, dim=2).where((s == last_s) & (t == last_t), 0.0).sum((1, 2))
    return finish_scores(last, is_sound(boundary, tokens, frames))


def lattice(
    px: Tensor, py: Tensor, ranges: Tensor | None, boundary: Tensor, tokens: int, modified: bool
) -> tuple[Tensor, ...]:
    total, grads = pull_back(
        lambda px, py: scores(px.double(), py.double(), ranges, boundary, tokens, modified).to(px.dtype),
        (px, py),
        px.new_ones(len(px)),
    )
    return total, *grads
