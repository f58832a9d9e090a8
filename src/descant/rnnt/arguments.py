"""Checks of types, shapes and options, none of which reads a tensor's values."""

import torch
from torch import Tensor

from descant.errors import DescantError

RNNT_TYPES = ("regular", "modified", "constrained")
_FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
_INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def _check_tensor(name: str, tensor: Tensor, dtypes: tuple[torch.dtype, ...], shape: dict[str, int | None]) -> None:
    if not isinstance(tensor, Tensor):
        raise DescantError(f"`{name}` is a {type(tensor).__name__}, not a tensor.", "Pass a padded torch.Tensor.")
    if tensor.dtype not in dtypes:
        raise DescantError(f"`{name}` has the dtype {tensor.dtype}.", f"Convert it with .to({dtypes[0]}).")
    if tensor.ndim != len(shape) or any(
        wanted is not None and size != wanted for size, wanted in zip(tensor.shape, shape.values(), strict=True)
    ):
        legend = ", ".join(axis if size is None else f"{axis}={size}" for axis, size in shape.items())
        raise DescantError(
            f"`{name}` has the shape {tuple(tensor.shape)}, where ({legend}) is needed.",
            "Check the order of the arguments and of their axes. S tokens make S + 1 rows: the first is the start.",
        )


def check_floats(name: str, tensor: Tensor, beside: Tensor | None = None, **shape: int | None) -> None:
    """Require a floating-point tensor with these axes (None for any size), on the same device as `beside`."""
    _check_tensor(name, tensor, _FLOATS, shape)
    if beside is not None and tensor.device != beside.device:
        raise DescantError(
            f"`{name}` is on {tensor.device}, but other inputs are on {beside.device}.", "Move them to one device."
        )


def as_indices(name: str, tensor: Tensor, beside: Tensor, **shape: int | None) -> Tensor:
    """An integer tensor with these axes, as int64 on the device of `beside`."""
    _check_tensor(name, tensor, _INTEGERS, shape)
    return tensor.to(beside.device, torch.int64)


def as_ranges(ranges: Tensor, beside: Tensor, rows: int | None = None) -> Tensor:
    """`ranges` (B, T, R), for `beside` (B, T, …)."""
    ranges = as_indices("ranges", ranges, beside, B=beside.shape[0], T=beside.shape[1], R=rows)
    if ranges.shape[2] == 0:
        raise DescantError("`ranges` keeps no rows.", "Pass the ranges that get_rnnt_prune_ranges gave for this batch.")
    return ranges


def as_boundary(boundary: Tensor | None, beside: Tensor, tokens: int, frames: int) -> Tensor:
    if boundary is not None:
        return as_indices("boundary", boundary, beside, B=beside.shape[0], corners=4)
    # Filled on the device: a copy from the host would wait for the GPU.
    whole = beside.new_zeros((beside.shape[0], 4), dtype=torch.int64)
    whole[:, 2].fill_(tokens)
    whole[:, 3].fill_(frames)
    return whole


def boundary_from_lengths(tokens: Tensor, frames: Tensor) -> Tensor:
    return torch.nn.functional.pad(torch.stack([tokens, frames], dim=1), (2, 0))


def without_padding(symbols: Tensor, boundary: Tensor, classes: int) -> Tensor:
    """`symbols` with any padding that is no class (-1, say) replaced by one that is."""
    position = torch.arange(symbols.shape[1], device=symbols.device)
    return symbols.where((boundary[:, :1] <= position) & (position < boundary[:, 2:3]), symbols.clamp(0, classes - 1))


def check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise DescantError(f"`{name}` is {value!r}.", f"Use one of {', '.join(map(repr, choices))}.")


def check_blank(blank: int, classes: int) -> None:
    if not 0 <= blank < classes:
        raise DescantError(
            f"The blank's id is {blank}, but there are {classes} classes.", f"Use an id from 0 to {classes - 1}."
        )


def reduce(losses: Tensor, reduction: str) -> Tensor:
    check_choice("reduction", reduction, ("none", "sum", "mean"))
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.mean()
