"""A first look at a manifest, from which its form is recognised."""

import itertools
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from descant.data.readers.entries import ManifestError
from descant.data.readers.manifest import Manifest
from descant.data.readers.records import Record

_LINES = 20


@dataclass
class Sample:
    path: Path
    magic: bytes = b""
    """The first bytes of the file."""
    first_line: str = ""
    keys: set[str] = field(default_factory=set)
    """The top-level names in the first lines, if those are JSON objects."""
    fault: ManifestError | None = None
    """The first reason why a line is no JSON object."""

    @classmethod
    def of(cls, manifest: Manifest) -> "Sample":
        sample = cls(manifest.path)
        if manifest.path.is_dir():
            return sample
        with suppress(OSError), manifest.path.open("rb") as file:  # Reading the lines explains any failure.
            sample.magic = file.read(12)
        try:
            for line in itertools.islice(manifest.lines(manifest.path), _LINES):
                sample._add(line)
        except ManifestError:
            if not sample.keys:
                raise
        return sample

    def _add(self, line: tuple | ManifestError) -> None:
        if isinstance(line, ManifestError):
            self.fault = self.fault or line
            return
        self.first_line = self.first_line or line[1]
        try:
            self.keys.update(Record.parse(*line).fields)
        except ManifestError as error:
            self.fault = self.fault or error
