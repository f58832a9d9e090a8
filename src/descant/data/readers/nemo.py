"""NeMo-style JSON lines: one utterance a line."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from descant.data.readers.entries import (
    MAX_CHANNEL,
    MAX_SPEED,
    MAX_VOLUME,
    MIN_SPEED,
    TO_THE_END,
    Clip,
    Entry,
    ManifestError,
    excerpt,
)
from descant.data.readers.manifest import Manifest
from descant.data.readers.records import Record, parse_each
from descant.data.readers.rows import Column, RowReader, columns_among, note
from descant.data.readers.sample import Sample
from descant.data.readers.text_files import text_or_its_file
from descant.data.utterance import DOWNMIX, Utterance
from descant.data.writing import PLAYBACK_KEY
from descant.messages import list_some

NAME = 'NeMo-style JSON lines ({"audio_filepath": ..., "duration": ..., "text": ...})'

_AUDIO = ("audio_filepath", "audio_filename")
_TEXT = ("text", "normalized_text", "transcript", "transcription", "sentence")
_SPEAKER = ("speaker", "speaker_id", "label")
_OWN_FIELDS = {*_AUDIO, *_TEXT, *_SPEAKER, "id", "offset", "duration", "text_filepath", PLAYBACK_KEY}
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_NO_TIME = re.compile(r"\D*|\[.*\]|1\d{9}(\d{3})?(\.\d+)?")
"""A word, a list, or seconds or milliseconds since 1970."""
_TIMES = ("start", "end", "stop", "duration")
_ROUNDING_SECONDS = 0.1


def recognises(sample: Sample) -> bool:
    return not sample.keys.isdisjoint(_AUDIO)


def read(manifest: Manifest, sample: Sample) -> Iterator[Entry | ManifestError]:
    borrowed = {
        role: name for role, (name, _) in columns_among(tuple(sorted(sample.keys))).items() if name not in _OWN_FIELDS
    }
    # Stored runs know the rows of a manifest in NeMo's own terms by their paths, and could not resume with other ids.
    if manifest.raw_names or borrowed.keys() <= {"id", "channel", "part"}:
        borrowed.pop("id", None)
    parse = partial(_parse, manifest, RowReader(manifest), f"{manifest.folder}/", borrowed.get("id", "id"))
    known = _OWN_FIELDS.union(borrowed.values())
    if ignored := sorted(sample.keys - known):
        manifest.remark(f"fields used: {', '.join(sorted(sample.keys & known))}; ignored: {list_some(ignored)}")
    return parse_each(manifest, sample.path, parse)


def _parse(manifest: Manifest, rows: RowReader, folder: str, id_field: str, record: Record) -> tuple[Entry]:
    """NeMo's own fields come first. What they leave open is taken from those that a table would use."""
    if "shard_id" in record:
        cause = 'the field "shard_id" marks a tarred NeMo set, which cannot be read in a random order'
        raise ManifestError(record.place, cause, "Use the manifest that the tar files were made from.")
    # Most manifests have only NeMo's own fields, and looking for others costs a quarter of the time.
    columns = {} if record.fields.keys() <= _OWN_FIELDS else columns_among(tuple(record.fields))
    written = record.text(record.first_of(_AUDIO))
    offset, duration, in_samples, clip = _span(rows, record, columns)
    given_id = record.text("id", "")
    name = given_id if given_id or id_field == "id" else record.text(id_field, "")
    source = manifest.locate(written, record.place)
    speaker = record.text(record.first_of(_SPEAKER), "")
    utterance = Utterance(
        # Without the manifest's folder, so that the id stays when the corpus is moved.
        id=name or written.removeprefix(folder) + (f"@{offset}" if offset else ""),
        source=source,
        offset=offset,
        duration=duration,
        text=_text(manifest, rows, record, columns, source),
        speaker=speaker if manifest.raw_names else speaker.strip() or note(record, columns, "speaker"),
    )
    channel, part = (note(record, columns, "channel"), note(record, columns, "part")) if columns else ("", "")
    if PLAYBACK_KEY in record:
        utterance, clip = _played(utterance, record.child(PLAYBACK_KEY)), None
        channel = channel if utterance.channel == DOWNMIX else ""
    kept = record.fields if manifest.keeps_columns else None
    return (Entry(record.place, utterance, "refuse" if given_id else "number", in_samples, channel, clip, part, kept),)


def _span(rows: RowReader, record: Record, columns: dict[str, Column]) -> tuple[float, float, bool, Clip | None]:
    """The offset, the duration, whether they count samples, and how to read a file that is cut out already."""
    offset, duration = record.number("offset", 0.0), record.number("duration", TO_THE_END)
    if not columns or not (times := _borrowed_times(record, columns)):
        return offset, duration, False, Clip(duration, False) if offset and duration != TO_THE_END else None
    offset, length, in_samples = rows.span(record, times)
    # Some writers put 0 for an end that they do not know.
    is_unset = not offset and not length and duration != TO_THE_END
    if not in_samples and (is_unset or abs(length - duration) <= _ROUNDING_SECONDS):
        length = duration
    return offset, length, in_samples, None if length == TO_THE_END else Clip(duration, True)


def _borrowed_times(record: Record, columns: dict[str, Column]) -> dict[str, Column]:
    """Empty unless a table's column adds to what NeMo's own fields say."""
    if "offset" in record and "duration" in record:
        return {}
    times = {role: columns[role] for role in _TIMES if role in columns and _is_time(record, columns, role)}
    if "offset" in record:
        times["start"] = Column("offset", None)
    return {} if all(column.name in ("offset", "duration") for column in times.values()) else times


def _is_time(record: Record, columns: dict[str, Column], role: str) -> bool:
    """A free-form field of such a name may also tell when the recording was made, or hold each word's time."""
    if not (value := note(record, columns, role)) or _DATE.match(value):
        return False
    return "duration" not in record or not _NO_TIME.fullmatch(value)


def _played(utterance: Utterance, playback: Record) -> Utterance:
    if unknown := sorted(playback.fields.keys() - {"channel", "speed", "volume"}):
        cause = f'the field "{PLAYBACK_KEY}" holds {excerpt(unknown[0])}'
        raise ManifestError(playback.place, cause, 'It may hold "channel", "speed" and "volume".')
    channel = playback.number("channel", DOWNMIX, high=MAX_CHANNEL)
    if channel != int(channel):
        raise playback.fault("channel", "a whole number")
    speed, volume = playback.number("speed", 1.0, MIN_SPEED, MAX_SPEED), playback.number("volume", 1.0, high=MAX_VOLUME)
    return replace(utterance, channel=int(channel), speed=speed, volume=volume)


def _text(manifest: Manifest, rows: RowReader, record: Record, columns: dict[str, Column], audio: str) -> str:
    if "text" not in record and "text_filepath" in record:
        try:
            return manifest.whole_text(Path(manifest.locate(record.text("text_filepath"), record.place)))
        except ManifestError as error:
            raise ManifestError(record.place, f'the field "text_filepath": {error.problem}', error.remedy) from None
    if (name := record.first_of(_TEXT)) in record:
        return text_or_its_file(manifest, record.text(name, ""), audio, record.place)
    has_word_times = "text" in columns and isinstance(record.fields[columns["text"].name], list)
    return "" if has_word_times else rows.transcript(record, columns, audio)
