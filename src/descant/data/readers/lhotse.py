"""Lhotse cuts, and the pair of recordings and supervisions."""

import json
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from descant.data.readers.entries import (
    MAX_CHANNEL,
    MAX_SECONDS,
    MAX_SPEED,
    MAX_VOLUME,
    MIN_SPEED,
    Entry,
    ManifestError,
    Place,
    excerpt,
)
from descant.data.readers.lookup import Lookup
from descant.data.readers.manifest import Manifest
from descant.data.readers.pipes import Source, parse_command
from descant.data.readers.records import Record, parse_each
from descant.data.readers.sample import Sample
from descant.data.utterance import Utterance

NAME = "Lhotse cuts, or recordings with supervisions"

_EXPORT = "Write the cuts to plain audio with Lhotse's `CutSet.save_audios`, and use the manifest that it returns."
_ROUNDING_SECONDS = 1e-3


def recognises(sample: Sample) -> bool:
    return not sample.keys.isdisjoint(["supervisions", "tracks", "sources"]) or {"recording_id", "start"} <= sample.keys


def read(manifest: Manifest) -> Iterator[Entry | ManifestError]:
    keys = Sample.of(manifest).keys
    if "supervisions" in keys or "tracks" in keys:
        return _read_cuts(manifest)
    if "sources" not in keys:
        if recordings := _partner(manifest, "supervisions", "recordings"):
            return _read_pair(manifest, recordings, manifest.path)
        raise ManifestError(
            Place(manifest.path),
            "these Lhotse supervisions have no recordings beside them",
            'Keep both files in one folder, with names that differ only in "supervisions" and "recordings".',
        )
    if supervisions := _partner(manifest, "recordings", "supervisions"):
        return _read_pair(manifest, manifest.path, supervisions)
    return parse_each(manifest, manifest.path, lambda recording: [_entry(manifest, recording, recording, None)])


def _partner(manifest: Manifest, own_word: str, other_word: str) -> Path | None:
    before, found, after = manifest.path.name.rpartition(own_word)
    name = (before + other_word + after).removesuffix(".gz")
    candidates = [manifest.path.with_name(name + suffix) for suffix in ("", ".gz")] if found else []
    candidates.sort(key=lambda path: path.suffix != manifest.path.suffix)
    return next(filter(manifest.watch, candidates), None)


def _read_pair(manifest: Manifest, recordings: Path, supervisions: Path) -> Iterator[Entry | ManifestError]:
    def join(supervision: Record) -> Iterator[Entry]:
        name = supervision.text("recording_id")
        if (line := table.get(name)) is None:
            raise ManifestError(supervision.place, f"the recording {excerpt(name)} is not in {recordings}")
        channels = supervision.integers("channel") if "channel" in supervision else [0]
        yield _entry(manifest, supervision, Record.parse(*line), channels)

    with closing(Lookup(recordings)) as table:
        yield from parse_each(
            manifest, recordings, lambda record: table.add(record.text("id"), record.place, json.dumps(record.fields))
        )
        yield from parse_each(manifest, supervisions, join)


def _read_cuts(manifest: Manifest) -> Iterator[Entry | ManifestError]:
    # A supervision that overhangs its cut is usually at home in another one, so it waits until all those are known.
    overhanging: dict[str, Entry] = {}
    supervised = unsupervised = 0

    def parse(record: Record) -> Iterator[Entry]:
        nonlocal supervised, unsupervised
        cut = _audible_cut(record)
        supervisions = cut.children("supervisions")
        supervised += bool(supervisions)
        unsupervised += not supervisions
        for supervision in supervisions:
            is_narrowed = isinstance(cut.fields.get("channel"), list) and "channel" in supervision
            channels = (supervision if is_narrowed else cut).integers("channel")
            entry = _entry(manifest, supervision, cut.child("recording"), channels, cut.number("start"))
            start = entry.utterance.offset - cut.number("start")
            if min(start, cut.number("duration") - start - entry.utterance.duration) < -_ROUNDING_SECONDS:
                overhanging.setdefault(entry.utterance.id, entry._replace(if_repeated="drop"))
            else:
                yield entry

    def parse_whole(record: Record) -> Iterator[Entry]:
        cut = _audible_cut(record)
        yield _entry(manifest, cut, cut.child("recording"), cut.integers("channel"))

    faults = set()
    for entry in parse_each(manifest, manifest.path, parse):
        if isinstance(entry, ManifestError):
            faults.add(entry.place)
        yield entry
    yield from overhanging.values()
    if unsupervised and supervised:
        cause = f"{unsupervised} cut(s) have no supervision, and are not used"
        yield ManifestError(Place(manifest.path), cause, "Supervise or remove them.", is_warning=True)
    elif unsupervised:  # Noise and room responses come like this.
        yield from (entry for entry in parse_each(manifest, manifest.path, parse_whole) if entry.place not in faults)


