"""What all files of timed text reduce to, and the count of what was left out or changed on the way."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from descant.data.readers.entries import ManifestError, Place
from descant.data.readers.manifest import Manifest
from descant.messages import counted, list_some

_NAMED = 8


class Cue(NamedTuple):
    """A subtitle, an interval or an annotation. Times are seconds on a player's clock."""

    place: Place
    start: float
    end: float
    text: str
    speaker: str = ""


class Finding(NamedTuple):
    noun: str
    """What is counted."""
    words: str
    """To follow the noun, in the singular or the plural."""
    remedy: str = ""
    """Without one it is the usual course of things, and no warning."""


class Tally:
    """For a whole manifest, so that a thousand files give one message of each kind."""

    def __init__(self) -> None:
        self._counts: Counter[Finding] = Counter()
        self._firsts: dict[Finding, Place] = {}
        self._names: dict[Finding, dict[str, None]] = {}

    def add(self, finding: Finding, place: Place, name: str = "") -> None:
        self._counts[finding] += 1
        self._firsts.setdefault(finding, place)
        if name:
            self._names.setdefault(finding, {})[name] = None

    def report(self, manifest: Manifest, path: Path) -> Iterator[ManifestError]:
        for finding, count in self._counts.items():
            names = list(self._names.get(finding, ()))
            which = f": {list_some(names, _NAMED)}" if names else f"; the first is {self._firsts[finding]}"
            cause = f"{counted(count, finding.noun)} {finding.words}{which}"
            if finding.remedy:
                yield ManifestError(Place(path), cause, finding.remedy, is_warning=True)
            else:
                manifest.remark(cause)
