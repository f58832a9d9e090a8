"""Checks that read the values of index tensors. Where they are skipped, a bad utterance gets a NaN loss instead."""

import numpy as np
from torch import Tensor

from descant.errors import DescantError


def check_boundary(boundary: Tensor, tokens: int, frames: int) -> None:
    rows = boundary.cpu().numpy()
    first, last = rows[:, :2], rows[:, 2:]
    bad = np.flatnonzero(((first < 0) | (first > last) | (last > (tokens, frames))).any(axis=1))
    if bad.size:
        raise DescantError(
            f"Utterance {bad[0]} has the boundary {rows[bad[0]].tolist()} (first symbol, first frame, symbols, "
            f"frames), which does not lie within the batch's {tokens} symbols and {frames} frames.",
            "Give each utterance's own lengths, counting frames after subsampling.",
        )


def check_symbols(symbols: Tensor, boundary: Tensor, frames: int, classes: int) -> None:
    """Check the boundary, and the symbols within it; padding may hold anything."""
    check_boundary(boundary, symbols.shape[1], frames)
    values, rows = symbols.cpu().numpy(), boundary.cpu().numpy()
    position = np.arange(values.shape[1])
    bad = np.argwhere(((values < 0) | (values >= classes)) & (rows[:, :1] <= position) & (position < rows[:, 2:3]))
    if bad.size:
        utterance, index = bad[0]
        raise DescantError(
            f"Symbol {index} of utterance {utterance} is {values[utterance, index]}, but there are {classes} classes.",
            f"Use ids from 0 to {classes - 1}; check that the tokenizer and the output layer have the same size.",
        )


def check_ranges(ranges: Tensor | None, boundary: Tensor, tokens: int) -> None:
    if ranges is None:
        return
    values, rows = ranges.cpu().numpy(), boundary.cpu().numpy()
    frame = np.arange(values.shape[1])
    wrong = (values[..., 0] < 0) | (values[..., -1] > tokens) | (np.diff(values) != 1).any(axis=2)
    bad = np.argwhere(wrong & (rows[:, 1:2] <= frame) & (frame < rows[:, 3:]))
    if bad.size:
        utterance, index = bad[0]
        raise DescantError(
            f"The range of utterance {utterance} at frame {index} is {values[utterance, index].tolist()}, which is not "
            f"a run of consecutive positions from 0 to {tokens}.",
            "Pass the ranges that get_rnnt_prune_ranges gave for this batch.",
        )
