"""The files of text that go with recordings."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from descant.data.readers.entries import ManifestError, Place
from descant.data.readers.lines import text_lines
from descant.errors import DescantError

MAX_CHARACTERS = 2_000_000
TEXT_SUFFIXES = (".txt", ".lab", ".text")

_STRUCTURED = (".json", ".jsonl", ".csv", ".tsv", ".xml", ".html", ".rtf", ".doc", ".docx", ".odt", ".pdf", ".epub")
_TIMED = re.compile(r'(\d+:)?\d+:\d+[.,]\d+ *--> *\d|File type = "ooTextFile|<ANNOTATION_DOCUMENT')


def too_long(name: str) -> DescantError:
    return DescantError(
        f"{name} has over {MAX_CHARACTERS:,} characters.", "Split the text and its recording into parts."
    )


def names_a_file(text: str) -> bool:
    """Also one that is missing, whose name would otherwise be looked for in the speech."""
    exists = os.path.isfile(text)  # noqa: PTH113  Path raises for a long text.
    return text.lower().endswith(TEXT_SUFFIXES) and (exists or len(text.split()) == 1)


def read_text(file: Path) -> list[str]:
    """Its lines."""
    if file.suffix.lower() in _STRUCTURED:
        raise DescantError(f"{file} is not plain text, to judge by its name.", "Save the words alone as a .txt file.")
    lines, size = [], 0
    for place, line in text_lines(file, 2 * MAX_CHARACTERS):
        if _TIMED.match(line.lstrip()):
            remedy = "Give it to `descant train` as it is, or save its words alone to align them anew."
            raise ManifestError(Place(file, place.line), "this file has times already", remedy)
        if (size := size + len(line) + 1) > MAX_CHARACTERS:
            raise too_long(str(file))
        lines.append(line)
    return lines


def find_texts(recordings: Sequence[str], audio: Path, texts: Path) -> dict[str, Path]:
    """For the recordings under `audio` that have one, the text at the same place under `texts`: a.txt or a.wav.txt.

    Of recordings that would share a text, only the first gets it.
    """
    listed: dict[Path, dict[str, list[Path]]] = {}
    found: dict[Path, str] = {}
    for recording in map(Path, recordings):
        folder = texts / recording.parent.relative_to(audio)
        if folder not in listed:
            listed[folder] = _texts_by_stem(folder)
        files = [file for name in (recording.name, recording.stem) for file in listed[folder][name.casefold()]]
        if files:
            found.setdefault(next((file for file in files if file.stem == recording.stem), files[0]), str(recording))
    return {recording: file for file, recording in found.items()}


def _texts_by_stem(folder: Path) -> dict[str, list[Path]]:
    files = [file for file in sorted(folder.glob("*")) if file.suffix.lower() in TEXT_SUFFIXES]
    by_stem = defaultdict(list)
    for file in sorted(files, key=lambda file: TEXT_SUFFIXES.index(file.suffix.lower())):
        by_stem[file.stem.casefold()].append(file)
    return by_stem
