"""The file that keeps what has been transcribed so far: a line that says how, and then one for each part.

It holds the transcripts before any filter, so the filters may change without the work being done again.
"""

import json
import os
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from descant import pulse
from descant.data.cache import is_taken
from descant.errors import DescantError
from descant.files import explain_write_errors
from descant.formats import check_format
from descant.settings import differences
from descant.storage.kinds import LABELLING_MARK, LABELLING_PROGRESS
from descant.storage.lock import LOCK_SECONDS

FORMAT = 1
SUFFIX = ".progress"


class Labelled(NamedTuple):
    """What became of a part."""

    lines: list[dict[str, Any]]
    """As the manifest has them."""
    failures: list[str]


def progress_file(out: Path) -> Path | None:
    """None for a pipe or a device, which has no place beside it."""
    if os.path.exists(out) and not os.path.isfile(out):  # noqa: PTH110, PTH113 (never raise)
        return None
    return out.resolve().with_name(out.resolve().name + SUFFIX)


class Progress:
    def __init__(self, path: Path, file: BinaryIO, identity: Mapping[str, Any]) -> None:
        self.path, self._file = path, file
        self._places: dict[str, int] = {}
        self.done: set[str] = set()
        """The keys of the parts that an earlier start finished. One with a failure is tried again."""
        file.seek(0)
        if LABELLING_PROGRESS.describes(path):
            self._check(json.loads(file.readline()), identity)
            self._read_parts()
        if not self._places:
            file.truncate(0)
            self._append(json.dumps({"kind": LABELLING_MARK, "format": FORMAT, "identity": identity}).encode() + b"\n")

    def add(self, key: str, labelled: Labelled) -> None:
        record = json.dumps([key, *labelled]).encode() + b"\n"
        with explain_write_errors(self.path):
            self._places[key] = self._file.seek(0, os.SEEK_END)
            self._append(_seal(record) + record)

    def __getitem__(self, key: str) -> Labelled:
        self._file.seek(self._places[key])
        return Labelled(*json.loads(self._file.readline().partition(b" ")[2])[1:])

    def _append(self, line: bytes) -> None:
        # Past the buffer, which after a full disk would fail once more on closing.
        while line:
            line = line[os.write(self._file.fileno(), line) :]
        os.fsync(self._file.fileno())

    def _check(self, header: dict[str, Any], identity: Mapping[str, Any]) -> None:
        check_format(header["format"], FORMAT, self.path)
        if self._file.tell() < self.path.stat().st_size and (changes := differences(header["identity"], identity)):
            raise DescantError(
                f"{self.path} holds work that was done with other settings:\n" + "\n".join(changes.values()),
                "Repeat the earlier command to finish it, choose another --out, or delete that file to start again.",
            )

    def _read_parts(self) -> None:
        """A line that a kill or a power cut has damaged is passed over, so its part is done again."""
        place, line = self._file.tell(), b"\n"
        for line in self._file:
            pulse.beat()
            record = line.partition(b" ")[2]
            if line.startswith(_seal(record)) and record:
                key, _, failures = json.loads(record)
                self._places[key] = place
                if not failures:
                    self.done.add(key)
            place += len(line)
        if not line.endswith(b"\n"):
            self._file.truncate(place - len(line))


def _seal(record: bytes) -> bytes:
    return b"%08x " % zlib.crc32(record)


@contextmanager
def open_progress(path: Path, identity: Mapping[str, Any]) -> Iterator[Progress]:
    """For one command at a time. `identity` is all that the transcripts depend on, apart from the audio itself."""
    with explain_write_errors(path):
        file = path.open("a+b")
    with file:
        _lock(file, path)
        with explain_write_errors(path):
            progress = Progress(path, file, json.loads(json.dumps(identity)))
        yield progress


def _lock(file: BinaryIO, path: Path) -> None:
    deadline = time.monotonic() + LOCK_SECONDS
    while is_taken(file):
        if time.monotonic() > deadline:
            raise DescantError(f"Another command is using {path}.", "Wait for it, stop it, or choose another --out.")
        time.sleep(0.05)
