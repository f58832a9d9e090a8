"""Kaldi data directories."""

import math
import re
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from descant.data.readers.commands import command_source
from descant.data.readers.effects import locate_source
from descant.data.readers.entries import MAX_SECONDS, TO_THE_END, Clip, Entry, ManifestError, Place, excerpt
from descant.data.readers.lookup import Lookup
from descant.data.readers.manifest import Manifest
from descant.data.readers.pipes import Source
from descant.data.readers.sample import Sample
from descant.data.utterance import DOWNMIX, Utterance
from descant.messages import counted

NAME = "Kaldi data directories (with wav.scp)"

_MEMBERS = ("wav.scp", "segments", "text", "utt2spk")
_SEPARATOR = re.compile(r"[ \t\xa0\u3000]+")
_ARCHIVE_OFFSET = re.compile(r"\.ark:\d+$")

Tables = dict[str, Lookup]


def recognises(sample: Sample) -> bool:
    folder = sample.path.parent if sample.path.name in _MEMBERS and sample.path.is_file() else sample.path
    return (folder / "wav.scp").is_file()


def read(manifest: Manifest, sample: Sample) -> Iterator[Entry | ManifestError]:
    folder = manifest.folder
    has_segments = manifest.watch(folder / "segments")
    listing = folder / ("segments" if has_segments else "wav.scp")
    with ExitStack() as stack:
        tables: Tables = {}
        for name in ["text", "utt2spk", *(["wav.scp"] if has_segments else ["utt2dur", "reco2dur"])]:
            if manifest.watch(folder / name):
                tables[name] = stack.enter_context(closing(Lookup(folder / name)))
                for line in _keyed_lines(manifest, folder / name):
                    yield from [line] if isinstance(line, ManifestError) else tables[name].add(*line)
        listed, columns = 0, _column_files(manifest) if manifest.keeps_columns else {}
        for line in _keyed_lines(manifest, listing):
            listed += 1
            entry = line if isinstance(line, ManifestError) else _entry(manifest, tables, *line)
            yield _with_columns(entry, columns) if columns and isinstance(entry, Entry) else entry
        if not listed:
            raise ManifestError(Place(listing), "the file is empty", "List at least one utterance.")
        if "text" in tables and (unused := len(tables["text"]) - listed) > 0:
            cause = (
                f"{counted(unused, 'transcript has', 'transcripts have')} no line in {listing.name}, and cannot be used"
            )
            yield ManifestError(Place(folder / "text"), cause, "Add their audio, or remove them.", is_warning=True)


def _keyed_lines(manifest: Manifest, file: Path) -> Iterator[tuple[str, Place, str] | ManifestError]:
    for line in manifest.lines(file):
        if isinstance(line, ManifestError):
            yield line
        else:
            key, *rest = _SEPARATOR.split(line[1], maxsplit=1)
            yield key, line[0], "".join(rest)


def _column_files(manifest: Manifest) -> dict[str, dict[str, str]]:
    """Such as utt2lang and spk2gender, by the file's name."""
    files = sorted([*manifest.folder.glob("spk2*"), *manifest.folder.glob("utt2*")])
    return {
        file.name: {line[0]: line[2] for line in _keyed_lines(manifest, file) if not isinstance(line, ManifestError)}
        for file in files
        if file.is_file() and not file.suffix and file.name != "spk2utt"
    }


def _with_columns(entry: Entry, files: dict[str, dict[str, str]]) -> Entry:
    keys = {"utt": entry.utterance.id, "spk": entry.utterance.speaker}
    return entry._replace(columns={name[4:]: values.get(keys[name[:3]]) for name, values in files.items()})


def _entry(manifest: Manifest, tables: Tables, key: str, place: Place, rest: str) -> Entry | ManifestError:
    try:
        if "wav.scp" in tables:
            recording, offset, duration, channel = _segment(place, rest)
            source_place, written = _require(tables["wav.scp"], recording, place)
        else:
            source_place, written, offset, duration = place, rest, 0.0, _declared_duration(tables, key)
            channel = ""
        source = _source(manifest, source_place, written)
        speaker = tables["utt2spk"].get(key) if "utt2spk" in tables else None
        utterance = Utterance(
            id=key,
            source=locate_source(manifest, source, source_place),
            offset=offset,
            duration=duration,
            channel=source.channel,
            speed=source.speed,
            volume=source.volume,
            text=_require(tables["text"], key, place)[1] if "text" in tables else "",
            speaker=speaker[1] if speaker else "",
        )
    except ManifestError as error:
        error.id = key
        return error
    clip = Clip(TO_THE_END, True) if offset and duration != TO_THE_END and source.speed == 1 else None
    return Entry(place, utterance, channel=channel if source.channel == DOWNMIX else "", clip=clip)


def _segment(place: Place, rest: str) -> tuple[str, float, float, str]:
    """The recording, offset, duration and channel."""
    fields = _SEPARATOR.split(rest)
    if len(fields) not in (3, 4):
        raise ManifestError(
            place,
            f"expected the fields `utterance recording start end [channel]`, found {counted(len(fields) + 1, 'field')}",
        )
    start, channel = _seconds(place, "start", fields[1]), "".join(fields[3:])
    if re.fullmatch(r"-1(\.0*)?", fields[2]):
        return fields[0], start, TO_THE_END, channel
    end = _seconds(place, "end", fields[2])
    if end < start:
        raise ManifestError(place, f'the field "end" ({end:g}) lies before "start" ({start:g})')
    return fields[0], start, round(end - start, 9), channel


def _declared_duration(tables: Tables, key: str) -> float:
    for name in ("utt2dur", "reco2dur"):
        if name in tables and (line := tables[name].get(key)):
            return _seconds(line[0], "duration", line[1])
    return TO_THE_END


def _seconds(place: Place, name: str, written: str) -> float:
    try:
        seconds = float(written)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds <= MAX_SECONDS:
        raise ManifestError(place, f'the field "{name}" must be seconds, such as 1.25, not {excerpt(written)}')
    return seconds


def _source(manifest: Manifest, place: Place, written: str) -> Source:
    if not written:
        raise ManifestError(place, "the line has an id but no path")
    if written.endswith("|"):
        return command_source(manifest, written[:-1].rstrip(), place)
    if _ARCHIVE_OFFSET.search(written):
        cause = f"{excerpt(written)} points into a Kaldi archive"
        raise ManifestError(place, cause, "Extract the audio to WAV or FLAC files, and list those.")
    return Source(written)


def _require(table: Lookup, key: str, place: Place) -> tuple[Place, str]:
    if (line := table.get(key)) is None:
        raise ManifestError(place, f"{excerpt(key)} has no line in {table.file}", "Add that line, or remove this one.")
    return line
