"""Choosing the lattice rows to keep, and gathering the joiner's inputs for them."""

import logging

import torch
from torch import Tensor

from descant.errors import DescantError
from descant.kernels.backend import sum_dtype
from descant.kernels.ranges import prune_ranges
from descant.rnnt.arguments import as_boundary, as_ranges, check_floats
from descant.rnnt.recursion import is_modified

logger = logging.getLogger(__name__)

_announced: set[str] = set()


def _widened(s_range: int, boundary: Tensor) -> int:
    """The range, raised if need be so that every utterance has a path. Reads the lengths back to the host."""
    if torch.compiler.is_compiling() or (boundary.is_cuda and torch.cuda.is_current_stream_capturing()):
        return s_range  # A graph's shapes cannot depend on values.
    lengths = [(tokens, frames) for _, _, tokens, frames in boundary.tolist() if frames > 0]
    needed, tokens, frames = max(((int((s - 1) / t) + 2, s, t) for s, t in lengths), default=(0, 0, 0))
    if needed > s_range and "widened" not in _announced:
        _announced.add("widened")
        logger.warning(
            f"An utterance of {tokens} symbols in {frames} frame{'s' * (frames != 1)} needs a wider prune range "
            f"than {s_range}, so its "
            f"batch uses {needed}. Later batches are widened without notice."
        )
    return max(s_range, needed)


def get_rnnt_prune_ranges(
    px_grad: Tensor, py_grad: Tensor, boundary: Tensor | None, s_range: int, *, widen: bool = True
) -> Tensor:
    """For each frame, the R consecutive rows (B, T, R) that hold most of the occupancy, joined up into a band.

    R is `s_range`, but at most S + 1. For the regular type, `widen` raises it until every utterance has a path, which
    takes a host read. Without `widen`, and in a compiled or captured graph, such an utterance gets an infinite loss.
    """
    modified = is_modified(px_grad, py_grad, "px_grad", "py_grad")
    tokens, dtype = px_grad.shape[1], sum_dtype(px_grad, py_grad)
    boundary = as_boundary(boundary, px_grad, tokens, py_grad.shape[2])
    if s_range < 1:
        raise DescantError(f"`s_range` is {s_range}.", "Keep at least one row a frame; 5 is usual.")
    if widen and not modified and s_range <= tokens:
        s_range = _widened(s_range, boundary)
    width = min(s_range, tokens + 1)
    return prune_ranges(px_grad.to(dtype), py_grad.to(dtype), boundary, width, 1 if modified else width - 1)


def do_rnnt_pruning(am: Tensor, lm: Tensor, ranges: Tensor) -> tuple[Tensor, Tensor]:
    """`am` (B, T, D) repeated R times, and `lm` (B, S+1, D) gathered at `ranges`; both (B, T, R, D)."""
    check_floats("am", am, B=None, T=None, D=None)
    check_floats("lm", lm, am, B=am.shape[0], rows=None, D=None)
    ranges = as_ranges(ranges, am)
    batch, rows, _ = lm.shape
    # An embedding's backward pass is deterministic, and far smaller than that of a gather over (B, T, S+1, D).
    positions = ranges.clamp(0, rows - 1) + rows * torch.arange(batch, device=lm.device)[:, None, None]
    return am[:, :, None].expand(-1, -1, ranges.shape[2], -1), torch.nn.functional.embedding(
        positions, lm.flatten(0, 1)
    )
