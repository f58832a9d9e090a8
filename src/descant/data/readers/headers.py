"""What only the audio's own header can settle: lengths, channels, and whether a clip has been cut out already."""

import heapq
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from descant import pulse
from descant.data.codecs import AudioError, open_audio
from descant.data.pool import Pool
from descant.data.readers.channels import ChannelNames
from descant.data.readers.entries import TO_THE_END, Entry, ManifestError, Place, chunks
from descant.data.readers.manifest import Manifest
from descant.messages import counted

_THREADS = 4
_FILES_AT_ONCE = 32
_ROUNDING_SECONDS = 0.02
_CLIP_TOLERANCE_SECONDS = 0.1
_SUSPICIOUS_SECONDS = 100
_UNIT_PROBES = 4
_START_IN_ID = re.compile(r"@[\d.]+$")


class _Header(NamedTuple):
    frames: int
    rate: float
    channels: int

    @property
    def seconds(self) -> float:
        return self.frames / self.rate


class Completer:
    """Completes the entries of one manifest, a chunk at a time."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._channel_names = ChannelNames()
        self._has_clips = False
        self._clips = 0
        self._warnings: dict[str, ManifestError] = {}

    def complete(self, entries: list[Entry]) -> list[Entry | ManifestError]:
        """One result for each entry."""
        self._check_overlaps(entries)
        clips = _possible_clips(entries)
        probes = [] if "unit" in self._warnings else _unit_probes(entries)
        curious = [entry for entry in entries if entry.channel] + [entries[row] for row in clips] + probes
        headers = self._read_headers(list(filter(_needs_length, entries)), curious)
        for entry in probes:
            self._check_unit(entry, headers.get(entry.utterance.source))
        timed = [
            _in_seconds(entry, headers.get(entry.utterance.source)) if _needs_length(entry) else entry
            for entry in entries
        ]
        known = {row: header for row in clips if (header := headers.get(timed[row].utterance.source))}
        self._make_clips_whole(timed, known)
        return self._channel_names.resolve(timed, {source: header.channels for source, header in headers.items()})

    def warnings(self) -> Iterator[ManifestError]:
        yield from self._warnings.values()
        yield from self._channel_names.warnings
        if self._clips:
            self._manifest.remark(
                f"{counted(self._clips, 'file is', 'files are')} as long as the segment, and read whole"
            )

    def _warn(self, kind: str, place: Place, cause: str, remedy: str) -> None:
        self._warnings.setdefault(kind, ManifestError(place, cause, remedy, is_warning=True))

    def _check_overlaps(self, entries: list[Entry]) -> None:
        """Rows of one file that all run to its end suggest that a column of times went unrecognised."""
        earlier: dict[tuple[str, str, int], Entry] = {}
        for entry in entries:
            if (own := entry.utterance).duration != TO_THE_END:
                continue
            place, other = earlier.setdefault((own.source, entry.channel, own.channel), entry)[:2]
            if other.offset != own.offset:
                cause = f"the row has a start but no end, as has {place.unit} {place.line}, so they overlap"
            elif other.text != own.text:
                cause = f"the row has no end, so it is the same audio as {place.unit} {place.line}, with another text"
            else:
                continue
            remedy = (
                'Each such row runs to the end of its file. For segments, name the columns of times "start" and "end". '
                'For the sides of a call, name that column "channel".'
            )
            self._warn("overlap", entry.place, cause, remedy)
            return

    def _check_unit(self, entry: Entry, header: _Header | None) -> None:
        """A segment may lie anywhere in its file, so it overshoots by less than a whole file's length does."""
        end = _end(entry)
        if header is None or end < (10 if entry.utterance.offset else 100) * header.seconds:
            return
        for unit, per_second in (("milliseconds", 1000), ("samples", header.rate)):
            if end / per_second <= header.seconds + _CLIP_TOLERANCE_SECONDS:
                cause = f"the times look like {unit}: this row ends at {end:g}, its file at {header.seconds:.3f} s"
                remedy = f"Divide the times by {per_second:g} to get seconds."
                self._warn("unit", entry.place, cause, remedy)
                return

    def _make_clips_whole(self, entries: list[Entry], headers: dict[int, _Header]) -> None:
        """A start and a duration alone may also mean a trimmed file with its old length, so they need a clear case."""
        clips = {row: header for row, header in headers.items() if _is_clip(entries[row], header.seconds)}
        starts_past_end = any(entries[row].utterance.offset >= header.seconds for row, header in clips.items())
        # Among whole files, a few such rows are more likely mistakes.
        self._has_clips |= starts_past_end and 2 * len(clips) >= len(entries)
        for row, header in clips.items():
            entry, utterance = entries[row], entries[row].utterance
            if entry.clip and (entry.clip.is_evident or self._has_clips):
                self._clips += utterance.offset > 0
                duration = header.seconds if entry.clip.duration == TO_THE_END else entry.clip.duration
                id = _START_IN_ID.sub("", utterance.id) if entry.if_repeated == "number" else utterance.id
                entries[row] = entry._replace(utterance=replace(utterance, id=id, offset=0.0, duration=duration))

    def _read_headers(self, needy: list[Entry], curious: list[Entry]) -> dict[str, _Header]:
        """Of those files that can be read. Only the `needy` entries are useless without one."""

        def measure(source: str) -> _Header | AudioError:
            pulse.beat()
            try:
                with open_audio(source) as stream:
                    return _Header(stream.frames, stream.rate, stream.channels)
            except AudioError as error:
                return error

        needed = dict.fromkeys(entry.utterance.source for entry in needy)
        sources = list(needed | dict.fromkeys(entry.utterance.source for entry in curious))
        headers = {}
        with Pool(_THREADS if sources else 0) as pool:
            batches = pool.map(lambda batch: list(map(measure, batch)), chunks(sources, _FILES_AT_ONCE))
            for source, header in zip(sources, itertools.chain.from_iterable(batches), strict=True):
                if not isinstance(header, AudioError):
                    headers[source] = header
                elif source in needed:
                    self._manifest.note_unreadable(source, header)
                else:
                    self._manifest.watch_for_repair(source)
        return headers


