"""Tables with a header: spreadsheets saved as CSV or TSV, SpeechBrain's CSV, Common Voice and audiofolder."""

import itertools
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from descant.data.readers import cells
from descant.data.readers.entries import Entry, ManifestError, Place, excerpt
from descant.data.readers.lookup import Lookup
from descant.data.readers.manifest import Manifest
from descant.data.readers.records import Record, parse_records
from descant.data.readers.rows import RowReader, account_for_columns, columns_among, stem
from descant.data.readers.sample import Sample
from descant.textfiles import find_header

NAME = "CSV or TSV with a header (also SpeechBrain, Common Voice and audiofolder)"


class _Header(NamedTuple):
    place: Place
    separator: str
    names: tuple[str, ...]

    @property
    def is_common_voice(self) -> bool:
        return {"client_id", "path", "sentence"} <= {name.lower().replace(" ", "_") for name in self.names}


def recognises(sample: Sample) -> bool:
    return not sample.keys and _find_header(sample) is not None


def read(manifest: Manifest, sample: Sample) -> Iterator[Entry | ManifestError]:
    header = _find_header(sample)
    if header is None:
        return
    yield from _header_faults(header, sample)
    yield from account_for_columns(manifest, header.place, header.names)
    reader = RowReader(manifest, decimal_comma=header.separator == ";")
    records = _records(manifest, header, sample)
    if header.is_common_voice and manifest.watch(durations := sample.path.with_name("clip_durations.tsv")):
        records = _with_clip_durations(manifest, records, durations)
    yield from parse_records(records, lambda row: [reader.entry(row)])


def _find_header(sample: Sample) -> _Header | None:
    """The first of the lines that name the most known columns, an audio column among them. Titles may precede it."""
    header = find_header([line for _, line in sample.lines], _known_columns)
    return None if header is None else _Header(sample.lines[header.position][0], header.separator, header.names)


def _known_columns(names: tuple[str, ...]) -> int:
    columns = columns_among(names)
    return len(columns) if "audio" in columns else 0


def _header_faults(header: _Header, sample: Sample) -> Iterator[ManifestError]:
    counts = Counter(name.casefold() for name in header.names)
    for column in columns_among(header.names).values():
        if counts[column.name.casefold()] > 1:
            raise ManifestError(header.place, f"two columns are named {excerpt(column.name)}", "Rename or remove one.")
    above = [place for place, line in sample.lines if place.line < header.place.line and cells.AUDIO_FILE.search(line)]
    if above:
        more = f", and so {'does' if len(above) == 2 else 'do'} {len(above) - 1} more" * (len(above) > 1)
        cause = f"the line names an audio file, but lies above the header (line {header.place.line}){more}"
        yield ManifestError(above[0], cause, "If it is a row, move the header to the top.", is_warning=True)


def _records(manifest: Manifest, header: _Header, sample: Sample) -> Iterator[Record | ManifestError]:
    lines = itertools.islice(manifest.raw_lines(sample.path), header.place.line, None)
    is_bare = header.is_common_voice and header.separator == "\t" and '"' not in dict(sample.lines)[header.place]
    for row in cells.rows(lines, header.separator, len(header.names), quoted=not is_bare):
        if isinstance(row, ManifestError):
            yield row
        elif any(stripped := tuple(cell.strip() for cell in row[1])) and stripped != header.names:
            yield Record({name: cell or None for name, cell in zip(header.names, stripped, strict=True)}, row[0])


def _with_clip_durations(
    manifest: Manifest, records: Iterator[Record | ManifestError], file: Path
) -> Iterator[Record | ManifestError]:
    """Common Voice lists them apart, in milliseconds. A clip that it does not list is measured."""
    with closing(Lookup(file)) as durations:
        for place, line in manifest.raw_lines(file):
            clip, _, milliseconds = line.partition("\t")
            if milliseconds.isdecimal() and line.isascii():
                list(durations.add(stem(clip), place, milliseconds))
        for record in records:
            if isinstance(record, Record):
                clip = record.fields[columns_among(tuple(record.fields))["audio"].name]
                if found := durations.get(stem(clip or "")):
                    record.fields["duration[ms]"] = found[1]
            yield record
