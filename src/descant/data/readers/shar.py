"""Lhotse's Shar shards, whose audio is unpacked into the cache."""

import re
import tarfile
from pathlib import Path

from descant import pulse
from descant.data.readers.entries import ManifestError, Place, excerpt
from descant.data.readers.manifest import Manifest
from descant.data.readers.records import Record

MAX_MEMBER_BYTES = 2 << 30

_CUTS = re.compile(r"cuts\.(\d+)\.jsonl(\.gz)?")
_NOT_AUDIO = ("json", "nodata", "nometa")


def cut_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("cuts.*") if _CUTS.fullmatch(path.name))


class Shards:
    """The audio of one shard at a time."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._cuts_file: Path | None = None
        self._archive: Path | None = None
        self._files: dict[str, str] = {}

    def audio_of(self, cut: Record) -> str | None:
        """The file that holds this cut and no more, or None if the cut is not part of a shard with audio."""
        if cut.place.file != self._cuts_file:
            self._enter(cut.place.file)
        if self._archive is None:
            return None
        if (name := cut.text("id")) not in self._files:
            remedy = "Copy or make the shard again."
            raise ManifestError(cut.place, f"{self._archive} holds no audio for the cut {excerpt(name)}", remedy)
        return self._files[name]

    def _enter(self, cuts_file: Path) -> None:
        self._cuts_file, self._archive, self._files = cuts_file, None, {}
        found = _CUTS.fullmatch(cuts_file.name)
        if found and self._manifest.watch(archive := cuts_file.with_name(f"recording.{found[1]}.tar")):
            self._archive = archive
            try:
                self._unpack(archive)
            except (tarfile.TarError, OSError, EOFError) as error:
                cause = f"the archive is cut short or damaged ({excerpt(str(error))})"
                raise ManifestError(Place(archive), cause, "Copy or make the shard again.") from None

    def _unpack(self, archive: Path) -> None:
        with tarfile.open(archive, "r|") as members:
            for member in members:
                pulse.beat()
                name, _, suffix = member.name.rpartition(".")
                if member.size > MAX_MEMBER_BYTES:
                    raise tarfile.TarError(f"{member.name} is over {MAX_MEMBER_BYTES >> 30} GiB")
                if member.isfile() and suffix not in _NOT_AUDIO and (content := members.extractfile(member)):
                    self._files[name] = self._manifest.store.keep(content.read())
