"""Listing a folder of recordings, alike on every machine."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from descant import pulse
from descant.data.audio import AUDIO_SUFFIXES
from descant.data.readers import splits
from descant.data.readers.entries import ManifestError, Place
from descant.data.readers.manifest import Manifest
from descant.messages import counted
from descant.textfiles import is_unicode

TIMED_SUFFIXES = (".eaf", ".textgrid", ".vtt", ".srt")
"""Of two such files for one recording, the earlier kind can say more."""

_VOXCELEB_SPEAKER = re.compile(r"id\d{5}")
_ARCHIVE_LITTER = "__MACOSX"


class Listing(NamedTuple):
    folder: Path
    audio: dict[str, str]
    """File names by stem, sorted."""
    texts: dict[str, str]
    """The names of the .txt files, by stem."""
    timed: list[str]
    """The names of subtitles and annotations, sorted."""

    @property
    def is_voxceleb(self) -> bool:
        return bool(_VOXCELEB_SPEAKER.fullmatch(self.folder.parent.name))


def walk(manifest: Manifest, root: Path) -> Iterator[Listing | ManifestError]:
    """The folders that hold audio or text. Links are followed, and each folder is visited once."""
    pending, seen, twins = [root], set(), 0
    while pending:
        folder = pending.pop()
        pulse.beat()
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        listing = Listing(folder, {}, {}, [])
        # VoxCeleb has a million files that nobody edits, so there it is enough to notice new and missing ones.
        (manifest.watch if listing.is_voxceleb else manifest.watch_contents)(folder)
        try:
            folders, files = _names(folder)
        except OSError as error:
            yield ManifestError(Place(folder), f"cannot be listed: {error.strerror}", "Check its permissions.")
            continue
        left_out = [] if _VOXCELEB_SPEAKER.fullmatch(folder.name) else splits.held_out(folders)  # Not videos.
        yield from splits.warn_of(folder, left_out)
        pending += [folder / name for name in reversed(folders) if name not in left_out]
        twins += _sort_into(listing, files)
        if not is_unicode(str(folder) + "".join(listing.audio)):
            yield ManifestError(
                Place(folder), "a name in this folder is not UTF-8", "Rename it in UTF-8, for example with convmv."
            )
        elif listing.audio or listing.texts or listing.timed:
            yield listing
    if twins:
        cause = f"{counted(twins, 'recording is', 'recordings are')} there in two formats, and used once"
        yield ManifestError(Place(root), cause, "If the two files differ, give them different names.", is_warning=True)


def _names(folder: Path) -> tuple[list[str], list[str]]:
    """Of the folders and of the files, sorted, without hidden ones."""
    folders: list[str] = []
    files: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.name.startswith(".") and entry.name != _ARCHIVE_LITTER:
                (folders if entry.is_dir() else files).append(entry.name)
    return sorted(folders), sorted(files)


def _sort_into(listing: Listing, files: list[str]) -> int:
    """Return the number of audio files that give way to a better copy."""
    copies: dict[str, list[tuple[int, str]]] = {}
    for name in files:
        stem, dot, suffix = name.rpartition(".")
        if (suffix := dot + suffix.lower()) == ".txt":
            listing.texts[stem] = name
        elif suffix in TIMED_SUFFIXES:
            listing.timed.append(name)
        elif suffix in AUDIO_SUFFIXES:
            copies.setdefault(stem, []).append((AUDIO_SUFFIXES.index(suffix), name))
    listing.audio.update({stem: min(names)[1] for stem, names in copies.items()})
    return sum(len(names) - 1 for names in copies.values())
