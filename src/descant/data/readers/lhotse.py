"""Lhotse cuts, Shar folders, and the pair of recordings and supervisions."""

import json
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Literal

from descant.data.ids import IdSet
from descant.data.readers import shar
from descant.data.readers.entries import MAX_SECONDS, Entry, ManifestError, Place, chunks, excerpt
from descant.data.readers.lhotse_audio import ROUNDING_SECONDS, audible_cut, custom_fields, span_entry
from descant.data.readers.lookup import Lookup
from descant.data.readers.manifest import Manifest
from descant.data.readers.records import Record, parse_each, parse_records, read_records
from descant.data.readers.sample import Sample
from descant.messages import counted

NAME = "Lhotse cuts, Shar folders, or recordings with supervisions"

_CHUNK_ROWS = 16384


def recognises(sample: Sample) -> bool:
    if sample.path.is_dir():
        return bool(shar.cut_files(sample.path))
    return not sample.keys.isdisjoint(["supervisions", "tracks", "sources"]) or {"recording_id", "start"} <= sample.keys


def read(manifest: Manifest, sample: Sample) -> Iterator[Entry | ManifestError]:
    return _without_copies(_read(manifest, sample))


def _read(manifest: Manifest, sample: Sample) -> Iterator[Entry | ManifestError]:
    keys = sample.keys
    if sample.path.is_dir():
        manifest.watch(sample.path)
        return _read_cuts(manifest, shar.cut_files(sample.path))
    if "supervisions" in keys or "tracks" in keys:
        return _read_cuts(manifest, [sample.path])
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
    return parse_each(manifest, manifest.path, lambda recording: [span_entry(manifest, recording, recording, None)])


def _partner(manifest: Manifest, own_word: str, other_word: str) -> Path | None:
    before, found, after = manifest.path.name.rpartition(own_word)
    name = (before + other_word + after).removesuffix(".gz")
    candidates = [manifest.path.with_name(name + suffix) for suffix in ("", ".gz")] if found else []
    candidates.sort(key=lambda path: path.suffix != manifest.path.suffix)
    return next(filter(manifest.watch, candidates), None)


def _without_copies(results: Iterator[Entry | ManifestError]) -> Iterator[Entry | ManifestError]:
    """Lhotse lets a supervision's id repeat: on the same audio where cuts overlap, and for each microphone.

    One that has another text for the same audio is left to be refused.
    """
    heard, said = IdSet(), IdSet()
    for chunk in chunks(results, _CHUNK_ROWS):
        utterances = [each.utterance for each in chunk if isinstance(each, Entry)]
        audio = [
            str((each.id, each.source, each.channel, f"{each.offset:.3f} {each.duration:.3f}", each.speed, each.volume))
            for each in utterances
        ]
        texts = [key + each.text for key, each in zip(audio, utterances, strict=True)]
        is_heard, is_said = iter(heard.add(audio)), iter(said.add(texts))
        for each in chunk:
            if isinstance(each, ManifestError):
                yield each
                continue
            if_repeated: Literal["refuse", "number"] = "refuse" if next(is_heard) else "number"
            if not next(is_said):
                yield each._replace(if_repeated=if_repeated)


def _read_pair(manifest: Manifest, recordings: Path, supervisions: Path) -> Iterator[Entry | ManifestError]:
    def join(supervision: Record) -> Iterator[Entry]:
        name = supervision.text("recording_id")
        if (line := table.get(name)) is None:
            raise ManifestError(supervision.place, f"the recording {excerpt(name)} is not in {recordings}")
        channels = supervision.integers("channel") if "channel" in supervision else [0]
        yield span_entry(manifest, supervision, Record.parse(*line), channels)

    with closing(Lookup(recordings)) as table:
        yield from parse_each(
            manifest, recordings, lambda record: table.add(record.text("id"), record.place, json.dumps(record.fields))
        )
        yield from parse_each(manifest, supervisions, join)


def _read_cuts(manifest: Manifest, files: list[Path]) -> Iterator[Entry | ManifestError]:
    # A supervision that overhangs its cut is usually at home in another one, so it waits for a second pass.
    placed, newly_placed = IdSet(), []
    supervised = unsupervised = overhanging = 0
    shards = shar.Shards(manifest)

    def records() -> Iterator[Record | ManifestError]:
        return (record for file in files for record in read_records(manifest, file))

    def parse(record: Record) -> Iterator[Entry]:
        nonlocal supervised, unsupervised, overhanging
        cut = audible_cut(manifest, shards, record)
        is_supervised = bool(cut.children("supervisions"))
        supervised += is_supervised
        unsupervised += not is_supervised
        for entry, name, overhangs in _supervisions(manifest, cut):
            overhanging += overhangs
            if not overhangs:
                newly_placed.append(name)
                yield entry
        if len(newly_placed) >= _CHUNK_ROWS:
            placed.add(newly_placed)
            newly_placed.clear()

    def parse_overhanging(record: Record) -> Iterator[tuple[Entry, str]]:
        found = _supervisions(manifest, audible_cut(manifest, shards, record))
        return ((entry, name) for entry, name, overhangs in found if overhangs)

    def parse_whole(record: Record) -> Iterator[Entry]:
        cut = audible_cut(manifest, shards, record)
        yield span_entry(manifest, cut, cut.child("recording"), cut.integers("channel"))

    faults = set()
    for entry in parse_records(records(), parse):
        if isinstance(entry, ManifestError):
            faults.add(entry.place)
        yield entry
    if overhanging:
        placed.add(newly_placed)
        waiting = (each for each in parse_records(records(), parse_overhanging) if not isinstance(each, ManifestError))
        for chunk in chunks(waiting, _CHUNK_ROWS):
            are_placed = placed.add([name for _, name in chunk])
            yield from (entry for (entry, _), is_placed in zip(chunk, are_placed, strict=True) if not is_placed)
    if unsupervised and supervised:
        cause = f"{counted(unsupervised, 'cut has', 'cuts have')} no supervision, and cannot be used"
        yield ManifestError(
            Place(manifest.path), cause, "Give each cut a supervision, or remove the cut.", is_warning=True
        )
    elif unsupervised:  # Noise and room responses come like this.
        yield from (entry for entry in parse_records(records(), parse_whole) if entry.place not in faults)


def _supervisions(manifest: Manifest, cut: Record) -> Iterator[tuple[Entry, str, bool]]:
    """Each with a name for it on its microphone, and whether it overhangs the cut."""
    for supervision in cut.children("supervisions"):
        is_narrowed = isinstance(cut.fields.get("channel"), list) and "channel" in supervision
        channels = (supervision if is_narrowed else cut).integers("channel")
        entry = span_entry(manifest, supervision, cut.child("recording"), channels, cut.number("start"))
        if entry.columns:
            entry = entry._replace(columns={**custom_fields(cut), **entry.columns})
        start = supervision.number("start", low=-MAX_SECONDS)
        overhangs = min(start, cut.number("duration") - start - entry.utterance.duration) < -ROUNDING_SECONDS
        yield entry, f"{entry.utterance.id} {supervision.fields.get('channel')}", overhangs