def _needs_length(entry: Entry) -> bool:
    return entry.in_samples or entry.utterance.duration == TO_THE_END


def _end(entry: Entry) -> float:
    return entry.utterance.offset + entry.utterance.duration


def _unit_probes(entries: list[Entry]) -> list[Entry]:
    """Of the rows too long to be utterances, those that would lie furthest beyond their file."""
    long = (each for each in entries if not _needs_length(each) and each.utterance.duration >= _SUSPICIOUS_SECONDS)
    return heapq.nlargest(_UNIT_PROBES, long, key=_end)


def _possible_clips(entries: list[Entry]) -> list[int]:
    """The rows that are the only segment of their file, and would change if it were a clip."""
    if not any(entry.clip for entry in entries):
        return []
    starts = defaultdict(set)
    for entry in entries:
        starts[entry.utterance.source].add(entry.utterance.offset)
    return [
        row
        for row, entry in enumerate(entries)
        if entry.clip
        and len(starts[entry.utterance.source]) == 1
        and (entry.utterance.offset or entry.clip.duration != entry.utterance.duration)
    ]


def _is_clip(entry: Entry, file_seconds: float) -> bool:
    offset, duration = entry.utterance.offset, entry.utterance.duration
    if not offset:
        return abs(duration - file_seconds) <= _ROUNDING_SECONDS
    lengths = (duration, entry.clip.duration if entry.clip else duration)
    mismatch = min(abs(length - file_seconds) for length in lengths)
    overruns = offset + duration > file_seconds + _ROUNDING_SECONDS
    return overruns and mismatch <= min(_CLIP_TOLERANCE_SECONDS, offset / 2)


def _in_seconds(entry: Entry, header: _Header | None) -> Entry:
    """With a duration of 0 if the file cannot be read."""
    utterance, offset, duration = entry.utterance, 0.0, 0.0
    if header:
        per_second = header.rate if entry.in_samples else 1
        offset, duration = utterance.offset / per_second, utterance.duration / per_second
        if duration == TO_THE_END:
            duration = max(0.0, header.frames / header.rate / utterance.speed - offset)
    elif not entry.in_samples:
        offset = utterance.offset
    return entry._replace(utterance=replace(utterance, offset=offset, duration=duration), in_samples=False)
