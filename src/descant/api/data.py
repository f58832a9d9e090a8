"""The data of a call: manifests, or rows that the program holds."""

import os
from collections.abc import Iterable, Mapping
from itertools import chain, islice
from typing import Any, Protocol

from descant.arguments import describe
from descant.errors import DescantError


class Table(Protocol):
    """A Hugging Face or torch data set, or a pandas, Polars or Arrow table."""

    def __len__(self) -> int: ...

    def __getitem__(self, key: Any, /) -> Any: ...


Data = str | os.PathLike[str] | Iterable[Mapping[str, Any]] | Table

_TAKEN = 'Give the path of a manifest, a list of rows such as {"audio": "a.wav", "text": "hello"}, or a data set.'


def data_sets(given: Any, argument: str) -> list[Any]:
    """Each is a path or holds rows. A list of dicts is one set of data, and any other list is several."""
    if isinstance(given, str | os.PathLike) or _is_table(given):
        return [given]
    _refuse_unless_rows(given, argument)
    items = iter(given)
    if (first := list(islice(items, 1))) and _is_row(first[0]):
        return [chain(first, items)]
    sets = [*first, *items]
    for place, each in enumerate(sets):
        if not (isinstance(each, str | os.PathLike) or _is_table(each)):
            _refuse_unless_rows(each, f"{argument}[{place}]")
    return sets


def as_manifests(sets: Iterable[Any], argument: str, reads_audio: bool) -> list[str]:
    """Rows are written to the cache."""
    paths = []
    for place, each in enumerate(sets, 1):
        if not isinstance(each, str | os.PathLike):
            from descant.data.in_memory import manifest_of  # Late, so that a bad setting is refused without NumPy.

            each = manifest_of(each, argument if place == 1 else f"{argument}-{place}", reads_audio=reads_audio)
        paths.append(os.fspath(each))
    return paths


def _is_table(given: object) -> bool:
    if isinstance(given, Mapping):
        return False
    only_indexed = hasattr(given, "__getitem__") and hasattr(given, "__len__") and not isinstance(given, Iterable)
    return only_indexed or hasattr(given, "columns") or hasattr(given, "cast_column")


def _is_row(item: object) -> bool:
    return isinstance(item, Mapping) and not hasattr(item, "cast_column")


def _refuse_unless_rows(given: Any, argument: str) -> None:
    if isinstance(given, Mapping) and hasattr(given, "cast_column"):
        splits = ", ".join(map(str, given))
        raise DescantError(f"`{argument}` has several splits: {splits}.", 'Give one split, such as dataset["train"].')
    if not isinstance(given, Iterable) or isinstance(given, Mapping | bytes):
        raise DescantError(f"Cannot use {describe(given)} as `{argument}`.", _TAKEN)
