"""Unpacking archives that come from elsewhere: only plain files, only inside one folder, and only up to a size."""

import shutil
import tarfile
import zlib
from collections.abc import Callable
from gzip import BadGzipFile
from pathlib import Path

from descant.arguments import MAX_NAME_BYTES
from descant.errors import DescantError

MAX_DEPTH = 32
MAX_TAR_MEMBERS = 500_000
"""LibriSpeech's largest part has about 155,000."""
MAX_GROWTH, FREE_BYTES = 4, 2**24
"""An archive may unpack to this many times its size, plus these bytes. Audio and weights hardly compress."""


def most_unpacked(archive: Path) -> int:
    return MAX_GROWTH * archive.stat().st_size + FREE_BYTES


def member_path(name: str) -> Path:
    """Raises ValueError for a name that could lead out of the folder, also on Windows."""
    path = Path(name)
    if path.is_absolute() or ".." in path.parts or "\\" in name or "\0" in name:
        raise ValueError(f"the name {name[:100]!r} leads out of its folder")
    if len(path.parts) > MAX_DEPTH or any(len(part.encode(errors="replace")) > MAX_NAME_BYTES for part in path.parts):
        raise ValueError(f"the name {name[:100]!r} is too long")
    return path


def require_space(folder: Path, size: int, work: str) -> None:
    existing = next(each for each in (folder.absolute(), *folder.absolute().parents) if each.exists())
    if size > (free := shutil.disk_usage(existing).free):
        raise DescantError(
            f"{work} needs {size / 1e9:,.2f} GB in {folder}, and {free / 1e9:,.2f} GB are free.",
            "Free some space there, or choose another place.",
        )


def unpack_tar(archive: Path, folder: Path, place_of: Callable[[Path], Path]) -> None:
    """`place_of` gives each file's path in `folder`. Raises ValueError, with the cause, for an unusable archive."""
    room = most_unpacked(archive)
    try:
        with tarfile.open(archive) as members:
            for count, member in enumerate(members):
                name, room = member_path(member.name), room - member.size
                if room < 0 or count > MAX_TAR_MEMBERS:
                    raise ValueError("it would unpack to far more than its own size")
                if member.isdir():
                    continue
                if not member.isfile() or not (source := members.extractfile(member)):
                    raise ValueError(f"{member.name[:100]!r} is a link or a device")
                (target := folder / place_of(name)).parent.mkdir(parents=True, exist_ok=True)
                with source, target.open("xb") as file:
                    shutil.copyfileobj(source, file, 2**20)
    except (FileExistsError, NotADirectoryError):
        raise ValueError("it uses one name twice") from None
    except (tarfile.TarError, EOFError, zlib.error, BadGzipFile):
        raise ValueError("it is cut short, or is no tar archive") from None
