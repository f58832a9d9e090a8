"""A manifest's files on disk: their lines, the audio that they point to, and whether they have changed."""

import hashlib
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from descant import pulse
from descant.arguments import user_path
from descant.data.audio import AUDIO_SUFFIXES, AudioError
from descant.data.readers.entries import ManifestError, Place, excerpt
from descant.data.readers.lines import Line, checked, from_cp949, raw_lines
from descant.data.readers.store import Store
from descant.messages import counted

logger = logging.getLogger(__name__)

AUDIO_ROOT_VARIABLE = "DESCANT_AUDIO_ROOT"
RUN_PIPES_VARIABLE = "DESCANT_RUN_PIPES"

MAX_LINE_CHARACTERS = 32 << 20
MAX_UNREADABLE_HEADERS = 1000
_MAX_ROOT_PROBES = 100
_WATCHED_SUFFIXES = (*AUDIO_SUFFIXES, ".txt")


class Manifest:
    """One reading of a manifest, which remembers the files that the result depends on."""

    keeps_columns = False
    """Whether entries carry their whole rows, which costs memory that the index does not need."""

    def __init__(
        self, path: Path, root: Path | None = None, run_pipes: bool | None = None, *, raw_names: bool = False
    ) -> None:
        self.raw_names = raw_names
        """Whether speakers keep their spaces, and JSON lines get no speaker or id from a table's column names.

        A folder's subtitles are then ignored, too. Runs of earlier releases know their data so. Such a reading
        follows an ordinary one, and repeats no warning.
        """
        if root is None and (chosen := os.environ.get(AUDIO_ROOT_VARIABLE)):
            root = Path(chosen)
        self.run_pipes = os.environ.get(RUN_PIPES_VARIABLE) == "1" if run_pipes is None else run_pipes
        path = user_path(path)
        self.path = Path(os.path.normpath(Path(os.path.realpath(path.parent)) / path.name))
        self.given_root = None if root is None else Path(os.path.realpath(user_path(root)))
        self.root: str | None = None
        """The folder that relative audio paths start from, once one has been found."""
        self.folder = self.path if os.path.isdir(self.path) else self.path.parent  # noqa: PTH112 (never raises)
        self.store = Store(self.path)
        self.remarks: list[str] = []
        """The choices made in reading it, which its owner may want to check."""
        self._awaiting_repair = 0
        self._probes: list[str] = []
        self._contents: dict[str, str] = {}
        self._lookups = 0
        self._signatures: dict[str, list[int] | None] = {}
        self._unreadable: list[AudioError] = []

    def watch(self, file: Path | str) -> bool:
        """Note that the result depends on this file, or on its absence, and say whether it exists."""
        return self.signature(file) is not None

    def signature(self, file: Path | str) -> list[int] | None:
        """Watch this file, and return what changes when it does."""
        return self._signatures.setdefault(str(file), _signature(file))

    def watch_contents(self, folder: Path) -> None:
        """Note that the result depends on the names in this folder, and on its audio and .txt files."""
        self._contents[str(folder)] = _contents(folder)

    def raw_lines(self, file: Path, *, watch: bool = True) -> Iterator[Line]:
        """Every line, whatever its encoding. The file may be compressed with gzip."""
        if watch:
            self.watch(file)
        return raw_lines(file, MAX_LINE_CHARACTERS)

    def lines(self, file: Path, *, cp949: bool = False, watch: bool = True) -> Iterator[Line | ManifestError]:
        """The lines that are not blank, without surrounding spaces. With `cp949` they may be in that, too."""
        for place, line in self.raw_lines(file, watch=watch):
            if line := line.strip(" \t"):
                yield checked(place, from_cp949(place, line) if cp949 else line)

    def whole_text(self, file: Path, *, cp949: bool = False, watch: bool = True) -> str:
        """A transcript in a file of its own, with its lines joined by spaces."""
        texts = []
        for line in self.lines(file, cp949=cp949, watch=watch):
            if isinstance(line, ManifestError):
                raise line
            texts.append(line[1])
        return " ".join(texts)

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
            self.root = self.find_root([written])
            if self.root is None and len(self._probes) == _MAX_ROOT_PROBES:
                self.root = self._default_root()
        return os.path.normpath(f"{self.root or self._default_root()}/{written}".replace("//", "/"))

    def find(self, spellings: Sequence[str], place: Place) -> str | None:
        """The absolute path of the first of these that is a file."""
        self._lookups += 1
        for written in spellings:
            path = self.locate(written, place)
            if self._lookups <= _MAX_ROOT_PROBES:  # Enough to notice that the files have moved.
                self.watch(path)
            if os.path.isfile(path):  # noqa: PTH113 (never raises)
                return path
        return None

    def locate_any(self, spellings: Sequence[str], place: Place) -> str:
        """The absolute path of the first of these that is a file, or else of the first."""
        return (self.find(spellings, place) if len(spellings) > 1 else None) or self.locate(spellings[0], place)

    def remark(self, words: str) -> None:
        if not self.raw_names and (remark := f"{self.path}: {words}.") not in self.remarks:
            self.remarks.append(remark)
            logger.info("%s", remark)

    def watch_for_repair(self, source: str) -> None:
        """Record a file that cannot be read, and whose header might have changed its entry."""
        self._awaiting_repair += 1
        if self._awaiting_repair <= MAX_UNREADABLE_HEADERS:
            self.watch(source)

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
        logger.warning(
            "%s: %s no declared duration and cannot be read; the first: %s. %s",
            self.path,
            counted(len(self._unreadable), "file has", "files have"),
            first.problem,
            first.remedy,
        )

    def inputs(self) -> dict[str, Any]:
        """What this reading depended on, as JSON for `is_unchanged_since`."""
        files = self._signatures | {str(folder): _signature(folder) for folder in self.store.folders}
        root = self.root or self._default_root()
        return {"files": files, "contents": self._contents, "probes": self._probes, "root": root}

    def is_unchanged_since(self, inputs: dict[str, Any]) -> bool:
        return (
            (self.find_root(inputs["probes"]) or self._default_root()) == inputs["root"]
            and all(_signature(file) == old for file, old in inputs["files"].items())
            and all(_contents(folder) == old for folder, old in inputs["contents"].items())
        )

    def _default_root(self) -> str:
        return str(self.given_root or self.folder)

    def find_root(self, relative_paths: list[str]) -> str | None:
        """The first folder that holds one of these."""
        linked = Path(os.path.realpath(self.path))
        candidates = [self.given_root, self.folder, *self.folder.parents, Path.cwd(), *linked.parents]
        found = (root for path in relative_paths for root in candidates if root and _signature(root / path))
        return next(map(str, found), None)


def _contents(folder: Path | str) -> str:
    try:
        names = sorted(os.listdir(folder))  # noqa: PTH208 (strings, for speed)
    except OSError:
        return ""
    signatures = [_signature(f"{folder}/{name}") for name in names if name.lower().endswith(_WATCHED_SUFFIXES)]
    return hashlib.sha256(ascii([names, signatures]).encode()).hexdigest()[:24]


def _signature(file: Path | str) -> list[int] | None:
    pulse.beat()
    try:
        status = os.stat(file)  # noqa: PTH116 (strings, for speed)
    except (OSError, ValueError):
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
