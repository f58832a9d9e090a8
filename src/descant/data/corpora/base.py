"""What each public corpus provides."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from descant.data.audio import AudioError, whole_file
from descant.textfiles import GZIP_ERRORS, as_text


@dataclass(frozen=True)
class Part:
    """One archive."""

    name: str
    url: str
    size: int
    """In bytes; approximate if there is no `checksum`."""
    checksum: str | None
    """`ALGORITHM:HEX` of the archive. None if the publisher's server makes the archive anew for each request."""

    @property
    def file_name(self) -> str:
        return f"{self.name}.tar.gz"


@dataclass(frozen=True, slots=True)
class Recording:
    id: str
    path: Path
    duration: float
    text: str
    speaker: str
    sex: str
    """Empty if unknown."""
    session: str
    split: str
    """The publisher's: train, dev or test."""


@dataclass(frozen=True)
class PublicCorpus:
    """Its functions raise ValueError, with the cause, for files that are not as published."""

    name: str
    credit: str
    licence: str
    parts: Sequence[Part]
    default_parts: Sequence[str]
    read: Callable[[Part, Path], list[Recording]]
    """From the folder into which the part was unpacked."""
    manifests: Callable[[Mapping[str, list[Recording]]], dict[str, list[Recording]]]
    """From the recordings of each part, those of each manifest."""
    check_content: Callable[[list[Recording]], str] | None = None
    """For a part without a checksum. It returns what was checked, in words."""


def read_lines(path: Path) -> list[str]:
    """Those that are not empty."""
    try:
        with path.open("rb") as raw:
            return [text for line in as_text(raw) if (text := line.lstrip("\ufeff").strip())]
    except (OSError, UnicodeError, *GZIP_ERRORS):
        raise ValueError(f"{path.name} is missing or unreadable") from None


def duration_of(path: Path) -> float:
    try:
        return whole_file(path).duration
    except AudioError:
        raise ValueError(f"the recording {path.name} is missing or unreadable") from None
