"""Bringing one part of a corpus into a folder: downloaded, checked and unpacked, whole or not at all."""

import hashlib
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from descant.data.archives import unpack_tar
from descant.data.cache import short_digest
from descant.data.corpora.base import Part, PublicCorpus, Recording
from descant.data.corpora.fetching import fetch
from descant.errors import DescantError
from descant.files import atomic_folder

logger = logging.getLogger(__name__)

RECEIPT = ".descant-part.json"
RECEIPT_FORMAT = 1
_ACCEPT = "If you know that your copy differs, add --no-checksum."


def is_installed(folder: Path) -> bool:
    return (folder / RECEIPT).is_file()


def read_installed(corpus: PublicCorpus, part: Part, folder: Path) -> list[Recording]:
    try:
        receipt, recordings = json.loads((folder / RECEIPT).read_bytes()), corpus.read(part, folder)
        if len(recordings) != receipt["utterances"]:
            raise ValueError(f"it has {len(recordings):,} of its {receipt['utterances']:,} utterances")
        if not receipt["checked"]:
            logger.warning("%s was unpacked with --no-checksum. To have it checked, delete that folder.", folder)
    except (ValueError, LookupError, TypeError) as error:
        raise DescantError(f"{folder} is damaged: {error}.", "Delete that folder, and repeat the command.") from None
    return recordings


def install(
    corpus: PublicCorpus, part: Part, source: str | Path, folder: Path, downloads: Path, check: bool
) -> list[Recording]:
    """`source` is a URL, or the path of an archive, which is only read."""
    if isinstance(source, Path):
        with _explained(source, part, "Copy it again."):
            return _unpack(corpus, part, source, folder, check)
    archive = partial_download(downloads, part, source)
    was_begun = archive.exists()
    logger.info("Downloading %s", source)
    if not (was_begun and part.checksum and archive.stat().st_size == part.size):
        fetch(source, archive, 2 * part.size)
    with _explained(source, part, "Repeat the command, which downloads it again."):
        try:
            recordings = _unpack(corpus, part, archive, folder, check)
        except ValueError:
            archive.unlink()
            if not was_begun:
                raise
            logger.info("The resumed download is damaged. Starting it again.")
            return install(corpus, part, source, folder, downloads, check)
    archive.unlink()
    return recordings


def partial_download(downloads: Path, part: Part, url: str) -> Path:
    """An archive with a checksum is the same on every mirror, so one mirror may finish what another began."""
    return downloads / (part.file_name if part.checksum else f"{part.name}-{short_digest(url)}.tar.gz")


@contextmanager
def _explained(source: str | Path, part: Part, remedy: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        advice = f"{remedy} {_ACCEPT}" if isinstance(error, _Differs) else remedy
        raise DescantError(f"{source} is not a usable archive of {part.name}: {error}.", advice) from None


class _Differs(ValueError):
    """The archive may be sound, but it is not the published one."""


def _unpack(corpus: PublicCorpus, part: Part, archive: Path, folder: Path, check: bool) -> list[Recording]:
    checked = _check_archive(part.checksum, archive) if check and part.checksum else None

    def place_of(name: Path) -> Path:
        """Without the archive's top folder, and without the part's name below it."""
        steps = name.parts[1:] or name.parts
        return Path(*(steps[1:] if steps[1:] and steps[0] == part.name else steps))

    logger.info("Unpacking %s into %s.", part.name, folder)
    with atomic_folder(folder) as draft:
        unpack_tar(archive, draft, place_of)
        recordings = corpus.read(part, draft)
        if check and corpus.check_content:
            try:
                checked = corpus.check_content(recordings)
            except ValueError as error:
                raise _Differs(error) from None
        receipt = {"format": RECEIPT_FORMAT, "checked": checked, "utterances": len(recordings)}
        (draft / RECEIPT).write_text(json.dumps(receipt))
    if checked:
        logger.info("Checked %s by %s.", part.name, checked)
    else:
        logger.warning("%s was not compared with the published corpus. Only its layout was checked.", part.name)
    return [replace(each, path=folder / each.path.relative_to(draft)) for each in recordings]


def _check_archive(checksum: str, archive: Path) -> str:
    algorithm, _, expected = checksum.partition(":")
    name, found = {"md5": "MD5", "sha256": "SHA-256"}[algorithm], None
    with suppress(OSError), archive.open("rb") as file:
        found = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest()
    if found is None:
        raise ValueError("it cannot be read")
    if found != expected:
        raise _Differs(f"its {name} is {found}, and the published one is {expected}")
    return f"the {name} of its archive"
