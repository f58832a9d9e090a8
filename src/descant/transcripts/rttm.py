"""NIST's RTTM files of speaker turns, and its UEM files of the times to score."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from descant.data.readers.entries import MAX_SECONDS, ManifestError, Place, excerpt
from descant.data.readers.lines import checked, raw_lines
from descant.messages import printable
from descant.transcripts.turns import Turn

Span = tuple[float, float]

MAX_LINE_CHARACTERS = 1 << 16
_OTHER_TYPES = {
    *("SEGMENT", "NOSCORE", "NO_RT_METADATA", "LEXEME", "NON-LEX", "NON-SPEECH", "FILLER", "EDIT", "IP", "CB"),
    *("A/P", "SU", "SPKR-INFO"),
}
_RTTM_FORM = "Write each turn as `SPEAKER recording 1 start duration <NA> <NA> speaker <NA> <NA>`, in seconds."
_UEM_FORM = "Write each span as `recording 1 start end`, in seconds."


def as_field(name: str) -> str:
    """White space separates the fields, and `;;` starts a comment, so an underscore takes their place."""
    return printable(re.sub(r"\s|^;;", "_", name))


def to_rttm(recordings: Mapping[str, Sequence[Turn]]) -> str:
    return "".join(
        f"SPEAKER {as_field(name)} 1 {turn.start:.3f} {turn.end - turn.start:.3f} <NA> <NA> "
        f"{as_field(turn.speaker)} <NA> <NA>\n"
        for name, turns in recordings.items()
        for turn in turns
    )


def is_rttm(path: Path) -> bool:
    return _has_suffix(path, ".rttm")


def read_rttm(path: str | Path) -> dict[str, list[Turn]]:
    """Each recording's turns, from a file or a folder of files. Channels are not told apart."""
    recordings: dict[str, list[Turn]] = {}
    for place, fields in _rows(_files(Path(path), ".rttm")):
        if (kind := fields[0].upper()) in _OTHER_TYPES:
            continue
        if kind != "SPEAKER":
            raise ManifestError(place, f"{excerpt(fields[0])} is not a type of RTTM line", _RTTM_FORM)
        if not 8 <= len(fields) <= 10 or not all(map(_is_number_or_absent, fields[8:])):
            cause = "the line has too few fields" if len(fields) < 8 else "a name in the line seems to hold a space"
            raise ManifestError(place, cause, _RTTM_FORM)
        start, duration = (_seconds(place, text, _RTTM_FORM) for text in fields[3:5])
        recordings.setdefault(fields[1], []).append(Turn(fields[7], start, round(start + duration, 9)))
    return recordings


def read_uem(path: str | Path) -> dict[str, list[Span]]:
    """Each recording's spans, from a file or a folder of files."""
    recordings: dict[str, list[Span]] = {}
    for place, fields in _rows(_files(Path(path), ".uem")):
        if len(fields) != 4:
            raise ManifestError(place, "the line does not have 4 fields", _UEM_FORM)
        start, end = (_seconds(place, text, _UEM_FORM) for text in fields[2:])
        if end < start:
            raise ManifestError(place, "the span ends before it starts", _UEM_FORM)
        recordings.setdefault(fields[0], []).append((start, end))
    return recordings


def to_uem(recordings: Mapping[str, Sequence[Span]]) -> str:
    return "".join(
        f"{as_field(name)} 1 {start:.3f} {end:.3f}\n" for name, spans in recordings.items() for start, end in spans
    )


def _has_suffix(path: Path, suffix: str) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(suffix)


def _files(path: Path, suffix: str) -> list[Path]:
    """The file itself, or a folder's files with this suffix at any depth. Editors keep old copies in hidden folders."""
    if not path.is_dir():
        return [path]
    visible = (file for file in path.rglob("*") if not any(part[0] == "." for part in file.relative_to(path).parts))
    if files := sorted(file for file in visible if _has_suffix(file, suffix) and not file.is_dir()):
        return files
    raise ManifestError(Place(path), f"the folder holds no {suffix} files", "Give such a file, or a folder of them.")


def _rows(files: Iterable[Path]) -> Iterator[tuple[Place, list[str]]]:
    for place, line in (each for file in files for each in raw_lines(file, MAX_LINE_CHARACTERS)):
        if line.lstrip().startswith((";;", "#")):
            continue
        if isinstance(fault := checked(place, line), ManifestError):
            raise fault
        if fields := re.split(r"\s;;", line, maxsplit=1)[0].split():
            yield place, fields


def _seconds(place: Place, text: str, remedy: str) -> float:
    if not 0 <= (seconds := _number(text)) <= MAX_SECONDS:
        raise ManifestError(place, f"{excerpt(text)} is not a time from 0 to {MAX_SECONDS:,.0f} seconds", remedy)
    return seconds


def _is_number_or_absent(text: str) -> bool:
    return text.upper().strip("<>") == "NA" or math.isfinite(_number(text))


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
