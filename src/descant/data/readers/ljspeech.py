"""LJSpeech's list and its imitations: no header, no quoting, and bars between a clip's name and its text."""

import os
from collections.abc import Iterator
from statistics import mean

from rapidfuzz import fuzz, utils

from descant.data.readers.entries import Entry, ManifestError, Place, excerpt
from descant.data.readers.manifest import Manifest
from descant.data.readers.records import Record, parse_records
from descant.data.readers.rows import RowReader, spellings_of
from descant.data.readers.sample import Sample
from descant.messages import counted

NAME = "LJSpeech lists (clip|text|normalised text)"

_ALIKE_PERCENT = 50
_TELLING_LINES = 5


def recognises(sample: Sample) -> bool:
    lines = [line for _, line in sample.lines[:_TELLING_LINES]]
    if sample.keys or not lines or not all("|" in line for line in lines):
        return False
    # Below a header the names are those of files too, so the first line must be one.
    spellings = spellings_of(lines[0].partition("|")[0].strip())
    return any(os.path.isfile(sample.path.parent / name) for name in spellings)  # noqa: PTH113 (never raises)


def read(manifest: Manifest, sample: Sample) -> Iterator[Entry | ManifestError]:
    names = _column_names(sample)
    manifest.remark(f"its columns are taken as {', '.join(names)}")
    reader = RowReader(manifest)

    def record(place: Place, line: str) -> Record | ManifestError:
        cells = _cells(line)
        if len(cells) < 2 or any(cells[len(names) :]):
            return ManifestError(place, f"expected {'|'.join(names)}, found {counted(len(cells), 'cell')}")
        fields = dict(zip(names, cells + [""] * len(names), strict=False))
        return Record(fields | {"text": fields["text"] or fields.get("raw text", "")}, place)

    records = (line if isinstance(line, ManifestError) else record(*line) for line in manifest.lines(sample.path))
    return parse_records(records, lambda row: [reader.entry(row)])


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.split("|")]


def _column_names(sample: Sample) -> tuple[str, ...]:
    """A third column is the text again, normalised, or else one of the two names the speaker."""
    rows = [_cells(line) for _, line in sample.lines]
    pairs = [row[1:3] for row in rows if len(row) > 2 and row[2]]
    if not pairs:
        return "path", "raw text", "text"
    if not any(any(row[3:]) for row in rows[:1]):
        if mean(fuzz.ratio(*pair, processor=utils.default_process) for pair in pairs) >= _ALIKE_PERCENT:
            return "path", "raw text", "text"
        second, third = (_could_be_speakers(column) for column in zip(*pairs, strict=True))
        if second != third:
            return ("path", "speaker", "text") if second else ("path", "text", "speaker")
    cause = f"it is unclear which column holds the transcript, as in {excerpt(sample.first_line)}"
    raise ManifestError(sample.lines[0][0], cause, "Add a first line that names the columns, as `path|speaker|text`.")


def _could_be_speakers(column: tuple[str, ...]) -> bool:
    return all(cell.isascii() and " " not in cell for cell in column) or len(set(column)) <= len(column) / 4
