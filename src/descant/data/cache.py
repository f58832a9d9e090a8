"""Files that are built once among any number of processes, and built again when stale or damaged."""

import fcntl
import hashlib
import json
import logging
import math
import os
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

from descant import pulse
from descant.arguments import user_path
from descant.errors import DescantError
from descant.files import replacing

logger = logging.getLogger(__name__)

Value = TypeVar("Value")
Notes = dict[str, Any]

_ALWAYS_VERIFIED_BYTES = 64 << 20
_NOTICE_SECONDS = 10


def cache_folder() -> Path:
    if chosen := os.environ.get("DESCANT_CACHE"):
        return user_path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "descant"


def short_digest(key: str | bytes) -> str:
    """A name for what is cached under this key."""
    return hashlib.sha256(os.fsencode(key)).hexdigest()[:24]


def cached(
    path: Path,
    *,
    build: Callable[[Path], Notes],
    is_current: Callable[[Notes], bool],
    load: Callable[[Path, Notes], Value],
) -> Value:
    """Load `path`, first building it unless it is intact and current.

    `build` writes the file that it is given, and returns the notes (JSON) that `is_current` and `load` later get.
    """
    receipt = path.with_suffix(".json")
    with _locked(path):
        notes = _notes_if_intact(path, receipt)
        if notes is None or not is_current(notes):
            try:
                notes = _build(path, receipt, build)
            except OSError as error:
                raise unwritable(path, error) from error
        return load(path, notes)


class _AlreadyThere(Exception):
    """Abandons a draft."""


def _build(path: Path, receipt: Path, build: Callable[[Path], Notes]) -> Notes:
    """Other machines may be doing the same, so the receipt describes what this process wrote, not what lies there."""
    # Not durable, since the receipt shows up a file that a power cut has damaged.
    with suppress(_AlreadyThere), replacing(path, durable=False) as draft:
        notes = build(draft)
        crc, stamp = _crc(draft), _size_and_time(draft)
        with suppress(OSError):
            # Replacing a file is harmless to this machine's processes, but NFS takes it away from those of others.
            if (there := _size_and_time(path))[0] == stamp[0] and _crc(path) == crc:
                stamp = there
                raise _AlreadyThere
        receipt.unlink(missing_ok=True)
    with replacing(receipt, durable=False) as draft:
        draft.write_text(json.dumps({"file": stamp, "crc": crc, "notes": notes, "notes_crc": _notes_crc(notes)}))
    return notes


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The lock only saves work. So it may be local to a machine, or absent, but must never outlive its process."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        held = path.with_suffix(".lock").open("ab")
    except OSError as error:
        raise unwritable(path, error) from error
    with held:
        notice_at = time.monotonic() + _NOTICE_SECONDS
        while is_taken(held):
            pulse.beat(f"waiting for another process to write {path}")
            if time.monotonic() > notice_at:
                logger.info("Waiting for another process to write %s.", path)
                notice_at = math.inf
            time.sleep(0.01)
        yield


def is_taken(lock: IO[bytes]) -> bool:
    """Takes it otherwise, if the file system has locks."""
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError | PermissionError)
    return False


def _notes_if_intact(path: Path, receipt: Path) -> Notes | None:
    if not receipt.exists():
        return None
    try:
        seal = json.loads(receipt.read_bytes())
        # Reading a large file through would cost every rank seconds at every start, so its size and time vouch for it.
        vouched = seal["file"] == _size_and_time(path) and seal["file"][0] > _ALWAYS_VERIFIED_BYTES
        if seal["notes_crc"] == _notes_crc(seal["notes"]) and (vouched or seal["crc"] == _crc(path)):
            return seal["notes"]
    except (OSError, ValueError, LookupError, TypeError):
        pass
    logger.warning("The cache file %s is damaged; building it again.", path)
    return None


def _size_and_time(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]


def _crc(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc = zlib.crc32(block, crc)
            pulse.beat()
    return crc


def _notes_crc(notes: Notes) -> int:
    return zlib.crc32(json.dumps(notes).encode())


def unwritable(path: Path, error: OSError) -> DescantError:
    return DescantError(
        f"Cannot write the cache file {path}: {error.strerror or error}",
        "Set DESCANT_CACHE to a writable folder with free space.",
    )
