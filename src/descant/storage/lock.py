"""Making sure that only one command trains in a run's folder."""

import fcntl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, SoftFileLock, Timeout

from descant.errors import DescantError
from descant.files import explain_write_errors
from descant.storage.layout import LOCK_FILE, RunFolder

# Long enough for the ranks of a run that has just been killed to let go.
LOCK_SECONDS = 2


@contextmanager
def lock_run(folder: RunFolder) -> Iterator[None]:
    path, remedy = folder.path / LOCK_FILE, "Wait for it, stop it, or choose another --out."
    with explain_write_errors(folder.path):
        folder.path.resolve().mkdir(parents=True, exist_ok=True)
        soft = not _has_locks(folder.path)
        lock = (SoftFileLock if soft else FileLock)(path)
        try:
            lock.acquire(timeout=LOCK_SECONDS)
        except Timeout:
            if soft:  # To delete a real lock's file would let a second run in.
                remedy += (
                    " This file system has no locks, so a run that was killed still seems to be running. "
                    f"If you are sure that it has ended, delete {path}."
                )
            raise DescantError(f"Another run is using {folder.path}.", remedy) from None
    try:
        yield
    finally:
        lock.release()


def _has_locks(folder: Path) -> bool:
    """Lustre without its `flock` option has none, and nor has NFS without its lock service."""
    with tempfile.TemporaryFile(dir=folder) as probe:
        try:
            fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True
