"""Error rates and their intervals as tables, for the terminal and for pages."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.cells import cell_len

from descant.messages import printable
from descant.scoring.intervals import CONFIDENCE

Figures = Mapping[str, Any]
Table = tuple[Sequence[str], Sequence[Sequence[str]]]
"""The heading and the rows."""

INTERVAL = f"{CONFIDENCE:.0%} interval"
_COUNTS = ("utterances", "words", "substitutions", "deletions", "insertions")


def with_interval(figures: Figures, rate: str) -> str:
    return f"{figures[rate]:.2f}" + (f" ({_interval(figures, rate)})" if f"{rate}_low" in figures else "")


def interval_method(figures: Figures) -> str:
    """Empty if there is no interval."""
    units = [unit for unit in ("speakers", "utterances") if f"resampled_{unit}" in figures]
    return "".join(f"{INTERVAL}s, from resampling {figures[f'resampled_{unit}']:,} {unit}" for unit in units)


def group_table(column: str, groups: Sequence[Figures]) -> Table:
    metric = next(name for name in groups[0] if name != "group")
    return (column, metric, INTERVAL, "cer", *_COUNTS), [
        (
            "(none)" if each["group"] is None else each["group"],
            f"{each[metric]:.2f}",
            _interval(each, metric) if f"{metric}_low" in each else "",
            f"{each['cer']:.2f}",
            *(str(each[name]) for name in _COUNTS),
        )
        for each in groups
    ]


def as_lines(table: Table) -> Iterator[str]:
    """The first column is aligned to the left, and the others to the right."""
    rows = [list(map(printable, row)) for row in (table[0], *table[1])]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        yield "  ".join([row[0] + gaps[0], *map(str.__add__, gaps[1:], row[1:])]).rstrip()


def _interval(figures: Figures, rate: str) -> str:
    return f"{figures[f'{rate}_low']:.2f} to {figures[f'{rate}_high']:.2f}"
