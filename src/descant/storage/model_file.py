"""A model as one file: a zip archive of its folder, with the format's number in the archive's comment."""

import re
import shutil
import stat
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from descant.data.archives import member_path, most_unpacked, require_space
from descant.data.cache import cache_folder, short_digest, unwritable
from descant.errors import DescantError
from descant.files import atomic_file, atomic_folder
from descant.formats import check_format
from descant.storage.layout import SETTINGS_FILE, WEIGHTS_FILE

SUFFIX = ".descant"
FORMAT = 1
MAX_FILES = 10_000
_COMMENT = "descant model, format {}"
_ANY_COMMENT = re.compile(_COMMENT.format(r"(\d{1,9})").encode())
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError)
_COPY_AGAIN = f"Copy the file again, or make it again with `descant export MODEL --out NAME{SUFFIX}`."


def is_model_file(path: Path) -> bool:
    """By its content, so that it may be renamed."""
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                is_zip = file.read(2) == b"PK"
                file.seek(max(0, path.stat().st_size - 64))
                return is_zip and bool(_ANY_COMMENT.search(file.read()))
    return False


def is_cached_copy(folder: Path) -> bool:
    """Whether the model was unpacked from a file or downloaded from Hugging Face, so that a change would be lost."""
    return folder.is_relative_to(_unpacked_models()) or folder.parent.parent.name.startswith("models--")


def _unpacked_models() -> Path:
    return cache_folder() / "models"


def write_model_file(path: Path, files: Mapping[str, Path | bytes]) -> None:
    """Without compression and without dates, so that one model always gives the same bytes."""
    if len(files) > MAX_FILES:
        raise DescantError(f"The model has over {MAX_FILES:,} files, too many for one file.", "Copy its folder.")
    with atomic_file(path) as partial, partial.open("wb") as file, zipfile.ZipFile(file, "w") as archive:
        archive.comment = _COMMENT.format(FORMAT).encode()
        for name, content in sorted(files.items()):
            member = zipfile.ZipInfo(name)
            member.external_attr = (stat.S_IFDIR | 0o755 if member.is_dir() else stat.S_IFREG | 0o644) << 16
            if isinstance(content, bytes):
                archive.writestr(member, content)
                continue
            member.file_size = content.stat().st_size
            with content.open("rb") as source, archive.open(member, "w") as target:
                shutil.copyfileobj(source, target, 2**22)


def unpacked(path: Path) -> Path:
    """The model's folder, in the cache. Any path that is no model file is returned as it is."""
    if not (is_model_file(path) or (path.suffix == SUFFIX and path.is_file())):
        return path
    try:
        with zipfile.ZipFile(path) as archive:
            members = _checked_members(archive, path)
            listing = [(member.filename, member.file_size, member.CRC) for member in members.values()]
            key = repr([path.resolve(), path.stat().st_mtime_ns, listing])
            folder = _unpacked_models() / short_digest(key) / path.name
            with _lock(folder):
                if not all(_is_intact(folder / name, member) for name, member in members.items()):
                    _unpack(archive, members, folder, path)
    except _DAMAGE as error:
        raise _damaged(path, error) from None
    except OSError as error:
        raise DescantError(f"Cannot read {path}: {error.strerror}.", "Check the file and its permissions.") from None
    return folder


def _checked_members(archive: zipfile.ZipFile, path: Path) -> dict[Path, zipfile.ZipInfo]:
    if not (found := _ANY_COMMENT.fullmatch(archive.comment)):
        raise DescantError(
            f"{path} is a zip archive that descant did not write.", "Unzip it, and give the model's folder."
        )
    check_format(int(found[1]), FORMAT, path)
    listed = archive.infolist()
    if len(listed) > MAX_FILES:
        raise ValueError(f"it holds over {MAX_FILES:,} files")
    if (size := sum(member.file_size for member in listed)) > most_unpacked(path):
        raise ValueError(f"it would unpack to {size:,} bytes, far more than its own size")
    for member in listed:
        if not member.filename or member.header_offset < 0:
            raise ValueError("its list of files is unreadable")
        if stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
            raise ValueError(f"{member.filename!r} is a link or a device")
        # zipfile limits the output of a read for these two methods only.
        if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{member.filename!r} is encrypted, or compressed by another method than deflate")
    members = {member_path(member.filename): member for member in listed}
    files = {name for name, member in members.items() if not member.is_dir()}
    if len(members) < len(listed) or any(files.intersection(name.parents) for name in members):
        raise ValueError("it uses one name twice")
    if missing := [name for name in (SETTINGS_FILE, WEIGHTS_FILE) if Path(name) not in files]:
        raise ValueError(f"it has no {missing[0]}")
    return members


def _lock(folder: Path) -> FileLock:
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        (folder.parent / ".lock").touch()
    except OSError as error:
        raise unwritable(folder, error) from None
    return FileLock(folder.parent / ".lock")


def _is_intact(copy: Path, member: zipfile.ZipInfo) -> bool:
    """Programs that clean caches delete single files."""
    return copy.is_dir() if member.is_dir() else copy.is_file() and copy.stat().st_size == member.file_size


def _unpack(archive: zipfile.ZipFile, members: Mapping[Path, zipfile.ZipInfo], folder: Path, path: Path) -> None:
    require_space(folder.parent, sum(member.file_size for member in members.values()), f"Unpacking {path}")
    with atomic_folder(folder) as draft:
        for name, member in members.items():
            (draft / (name if member.is_dir() else name.parent)).mkdir(parents=True, exist_ok=True)
            if not member.is_dir():
                with archive.open(member) as source, (draft / name).open("wb") as target:
                    shutil.copyfileobj(source, target, 2**22)


def _damaged(path: Path, error: Exception) -> DescantError:
    cause = "it is cut short, or is no model" if "not a zip file" in str(error) else str(error) or "it is cut short"
    return DescantError(f"The model file {path} is damaged: {cause}.", _COPY_AGAIN)