def _audible_cut(cut: Record) -> Record:
    """The cut that holds the audio: this one, or the only track of a padded one."""
    while "tracks" in cut:
        tracks = [
            track
            for track in cut.children("tracks")
            if not track.fields.get("mute")
            and "PaddingCut" not in (track.text("type", ""), track.child("cut").text("type", ""))
        ]
        if len(tracks) != 1:
            cause = f"this MixedCut has {len(tracks)} audible tracks; only one track with padding is supported"
            raise ManifestError(cut.place, cause, _EXPORT)
        _refuse_transforms(cut)
        cut = tracks[0].child("cut")
    if "recording" not in cut:
        held = "only precomputed features" if "features" in cut else "no recording"
        remedy = "Use cuts that still have their recordings; features are computed from the audio."
        raise ManifestError(cut.place, f"the cut has {held}", remedy)
    return cut


def _refuse_transforms(mixed_cut: Record) -> None:
    for transform in mixed_cut.children("transforms"):
        cause = f"the transform {excerpt(transform.text('name'))} of a MixedCut is not supported"
        raise ManifestError(mixed_cut.place, cause, _EXPORT)


def _entry(manifest: Manifest, span: Record, recording: Record, channels: list[int] | None, origin: float = 0) -> Entry:
    """The utterance for `span` (a supervision, cut or whole recording), whose start counts from `origin`."""
    source = _transformed(_source(recording, channels), recording)
    offset = origin + span.number("start", 0.0 if span is recording else None, low=-MAX_SECONDS)
    if offset < -_ROUNDING_SECONDS:
        raise span.fault("start", "inside the recording")
    utterance = Utterance(
        id=span.text("id"),
        source=manifest.locate(source.path, recording.place),
        offset=max(0.0, round(offset, 9)),
        duration=span.number("duration"),
        channel=source.channel,
        speed=source.speed,
        volume=source.volume,
        text=span.text("text", ""),
        speaker=span.text("speaker", ""),
    )
    return Entry(span.place, utterance)


def _source(recording: Record, channels: list[int] | None) -> Source:
    """The file that holds these channels, or all channels of the first file."""
    for record in recording.children("sources"):
        held = record.integers("channels")
        wanted = set(channels or held)
        if wanted == set(held):
            return _file(record)
        if len(wanted) == 1 and wanted <= set(held[: MAX_CHANNEL + 1]):
            return _file(record)._replace(channel=held.index(wanted.pop()))
    raise ManifestError(
        recording.place,
        f"the channels {str(channels)[:60]} are neither one channel of the recording nor all those of one file",
        "Choose one channel, for instance with Lhotse's `MultiCut.to_mono`.",
    )


def _file(source: Record) -> Source:
    kind = source.text("type")
    if kind == "file":
        return Source(source.text("source"))
    if kind == "command":
        return parse_command(source.text("source"), source.place)
    raise ManifestError(source.place, f"audio sources of type {excerpt(kind)} are not supported, only files", _EXPORT)


def _transformed(source: Source, recording: Record) -> Source:
    for transform in recording.children("transforms"):
        name = transform.text("name")
        if name == "Speed":
            factor = transform.child("kwargs").number(
                "factor", None, MIN_SPEED / source.speed, MAX_SPEED / source.speed
            )
            source = source._replace(speed=source.speed * factor)
        elif name == "Volume":
            factor = transform.child("kwargs").number("factor", high=MAX_VOLUME / max(source.volume, 1))
            source = source._replace(volume=source.volume * factor)
        elif name != "Resample":  # Audio goes straight from its file's rate to the model's.
            cause = f"the transform {excerpt(name)} is not supported, only Speed, Resample and Volume"
            raise ManifestError(recording.place, cause, _EXPORT)
    return source
