"""Cues as utterances, fitted to the audio that is there."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

from descant.data.codecs import AudioError, open_audio
from descant.data.pool import Pool
from descant.data.readers.entries import MAX_SECONDS, Entry, ManifestError, Place
from descant.data.readers.manifest import Manifest
from descant.data.readers.timed.cues import Cue, Finding, Tally
from descant.data.readers.timed.kinds import lines_of, reader_for
from descant.data.readers.timed.pairing import Pair
from descant.data.utterance import Utterance
from descant.textfiles import is_unicode

OUTSIDE = Finding(
    "cue", "left out for lying outside the audio", "Check that the recording is whole, and is the right one."
)
CLIPPED = Finding("cue", "shortened to fit the audio")
NO_LENGTH = Finding("cue", "left out, as the end is not after the start", "Correct the times.")
TWICE = Finding("duplicate cue", "left out")
OVERLAPPING = Finding(
    "cue",
    "overlapping an earlier cue, so the audio may hold words that the text lacks",
    "Such cues are used. To leave them out, edit the output of `descant data list`.",
)
NO_CUES = Finding("file", "without any utterance", "Check that each file holds subtitles, or a tier with a transcript.")

MAX_OVERHANG_SECONDS = 2.0
"""A subtitle stays on after its words."""
_NOTABLE_OVERLAP_SECONDS = 0.1
_HEADER_READERS = 4


def entries(manifest: Manifest, pairs: list[Pair], root: Path, tally: Tally) -> Iterator[Entry | ManifestError]:
    for pair in pairs:
        manifest.watch(pair.media)
    with Pool(_HEADER_READERS) as pool:
        for pair, extent in zip(pairs, pool.map(_extent, pairs), strict=True):
            try:
                yield from _of_pair(manifest, pair, extent, root, tally)
            except ManifestError as error:
                yield error


def _extent(pair: Pair) -> tuple[float, float]:
    """When the audio starts on a player's clock, and how long it lasts. Decoding reports a file that is unreadable."""
    try:
        with open_audio(str(pair.media)) as stream:
            return stream.delay, stream.frames / stream.rate
    except AudioError:
        return 0.0, MAX_SECONDS


def _of_pair(manifest: Manifest, pair: Pair, extent: tuple[float, float], root: Path, tally: Tally) -> Iterator[Entry]:
    if not is_unicode(str(pair.media)):
        raise ManifestError(
            Place(pair.file), "its recording's path is not UTF-8", "Rename it in UTF-8, for example with convmv."
        )
    lines = lines_of(manifest, pair.file)
    reader = reader_for(pair.file, lines)
    cues = reader(pair.file, lines, tally) if reader and any(line.strip() for _, line in lines) else []
    fitted = [each for cue in cues if (each := _fitted(cue, pair.origin - extent[0], extent[1], tally))]
    if not fitted:
        tally.add(NO_CUES, Place(pair.file), pair.file.name)
    name = os.path.relpath(pair.file.with_name(pair.media.stem), root)
    seen, reached = set(), 0.0
    for cue in sorted(fitted, key=lambda cue: cue.start):
        if cue[1:] in seen:
            tally.add(TWICE, cue.place)
            continue
        if min(reached, cue.end) - cue.start > _NOTABLE_OVERLAP_SECONDS:
            tally.add(OVERLAPPING, cue.place)
        seen.add(cue[1:])
        reached = max(reached, cue.end)
        utterance = Utterance(
            id=f"{name}@{cue.start}",
            source=str(pair.media),
            offset=cue.start,
            duration=round(cue.end - cue.start, 6),
            text=cue.text,
            speaker=cue.speaker or pair.speaker,
        )
        yield Entry(cue.place, utterance, "number")


def _fitted(cue: Cue, shift: float, seconds: float, tally: Tally) -> Cue | None:
    start, end = round(cue.start + shift, 6), round(cue.end + shift, 6)
    if not -math.inf < start < end < math.inf:
        tally.add(NO_LENGTH, cue.place)
        return None
    inside = cue._replace(start=max(0.0, start), end=min(end, seconds))
    overhang = (end - start) - (inside.end - inside.start)
    if overhang > min(MAX_OVERHANG_SECONDS, 0.75 * (end - start)):
        tally.add(OUTSIDE, cue.place)
        return None
    if overhang > 0.001:
        tally.add(CLIPPED, cue.place)
    return inside
