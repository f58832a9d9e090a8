"""A manifest's files on disk: their lines, the audio that they point to, and whether they have changed."""

import gzip
import io
import logging
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from descant import pulse
from descant.data.audio import AudioError
from descant.data.readers.entries import ManifestError, Place, excerpt

log = logging.getLogger(__name__)

AUDIO_ROOT_VARIABLE = "DESCANT_AUDIO_ROOT"
RUN_PIPES_VARIABLE = "DESCANT_RUN_PIPES"

MAX_LINE_CHARACTERS = 32 << 20
MAX_UNREADABLE_HEADERS = 1000
_MAX_ROOT_PROBES = 100


class Manifest:
    """One reading of a manifest, which remembers the files that the result depends on."""

    def __init__(self, path: Path, root: Path | None = None, run_pipes: bool | None = None) -> None:
        if root is None and (chosen := os.environ.get(AUDIO_ROOT_VARIABLE)):
            root = Path(chosen)
        self.run_pipes = os.environ.get(RUN_PIPES_VARIABLE) == "1" if run_pipes is None else run_pipes
        path = Path(path).expanduser()
        self.path = Path(os.path.normpath(Path(os.path.realpath(path.parent)) / path.name))
        self.given_root = None if root is None else Path(os.path.realpath(Path(root).expanduser()))
        self.root: str | None = None
        """The folder that relative audio paths start from, once one has been found."""
        self.folder = self.path if os.path.isdir(self.path) else self.path.parent  # noqa: PTH112 (never raises)
        self._probes: list[str] = []
        self._signatures: dict[str, list[int] | None] = {}
        self._unreadable: list[AudioError] = []

    def watch(self, file: Path | str) -> bool:
        """Note that the result depends on this file, or on its absence, and say whether it exists."""
        return self._signatures.setdefault(str(file), _signature(file)) is not None

    def lines(self, file: Path) -> Iterator[tuple[Place, str] | ManifestError]:
        """The lines that are not blank, without surrounding spaces. The file may be compressed with gzip."""
        self.watch(file)
        number = 0
        try:
            with file.open("rb") as raw, _as_text(raw) as stream:
                while line := stream.readline(MAX_LINE_CHARACTERS):
                    number += 1
                    pulse.beat()
                    if len(line) == MAX_LINE_CHARACTERS:
                        cause = f"the line is longer than {MAX_LINE_CHARACTERS:,} characters"
                        raise ManifestError(Place(file, number), cause, "Write one utterance or cut per line.")
                    # Joining files leaves their byte-order marks at the starts of lines.
                    if not (line := line.lstrip("\ufeff").strip(" \t\n\x1a")):
                        continue
                    if is_unicode(line) and "\0" not in line:
                        yield Place(file, number), line
                    else:
                        yield ManifestError(
                            Place(file, number), "the line is not UTF-8 text", "Save the file as UTF-8."
                        )
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            cause = f"the gzip file is cut short or damaged ({error})"
            raise ManifestError(Place(file, number + 1), cause, "Copy or make the file again.") from None
        except UnicodeError:
            raise ManifestError(Place(file), "the file is damaged UTF-16 text", "Save the file as UTF-8.") from None
        except OSError as error:
            cause = f"cannot be read: {error.strerror}"
            raise ManifestError(Place(file), cause, "Check the path and its permissions.") from None

    def locate(self, written: str, place: Place) -> str:
        """The absolute path of a file that the manifest names."""
        if "://" in written:
            raise ManifestError(place, f"{excerpt(written)} is a URL", "Download the audio, and list the local files.")
        if "\0" in written:
            raise ManifestError(place, f"the path {excerpt(written)} holds a NUL character")
        if written.startswith("~"):
            written = os.path.expanduser(written)  # noqa: PTH111 (strings, for speed)
        if written.startswith("/"):
            return written
        written = written.replace("\\", "/")
        if self.root is None:
            self._probes.append(written)
            self.root = self._find_root([written])
            if self.root is None and len(self._probes) == _MAX_ROOT_PROBES:
                self.root = self._default_root()
        return os.path.normpath(f"{self.root or self._default_root()}/{written}".replace("//", "/"))

    def note_unreadable(self, source: str, error: AudioError) -> None:
        """Record a file whose duration is needed and cannot be read, so that repairing it renews the index."""
        if len(self._unreadable) <= MAX_UNREADABLE_HEADERS:
            self.watch(source)
            self._unreadable.append(error)

    def report_unreadable(self) -> None:
        if not self._unreadable:
            return
        first = self._unreadable[0]
        if len(self._unreadable) > MAX_UNREADABLE_HEADERS:
            cause = f"over {MAX_UNREADABLE_HEADERS} files without a declared duration are unreadable: {first.problem}"
            raise ManifestError(Place(self.path), cause, first.remedy)
        log.warning(
            "%s: %d file(s) have no declared duration and cannot be read; the first: %s",
            self.path,
            len(self._unreadable),
            first.problem,
        )

    def inputs(self) -> dict[str, Any]:
        """What this reading depended on, as JSON for `is_unchanged_since`."""
        return {"files": self._signatures, "probes": self._probes, "root": self.root or self._default_root()}

    def is_unchanged_since(self, inputs: dict[str, Any]) -> bool:
        root = self._find_root(inputs["probes"]) or self._default_root()
        return root == inputs["root"] and all(_signature(file) == old for file, old in inputs["files"].items())

    def _default_root(self) -> str:
        return str(self.given_root or self.folder)

    def _find_root(self, relative_paths: list[str]) -> str | None:
        linked = Path(os.path.realpath(self.path))
        candidates = [self.given_root, self.folder, *self.folder.parents, Path.cwd(), *linked.parents]
        found = (root for path in relative_paths for root in candidates if root and _signature(root / path))
        return next(map(str, found), None)


def is_unicode(text: str) -> bool:
    """False if the text holds lone surrogates, which undecodable bytes and some JSON escapes turn into."""
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def _as_text(raw: io.BufferedReader) -> io.TextIOWrapper:
    stream = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
    is_utf16 = stream.peek(2)[:2] in (b"\xff\xfe", b"\xfe\xff")
    return io.TextIOWrapper(stream, "utf-16" if is_utf16 else "utf-8", errors="surrogateescape")


def _signature(file: Path | str) -> list[int] | None:
    try:
        status = Path(file).stat()
    except (OSError, UnicodeEncodeError):
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
