"""From a Lhotse cut or recording to the stretch of one plain file that holds its audio."""

import math
from collections.abc import Iterator
from typing import Any

from descant.data.readers.effects import locate_source
from descant.data.readers.entries import (
    MAX_CHANNEL,
    MAX_SECONDS,
    MAX_SPEED,
    MAX_VOLUME,
    MIN_SPEED,
    Entry,
    ManifestError,
    excerpt,
)
from descant.data.readers.manifest import Manifest
from descant.data.readers.pipes import MAX_TEMPO, MIN_RATE, MIN_TEMPO, Source
from descant.data.readers.records import Record
from descant.data.readers.rendering import NeedsLhotse, file_of, render_cut, render_span
from descant.data.readers.shar import Shards
from descant.data.utterance import Utterance

ROUNDING_SECONDS = 1e-3


def audible_cut(manifest: Manifest, shards: Shards, cut: Record) -> Record:
    """A cut with a recording: this one, the only track of a padded one, or one whose audio is in the cache."""
    if unpacked := shards.audio_of(cut):
        return _cut_of_file(cut, unpacked)
    while "tracks" in cut:
        tracks = _audible_tracks(cut)
        if not tracks:
            raise ManifestError(cut.place, "this MixedCut has 0 audible tracks")
        if len(tracks) > 1 or cut.children("transforms"):
            what = f"{len(tracks)} audible tracks" if len(tracks) > 1 else "transforms of its own"
            return _cut_of_file(cut, render_cut(manifest, cut, NeedsLhotse(f"this MixedCut has {what}")))
        cut = tracks[0].child("cut")
    if "recording" not in cut:
        held = "only precomputed features, whose settings Lhotse does not record" if "features" in cut else "no audio"
        remedy = "Use cuts that still have their recordings; features are computed from the audio."
        raise ManifestError(cut.place, f"the cut has {held}", remedy)
    return cut


def span_entry(
    manifest: Manifest, span: Record, recording: Record, channels: list[int] | None, origin: float = 0
) -> Entry:
    """The utterance for `span` (a supervision, cut or whole recording), whose start counts from `origin`."""
    offset = origin + span.number("start", 0.0 if span is recording else None, low=-MAX_SECONDS)
    if offset < -ROUNDING_SECONDS:
        raise span.fault("start", "inside the recording")
    offset, duration = max(0.0, round(offset, 9)), span.number("duration")
    try:
        source = _transformed(_source(manifest, recording, channels), recording)
    except NeedsLhotse as reason:
        source, offset = Source(render_span(manifest, recording, reason, channels, offset, duration)), 0.0
    speaker = span.text("speaker", "")
    utterance = Utterance(
        id=span.text("id"),
        source=locate_source(manifest, source, recording.place),
        offset=offset,
        duration=duration,
        channel=source.channel,
        speed=source.speed,
        volume=source.volume,
        text=span.text("text", ""),
        speaker=speaker if manifest.raw_names else speaker.strip(),
    )
    return Entry(span.place, utterance, columns=span.fields | custom_fields(span) if manifest.keeps_columns else None)


def custom_fields(record: Record) -> dict[str, object]:
    """What a corpus adds to a cut or a supervision, such as an accent."""
    return custom if isinstance(custom := record.fields.get("custom"), dict) else {}


def _audible_tracks(mixed: Record) -> list[Record]:
    return [
        track
        for track in mixed.children("tracks")
        if not track.fields.get("mute")
        and "PaddingCut" not in (track.text("type", ""), track.child("cut").text("type", ""))
    ]


def _cut_of_file(cut: Record, file: str) -> Record:
    """The same cut, given a file that holds all of it and no more."""
    channels = cut.integers("channel") if "channel" in cut else [0]
    recording = {"sources": [{"type": "file", "channels": channels, "source": file}]}
    fields = {"id": cut.text("id"), "start": 0, "duration": _duration(cut), "recording": recording}
    return Record(
        fields | {"channel": cut.fields.get("channel", 0), "supervisions": list(_supervisions(cut))}, cut.place
    )


def _duration(cut: Record) -> float:
    ends = (track.number("offset", 0) + _duration(track.child("cut")) for track in cut.children("tracks"))
    return max(ends, default=0) if "tracks" in cut else cut.number("duration")


def _supervisions(cut: Record, offset: float = 0) -> Iterator[dict[str, Any]]:
    """Those of all tracks, counting from the start of the whole."""
    for supervision in cut.children("supervisions"):
        yield supervision.fields | {"start": offset + supervision.number("start", low=-MAX_SECONDS)}
    for track in _audible_tracks(cut):
        yield from _supervisions(track.child("cut"), offset + track.number("offset", 0))


def _source(manifest: Manifest, recording: Record, channels: list[int] | None) -> Source:
    """The file that holds these channels, or all channels of the first file."""
    everywhere: set[int] = set()
    for record in recording.children("sources"):
        held = record.integers("channels")
        everywhere.update(held)
        wanted = set(channels or held)
        if wanted == set(held):
            return file_of(manifest, record)
        if len(wanted) == 1 and wanted <= set(held[: MAX_CHANNEL + 1]):
            return file_of(manifest, record)._replace(channel=held.index(wanted.pop()))
    if channels and set(channels) <= everywhere:
        raise NeedsLhotse(f"the channels {str(channels)[:60]} are neither one channel nor all those of one file")
    raise ManifestError(recording.place, f"the recording does not have the channels {str(channels)[:60]}")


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
        elif name == "Tempo":
            factor = transform.child("kwargs").number(
                "factor", None, MIN_TEMPO / source.tempo, MAX_TEMPO / source.tempo
            )
            source = source._replace(tempo=source.tempo * factor)
        elif name == "Resample":
            rate = transform.child("kwargs").number("target_sampling_rate", math.inf, low=MIN_RATE)
            source = source.through_rate(rate, recording.number("sampling_rate", 0))
        else:
            raise NeedsLhotse(f"the recording has the transform {excerpt(name)}")
    return source
