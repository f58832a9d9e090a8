"""Which recording a file of timed text belongs to, and which of several such files is used."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from descant.data.codecs import MEDIA_SUFFIXES
from descant.data.readers.entries import ManifestError, Place
from descant.data.readers.manifest import Manifest
from descant.data.readers.timed.cues import Finding, Tally
from descant.data.readers.timed.elan import linked_media, read_elan
from descant.data.readers.timed.kinds import READERS, lines_of, reader_for

SECOND_FILE = Finding(
    "file", "not used, as another file has the text of the same recording", "To use such a file, give its own path."
)
LANGUAGES = Finding(
    "recording",
    "left out for having subtitles in several languages",
    "Keep only the subtitles in the spoken language, or remove the language from that file's name.",
)

_TAG = re.compile(r"[^\W\d_]+([-_][\w-]+)?")
"""Such as en, pt-BR, en-orig, English or forced."""
_MOST_TAGS = 3
_NO_LANGUAGES = {
    *("auto", "captions", "cc", "default", "forced", "sdh", "srt", "subs", "subtitles", "transcript", "vtt"),
    *(suffix[1:] for suffix in MEDIA_SUFFIXES),
}


class Pair(NamedTuple):
    file: Path
    media: Path
    tags: tuple[str, ...] = ()
    """What the file's name adds to the recording's, in lower case."""
    origin: float = 0.0
    """Seconds to add to the file's times."""
    speaker: str = ""
    """For cues that name none."""

    @property
    def language(self) -> str:
        return next((re.split("[-_]", tag)[0] for tag in self.tags if tag not in _NO_LANGUAGES), "")


class Matcher:
    """Lists each folder once."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._folders: dict[Path, dict[str, str]] = {}

    def pair(self, file: Path, *, may_be_elan: bool) -> Pair | None:
        links = []
        if may_be_elan:
            with suppress(ManifestError):  # Reading its annotations explains any failure.
                lines = lines_of(self._manifest, file)
                links = linked_media(file, lines) if reader_for(file, lines) is read_elan else []
        for link in links:
            for path in link.paths:
                if self._manifest.watch(path) and os.path.isfile(path):  # noqa: PTH113 (never raises)
                    return Pair(file, Path(os.path.normpath(path)), origin=link.origin)
        names, parts = self._media_in(file.parent), file.name.removesuffix(".gz").split(".")
        parts = parts[:-1] or parts
        for count in range(len(parts), max(0, len(parts) - _MOST_TAGS - 1), -1):
            stem, tags = ".".join(parts[:count]), tuple(map(str.lower, parts[count:]))
            if (name := names.get(stem) or names.get(_loosely(stem))) and all(map(_TAG.fullmatch, tags)):
                return Pair(file, file.with_name(name), tags, links[0].origin if links else 0.0)
        return None

    def _media_in(self, folder: Path) -> dict[str, str]:
        """The best copy's name for each stem, and then for each loosely spelt stem."""
        if folder not in self._folders:
            self._manifest.watch(folder)
            media = [each for each in folder.iterdir() if each.suffix.lower() in MEDIA_SUFFIXES]
            media.sort(key=lambda each: (MEDIA_SUFFIXES.index(each.suffix.lower()), each.name), reverse=True)
            exact = {each.stem: each.name for each in media}
            self._folders[folder] = {_loosely(each.stem): each.name for each in media} | exact
        return self._folders[folder]


def _loosely(stem: str) -> str:
    """macOS stores an accent apart from its letter, so files from two machines may spell one name in two ways."""
    return unicodedata.normalize("NFC", stem).casefold()


def one_for_each_recording(pairs: Iterable[Pair], tally: Tally) -> list[Pair]:
    """A translation is no transcript, so no language is guessed. yt-dlp marks the spoken one as `en-orig`."""
    by_recording = defaultdict(list)
    for pair in pairs:
        by_recording[pair.media.with_suffix("")].append(pair)
    chosen = []
    for rivals in by_recording.values():
        original = {pair.language for pair in rivals if any(tag.endswith("-orig") for tag in pair.tags)}
        languages = {pair.language for pair in rivals}
        if len(languages := {""} if "" in languages else original or languages) > 1:
            tally.add(LANGUAGES, Place(rivals[0].file), f"{rivals[0].media.name} ({', '.join(sorted(languages))})")
            continue
        chosen.append(best := min((pair for pair in rivals if pair.language in languages), key=_rank))
        for pair in rivals:
            if pair != best:
                tally.add(SECOND_FILE, Place(pair.file), pair.file.name)
    return chosen


def _rank(pair: Pair) -> tuple[bool, int, int, str]:
    """Forced subtitles cover only foreign speech."""
    return "forced" in pair.tags, len("".join(pair.tags)), list(READERS).index(pair.file.suffix.lower()), pair.file.name
