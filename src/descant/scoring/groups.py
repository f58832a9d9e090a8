"""Dividing a test set by speaker, by duration or by a column of its manifest."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from descant.data.readers.columns import read_columns
from descant.data.utterance import Utterance
from descant.errors import DescantError
from descant.messages import list_some

OF_EVERY_MANIFEST = ("speaker", "duration")
MOST_DISTINCT_NUMBERS = 10
RANGES = 5
_NUMBER = re.compile(r"[-+]?\d{1,15}([.,]\d+)?([eE][-+]?\d{1,2})?")

Groups = dict[str, list[int]]
"""The rows of each group, in the order in which groups are shown. Rows without a value have the name ""."""


def group_utterances(utterances: Sequence[Utterance], manifest: Path, names: Iterable[str]) -> dict[str, Groups]:
    """By each of these columns, whose names may be given in any letter case."""
    wanted = {name: name.strip().casefold() for name in names}
    own = set(wanted.values()).difference(OF_EVERY_MANIFEST)
    known, values = read_columns(manifest, own) if own else ([], {})
    groups = {}
    for name, key in wanted.items():
        if key == "duration":
            groups[name] = _by_duration(utterances)
            continue
        if key != "speaker" and key not in values:
            existing = list_some(list(dict.fromkeys([*OF_EVERY_MANIFEST, *known])), 60)
            raise DescantError(f"{manifest} has no column {name!r} to group by.", f"Choose one of: {existing}.")
        cells = [each.speaker if key == "speaker" else values[key].get(each.id, "") for each in utterances]
        if not any(cells):
            raise DescantError(f"No utterance in {manifest} has a value for {name!r}.", "Fill in that column.")
        groups[name] = _by_value(cells) if key == "speaker" else _by_range(cells) or _by_value(cells)
    return groups


def _by_duration(utterances: Sequence[Utterance]) -> Groups:
    """In ranges that double, and so are the same for every test set."""
    rows = _rows_of(max(0, math.frexp(each.duration)[1]) for each in utterances)
    return {f"{2**power // 2} to {2**power} s": rows[power] for power in sorted(rows)}


def _by_value(cells: Sequence[str]) -> Groups:
    def order(cell: str) -> tuple[bool, float, str]:
        return not cell, _number(cell) if _NUMBER.fullmatch(cell) else math.inf, cell

    rows = _rows_of(cells)
    return {cell: rows[cell] for cell in sorted(rows, key=order)}


def _by_range(cells: Sequence[str]) -> Groups | None:
    """For a measurement, such as an SNR. Whole numbers may be ids, and are left as they are."""
    distinct = set(cells) - {""}
    if len(distinct) <= MOST_DISTINCT_NUMBERS or not all(map(_NUMBER.fullmatch, distinct)):
        return None
    if all(_number(cell).is_integer() for cell in distinct):
        return None
    numbers = [_number(cell) for cell in cells if cell]
    edges = np.quantile(numbers, np.arange(1, RANGES) / RANGES)
    rows = _rows_of(int(np.searchsorted(edges, _number(cell))) if cell else RANGES for cell in cells)

    def name(place: int) -> str:
        held = [cells[row] for row in rows[place]]
        return "" if place == RANGES else f"{min(held, key=_number)} to {max(held, key=_number)}"

    return {name(place): rows[place] for place in sorted(rows)}


def _number(cell: str) -> float:
    return float(cell.replace(",", "."))


def _rows_of(keys: Iterable) -> dict:
    rows = defaultdict(list)
    for row, key in enumerate(keys):
        rows[key].append(row)
    return rows
