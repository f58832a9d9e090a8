"""The columns of a manifest that the index does not keep."""

import json
from collections.abc import Collection
from pathlib import Path

from descant.data.readers import Entry, Manifest, read_entries
from descant.settings import flatten


class _SecondReading(Manifest):
    keeps_columns = True

    def remark(self, words: str) -> None:
        """The first reading has made them."""


def read_columns(manifest: Path, wanted: Collection[str]) -> tuple[list[str], dict[str, dict[str, str]]]:
    """The names of all columns, in lower case, and the values by utterance id of the `wanted` ones that exist.

    A field inside a JSON object has a dotted name. Faults of the manifest are left to `Index.open`.
    """
    names: dict[str, None] = {}
    values: dict[str, dict[str, str]] = {}
    for entry in read_entries(_SecondReading(manifest)):
        if isinstance(entry, Entry) and entry.columns:
            for written, value in flatten(entry.columns).items():
                names[name := written.strip().casefold()] = None
                if name in wanted:
                    values.setdefault(name, {})[entry.utterance.id] = _as_text(value)
    return list(filter(None, names)), values


def _as_text(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_as_text, value))
    if isinstance(value, bool):
        return json.dumps(value)
    # Table tools write a missing number as NaN.
    return "" if value is None or value != value else str(value).strip()
