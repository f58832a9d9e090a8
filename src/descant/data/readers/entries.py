"""What a reader yields: an utterance with its place in the manifest, or the fault found there."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from descant.data.utterance import Utterance
from descant.errors import DescantError

Item = TypeVar("Item")

TO_THE_END = math.inf
"""The duration of an utterance that lasts until its file ends. It is filled in from the file's header."""

MAX_SECONDS = 1e7
MIN_SPEED, MAX_SPEED = 0.1, 10.0
MAX_VOLUME = 1e3
MAX_CHANNEL = 1023

_CORRECT = "Correct or remove the line."


class Place(NamedTuple):
    file: Path
    line: int = 0
    unit: str = "line"

    def __str__(self) -> str:
        return f"{self.file}, {self.unit} {self.line}" if self.line else str(self.file)


class Clip(NamedTuple):
    """How to read a segment whose file turns out to hold just that segment, its times being those of the original."""

    duration: float
    is_evident: bool
    """Whether the file's length proves it. That takes an end: a duration may be the whole file's."""


class Entry(NamedTuple):
    place: Place
    utterance: Utterance
    if_repeated: Literal["refuse", "number", "drop"] = "refuse"
    """What to do when an earlier utterance has the same id."""
    in_samples: bool = False
    """Whether the offset and the duration still count samples, to be divided by the rate in the file's header."""
    channel: str = ""
    """As a row names it. What that means depends on the file and on the other rows."""
    clip: Clip | None = None
    part: str = ""
    """The part of the corpus that a row names, such as "test"."""
    columns: Mapping[str, Any] | None = None
    """All that its row says, if the reading `keeps_columns`."""


class ManifestError(DescantError):
    """A fault in a manifest. Readers yield those that spoil one line, and raise those that spoil the rest."""

    def __init__(
        self, place: Place, cause: str, remedy: str = _CORRECT, *, id: str = "", is_warning: bool = False
    ) -> None:
        super().__init__(f"{place}: {cause}", remedy)
        self.place = place
        self.cause = cause
        self.id = id
        self.is_warning = is_warning


def chunks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    iterator = iter(items)
    while chunk := list(itertools.islice(iterator, size)):
        yield chunk


def excerpt(value: object) -> str:
    """A value as a message shows it: quoted, and short."""
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "an object"
    shown = repr(value)
    return shown if len(shown) <= 120 else f"{shown[:117]}..."
