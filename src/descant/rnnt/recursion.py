"""From arc weights to scores and losses."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from descant.errors import DescantError
from descant.kernels.backend import sum_dtype
from descant.kernels.lattice import lattice
from descant.rnnt.arguments import RNNT_TYPES, as_boundary, check_choice, check_floats


def constrain(px: Tensor, py: Tensor, rnnt_type: str) -> Tensor:
    """`px` for this type: in the constrained one, a token also pays for the blank that follows it on its frame."""
    check_choice("rnnt_type", rnnt_type, RNNT_TYPES)
    return px[:, : py.shape[1] - 1] + py[:, 1:] if rnnt_type == "constrained" else px


def end_tokens(px: Tensor, boundary: Tensor, rnnt_type: str) -> Tensor:
    """`px` with the regular type's rule that no token follows the last frame."""
    if rnnt_type != "regular":
        return px
    return px.masked_fill(torch.arange(px.shape[2], device=px.device) == boundary[:, 3, None, None], -math.inf)


def lattice_losses(
    px: Tensor, py: Tensor, ranges: Tensor | None, boundary: Tensor, tokens: int, rnnt_type: str, delay_penalty: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The losses (B,), and the occupancy of the token and blank arcs."""
    px = constrain(px, py, rnnt_type)
    if delay_penalty > 0:
        middle = (boundary[:, 3, None, None].to(px.dtype) - 1) / 2
        px = px + delay_penalty * (middle - torch.arange(px.shape[2], device=px.device))
    scores, px_grad, py_grad = lattice(px, py, ranges, boundary, tokens, rnnt_type != "regular")
    return -scores, px_grad, py_grad


def is_modified(px: Tensor, py: Tensor, px_name: str = "px", py_name: str = "py") -> bool:
    """Check a lattice's shapes, and tell its type from them."""
    check_floats(px_name, px, B=None, S=None, T=None)
    check_floats(py_name, py, px, B=px.shape[0], rows=px.shape[1] + 1, T=None)
    if px.shape[2] != py.shape[2] and px.shape[2] != py.shape[2] + 1:
        raise DescantError(
            f"`{px_name}` has {px.shape[2]} frame{'s' * (px.shape[2] != 1)} and `{py_name}` has {py.shape[2]}.",
            f"Give `{px_name}` one frame more for the regular type, and the same number for the others.",
        )
    return bool(px.shape[2] == py.shape[2])


def mutual_information_recursion(
    px: Tensor, py: Tensor, boundary: Tensor | None = None, return_grad: bool = False
) -> Any:
    """The log-sum over all paths (B,), for `py` (B, S+1, T) and `px` (B, S, T+1), or (B, S, T) for the modified type.

    With `return_grad` the result is (scores, (px_grad, py_grad)): each arc's occupancy.
    """
    modified, dtype = is_modified(px, py), sum_dtype(px, py)
    boundary = as_boundary(boundary, px, px.shape[1], py.shape[2])
    scores, px_grad, py_grad = lattice(px.to(dtype), py.to(dtype), None, boundary, px.shape[1], modified)
    return (scores, (px_grad, py_grad)) if return_grad else scores


def joint_mutual_information_recursion(
    px: Sequence[Tensor], py: Sequence[Tensor], boundary: Tensor | None = None
) -> Tensor:
    """Split the score of N summed terms into (N, B): each term's occupancy-weighted sum.

    The first is adjusted so that they add up to the score. Only their total has a meaningful gradient.
    """
    if len(px) != len(py) or len(px) == 0:
        raise DescantError(
            f"`px` has {len(px)} term{'s' * (len(px) != 1)} and `py` has {len(py)}.",
            "Give both the same number, at least 1.",
        )
    scores, (px_grad, py_grad) = mutual_information_recursion(
        sum(px[1:], px[0]), sum(py[1:], py[0]), boundary, return_grad=True
    )

    def expected(term: Tensor, occupancy: Tensor) -> Tensor:
        return (term.where(occupancy != 0, 0.0) * occupancy).sum((1, 2))

    parts = torch.stack([expected(x, px_grad) + expected(y, py_grad) for x, y in zip(px, py, strict=True)])
    return torch.cat([parts[:1] + (scores - parts.sum(0)).detach(), parts[1:]])
