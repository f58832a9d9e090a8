"""Text as an index: a row for each sentence, with no source and no duration."""

import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path

from descant import pulse
from descant.data.cache import Notes, cached
from descant.data.index import _CHUNK_ROWS, Index, _announce, _table_file
from descant.data.index.columns import Columns, write_chunks
from descant.data.readers import Manifest, chunks
from descant.data.sentences import sentences_of
from descant.data.utterance import Utterance

MAX_CHARACTERS = 600
"""A longer line is cut. This is about 40 s of English speech, which is more than a recogniser decodes at once."""

_SENTENCE_END = re.compile(r"[.!?]\s+|[\u3002\uff01\uff1f]\s*")
_UP_TO_THE_LAST_SPACE = re.compile(r"(?s).+\s")
_EMPTY_ROW = dataclasses.asdict(Utterance(id="", source="", duration=0.0))


def open_text(path: Path) -> Index:
    """Of anything that `read_sentences` takes. A row's id is its number, counted from 1."""
    source = Manifest(path)
    return cached(
        _table_file(f"{source.path}\0text of up to {MAX_CHARACTERS}"),
        build=lambda file: _build(source, file),
        is_current=lambda notes: source.is_unchanged_since(notes["inputs"]),
        load=lambda file, notes: Index(source.path, file, _announce(notes)),
    )


def cut_line(line: str) -> Iterator[str]:
    """At each end of a sentence. A sentence that is still too long is cut at a space, or else anywhere."""
    start = 0
    while start < len(line):
        stop = start + MAX_CHARACTERS
        found = _SENTENCE_END.search(line, start, stop)
        if not found and stop < len(line):
            found = _UP_TO_THE_LAST_SPACE.match(line, start, stop)
        end = found.end() if found else stop
        if piece := line[start:end].strip():
            yield piece
        start = end


def _build(source: Manifest, file: Path) -> Notes:
    pulse.beat(f"indexing {source.path}")
    long_lines = 0

    def sentences() -> Iterator[str]:
        nonlocal long_lines
        for chunk in sentences_of(source):
            for line in chunk:
                if len(line) > MAX_CHARACTERS:
                    long_lines += 1
                    yield from cut_line(line)
                else:
                    yield line

    def columns(number: int, texts: list[str]) -> Columns:
        first = number * _CHUNK_ROWS + 1
        own = {"id": list(map(str, range(first, first + len(texts)))), "text": texts}
        return {name: own.get(name) or [empty] * len(texts) for name, empty in _EMPTY_ROW.items()}

    notes = write_chunks(file, (columns(*each) for each in enumerate(chunks(sentences(), _CHUNK_ROWS))))
    cut = f"{source.path}: lines of over {MAX_CHARACTERS} characters are cut into sentences ({long_lines:,} in all)."
    return notes | {"inputs": source.inputs(), "remarks": [cut] if long_lines else [], "warnings": []}
