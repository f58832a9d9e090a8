"""Long recordings with timed text beside them: SubRip, WebVTT, Praat's TextGrid and ELAN."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from descant.data.readers.entries import Entry, ManifestError, Place
from descant.data.readers.manifest import Manifest
from descant.data.readers.sample import Sample
from descant.data.readers.timed import rows
from descant.data.readers.timed.cues import Finding, Tally
from descant.data.readers.timed.kinds import READERS, reader_by_content
from descant.data.readers.timed.pairing import Matcher, Pair, one_for_each_recording
from descant.data.readers.tree import Listing

NAME = "SRT, WebVTT, TextGrid and ELAN files beside their audio or video, or folders of them"

_PUT_BESIDE = "Put the audio or video beside it, under the same name: talk.mp4 for talk.srt or talk.en.srt."
NO_RECORDING = Finding("file", "of timed text not used, for lack of a recording", _PUT_BESIDE)
NO_TEXT = Finding(
    "recording", "without subtitles or annotations not used", "`descant label` can transcribe such recordings."
)
TAGGED = Finding("file", "assumed to be in the spoken language, and not translated")


def recognises(sample: Sample) -> bool:
    """Folders are for the form `folder`, which knows whether they have other transcripts."""
    is_named_so = sample.path.suffix.lower() in READERS and not sample.keys and sample.path.is_file()
    return is_named_so or reader_by_content(sample.lines) is not None


def read(manifest: Manifest, sample: Sample) -> Iterator[Entry | ManifestError]:
    if (pair := Matcher(manifest).pair(sample.path, may_be_elan=True)) is None:
        raise ManifestError(Place(sample.path), "its recording cannot be found", _PUT_BESIDE)
    tally = Tally()
    yield from rows.entries(manifest, [pair], sample.path.parent, tally)
    yield from tally.report(manifest, sample.path)


class TimedFolder:
    """The timed text in a folder's listings, paired with the recordings."""

    def __init__(self, manifest: Manifest, root: Path, listings: list[Listing], speakers: Mapping[Path, str]) -> None:
        """`speakers` are those that folders name. They serve where a cue names none."""
        self._manifest, self._root, self._tally = manifest, root, Tally()
        self._pairs: list[Pair] = []
        matcher = Matcher(manifest)
        for file in (listing.folder / name for listing in listings for name in listing.timed):
            if pair := matcher.pair(file, may_be_elan=file.suffix.lower() == ".eaf"):
                self._pairs.append(pair._replace(speaker=speakers.get(pair.media.parent, "")))
            else:
                self._tally.add(NO_RECORDING, Place(file), os.path.relpath(file, root))
        served = {pair.media.with_suffix("") for pair in self._pairs}
        others = [
            each.folder / name
            for each in listings
            for stem, name in each.audio.items()
            if each.folder / stem not in served
        ]
        for audio in others:
            self._tally.add(NO_TEXT, Place(audio), os.path.relpath(audio, root))
        share = len(served) / max(1, len(served) + len(others))
        self.is_meant = share >= (0.5 if any(speakers.values()) else 0.1)
        """Stray subtitles must not turn a corpus of speakers or of noise into a few cues."""

    def read(self) -> Iterator[Entry | ManifestError]:
        pairs = one_for_each_recording(self._pairs, self._tally)
        for pair in pairs:
            if pair.language:
                self._tally.add(TAGGED, Place(pair.file), pair.language)
        yield from rows.entries(self._manifest, pairs, self._root, self._tally)
        yield from self._tally.report(self._manifest, self._root)
