"""JSON files that do not have one object a line: an array, an object keyed by id, or objects spread over lines."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from descant import pulse
from descant.data.readers.entries import ManifestError, Place, excerpt
from descant.data.readers.lines import Line, checked

MAX_DOCUMENT_CHARACTERS = 1 << 30

_KEYED = re.compile(r'\s*\{\s*"(?:[^"\\]|\\.)*"\s*:\s*\{')
_ARRAY_OR_SPREAD = re.compile(r"\s*(\[\s*[{\]]|\{[ \t]*\n)")
_SPACE = re.compile(r"\s*")
_SPACE_OR_COMMA = re.compile(r"[\s,]*")


def is_document(first_lines: list[str]) -> bool:
    start = "\n".join(first_lines)
    if not _KEYED.match(start):
        return bool(_ARRAY_OR_SPREAD.match(start))
    with suppress(ValueError, RecursionError):
        return all(isinstance(value, dict) for value in json.loads(first_lines[0]).values())
    return True


def read_document(file: Path, lines: Iterable[Line]) -> Iterator[tuple[Place, dict[str, Any]]]:
    """Each object with the line where it starts. An object's key becomes its "id"."""
    scanner = _Scanner(file, _joined(lines))
    is_keyed = bool(_KEYED.match(scanner.text))
    closing = "}" if is_keyed and scanner.takes("{") else "]" if scanner.takes("[") else ""
    while not (scanner.takes(closing) if closing else scanner.is_done()):
        place, value = scanner.value()
        key = {}
        if is_keyed:
            if not scanner.takes(":"):
                raise ManifestError(place, "the file is not valid JSON: a colon must follow the id")
            key, value = {"id": value}, scanner.value()[1]
        if not isinstance(value, dict):
            raise ManifestError(place, f"each utterance must be a JSON object, not {excerpt(value)}")
        yield place, value | key
    if not scanner.is_done():
        raise ManifestError(scanner.place(), "the JSON document has ended, but the file goes on")


def _joined(lines: Iterable[Line]) -> str:
    texts, characters = [], 0
    for line in lines:
        if isinstance(fault := checked(*line), ManifestError):
            raise fault
        if (characters := characters + len(line[1])) > MAX_DOCUMENT_CHARACTERS:
            cause = f"the JSON document is longer than {MAX_DOCUMENT_CHARACTERS:,} characters"
            raise ManifestError(line[0], cause, "Write one JSON object a line.")
        texts.append(line[1])
    return "\n".join(texts)


class _Scanner:
    """Takes a document apart value by value, so that each has a line number and a repeated key is not lost."""

    def __init__(self, file: Path, text: str) -> None:
        self.text = text
        self._file = file
        self._decoder = json.JSONDecoder()
        self._position, self._line = 0, 1
        self._move(0, _SPACE)

    def place(self) -> Place:
        return Place(self._file, self._line)

    def is_done(self) -> bool:
        return self._position == len(self.text)

    def takes(self, mark: str) -> bool:
        if found := self.text.startswith(mark, self._position):
            self._move(self._position + 1, _SPACE)
        return found

    def value(self) -> tuple[Place, Any]:
        pulse.beat()
        place = self.place()
        try:
            value, end = self._decoder.raw_decode(self.text, self._position)
        except json.JSONDecodeError as error:
            cause = f"the file is not valid JSON: {error.msg} (column {error.colno})"
            raise ManifestError(Place(self._file, error.lineno), cause) from None
        except (RecursionError, ValueError):
            raise ManifestError(place, "the value is nested too deeply, or has too many digits") from None
        self._move(end, _SPACE_OR_COMMA)
        return place, value

    def _move(self, position: int, skipped: re.Pattern[str]) -> None:
        end = found.end() if (found := skipped.match(self.text, position)) else position
        self._line += self.text.count("\n", self._position, end)
        self._position = end
