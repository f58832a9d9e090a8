"""Text without audio: the lines of a text file, a column of a table, or the transcripts of a manifest."""

import itertools
import logging
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from descant.data.index.copies import marked_speed
from descant.data.readers import FORMS, Manifest, ManifestError, cells, kaldi, parse_entries, table, unsupported
from descant.data.readers.entries import Place, excerpt
from descant.data.readers.records import read_records
from descant.data.readers.rows import columns_among
from descant.data.readers.sample import Sample
from descant.textfiles import find_header

logger = logging.getLogger(__name__)

CHUNK_SENTENCES = 16384
_CHUNK_CHARACTERS = 1 << 22
_UTTERANCE_ID = re.compile(r"(?=\S*\d)(?=\S*[A-Za-z_-])[\w.-]{4,}(?=\s|$)")
_NAME_THE_TEXT = 'Name it "text", or save the sentences as a .txt file, one on each line.'

Item = TypeVar("Item")


def read_sentences(path: str | Path) -> Iterator[list[str]]:
    """Chunks of the sentences as they are written, without the empty ones. Raises DescantError if there is none.

    The audio that a manifest names is not read. Its speed-perturbed copies are left out.
    """
    return sentences_of(Manifest(Path(path)))


def sentences_of(source: Manifest) -> Iterator[list[str]]:
    """As `read_sentences`. Afterwards `source` knows which files were read."""
    is_empty = True
    for chunk in _in_chunks(filter(None, map(str.strip, _texts(source)))):
        is_empty = False
        yield chunk
    if is_empty:
        remedy = "Give a text file with a sentence on each line, or a manifest with transcripts."
        raise ManifestError(Place(source.path), "there is no text in it", remedy)


def _in_chunks(sentences: Iterator[str]) -> Iterator[list[str]]:
    """Bounded in characters too, since a line may hold a whole document."""
    chunk: list[str] = []
    characters = 0
    for sentence in sentences:
        chunk.append(sentence)
        characters += len(sentence)
        if len(chunk) == CHUNK_SENTENCES or characters > _CHUNK_CHARACTERS:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk


def _texts(source: Manifest) -> Iterator[str]:
    path = source.path
    if not source.watch(path):
        raise ManifestError(Place(path), "there is no such file or folder", "Check the path.")
    if path.is_fifo():
        raise ManifestError(Place(path), "is a pipe, which can be read only once", "Save the text to a file.")
    if kaldi.recognises(Sample(path)) or (path / "text").is_file():
        return _without_ids(source, source.folder / "text")
    if path.is_dir():
        return _transcripts(source)
    sample, suffix = Sample.of(source, path), Path(path.name.lower().removesuffix(".gz")).suffix
    # A sentence may begin as an audio file does, with RIFF.
    if suffix != ".txt" and (refusal := unsupported.by_magic(sample)):
        raise ManifestError(Place(path), f"this is {refusal.form}, and not text", refusal.remedy)
    if _is_manifest(sample):
        return _transcripts(source)
    if suffix in (".json", ".jsonl") or (sample.keys and sample.first_line.startswith(("{", "["))):
        return _json_field(source, sample)
    if suffix in (".csv", ".tsv"):
        return _table_column(source, sample)
    if _starts_with_ids(sample):
        if path.name == "text" or path.name.endswith(".trans.txt"):
            return _without_ids(source, path)
        logger.warning(
            "The lines of %s seem to start with ids, such as %s. These are read as words, so remove any ids.",
            path,
            excerpt(sample.first_line.split()[0]),
        )
    return _lines(source, path)


def _is_manifest(sample: Sample) -> bool:
    form = next((form for form in FORMS if form.recognises(sample)), None)
    if form is not table:
        return form is not None
    # A sentence such as "file" or "play, recording" would pass for a header that names only the audio.
    found = [columns_among(tuple(re.split(r"[\t;,|]", line))) for _, line in sample.lines]
    return any("audio" in columns and columns.keys() & {"text", "text file"} for columns in found)


def _starts_with_ids(sample: Sample) -> bool:
    ids = {found[0] for _, line in sample.lines if (found := _UTTERANCE_ID.match(line))}
    return len(ids) == len(sample.lines) > 1


def _faultless(items: Iterable[Item | ManifestError]) -> Iterator[Item]:
    for item in items:
        if not isinstance(item, ManifestError):
            yield item
        elif item.is_warning:
            logger.warning("%s. %s", item.problem, item.remedy)
        else:
            raise item


def _lines(source: Manifest, file: Path) -> Iterator[str]:
    return (line for _, line in _faultless(source.lines(file)))


def _without_ids(source: Manifest, file: Path) -> Iterator[str]:
    rows = (line.split(maxsplit=1) for line in _lines(source, file))
    return (row[1] for row in rows if len(row) == 2 and marked_speed(row[0]) == 1)


def _transcripts(source: Manifest) -> Iterator[str]:
    utterances = (entry.utterance for entry in _faultless(parse_entries(source)))
    return (each.text for each in utterances if marked_speed(each.id) == 1)


def _json_field(source: Manifest, sample: Sample) -> Iterator[str]:
    if not sample.keys and sample.fault:
        raise sample.fault
    if sample.keys and "text" not in columns_among(tuple(sorted(sample.keys))):
        cause = f"no field holds the text; the fields are {excerpt(', '.join(sorted(sample.keys)))}"
        raise ManifestError(Place(sample.path), cause, _NAME_THE_TEXT)
    for record in _faultless(read_records(source, sample.path)):
        if column := columns_among(tuple(record.fields)).get("text"):
            yield from record.text(column.name, "").splitlines()


def _table_column(source: Manifest, sample: Sample) -> Iterator[str]:
    header = find_header(
        [line for _, line in sample.lines], lambda names: "text" in columns_among(names) and len(names)
    )
    if header is None:
        raise ManifestError(Place(sample.path), "no column of this table is named as text", _NAME_THE_TEXT)
    column = header.names.index(columns_among(header.names)["text"].name)
    lines = itertools.islice(source.raw_lines(sample.path), sample.lines[header.position][0].line, None)
    for _, row in _faultless(cells.rows(lines, header.separator, len(header.names), quoted=True)):
        if tuple(map(str.strip, row)) != header.names:
            yield row[column]
