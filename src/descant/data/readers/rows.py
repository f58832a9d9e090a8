"""A row with named columns as an utterance: what tables, Parquet and JSON of no fixed form have in common."""

import functools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from descant.data.audio import AUDIO_SUFFIXES
from descant.data.readers.entries import MAX_SECONDS, TO_THE_END, Clip, Entry, ManifestError, Place, excerpt
from descant.data.readers.manifest import Manifest
from descant.data.readers.records import Record
from descant.data.readers.text_files import text_of_file, text_or_its_file
from descant.data.utterance import Utterance
from descant.messages import list_some

AUDIO_NAMES = "path, wav, audio, audio_path, audio_filepath, file or file_name"

# For each role its names, the best first, without case, spaces and punctuation.
_NAMES = {
    "audio": "audiofilepath audiofilename audiopath wavpath wavfilename wav path filepath filename audiofile wavfile "
    "audio file recording clip",
    "text": "text sentence transcript transcription wrd words txt normalizedtext",
    "text file": "textfilepath textpath textfile txtpath txtfile transcriptpath transcriptfile transcriptfilepath "
    "transcriptionpath transcriptionfile",
    "speaker": "speaker speakerid spkid clientid spk speakername",
    "id": "id key uttid utteranceid utt",
    "start": "start starttime offset begin begintime",
    "end": "end endtime stoptime finish finishtime",
    "stop": "stop",
    "duration": "duration dur",
    "channel": "channel channelid channelindex channelidx channelno channelnumber channelselector audiochannel chan ch "
    "channelnum channelnr chnl side",
    "part": "split subset partition set datasplit datasetsplit splitname",
}
_UNITS = dict.fromkeys(["s", "sec", "secs", "seconds"], 1.0) | dict.fromkeys(["ms", "msec", "milliseconds"], 1e-3)
_PLACEHOLDER = re.compile(r"^(\$\w+|\$?\{\w+\})[/\\]+")
_CLOCK = re.compile(r"(?:(\d{1,4}):)?(\d{1,4}):([0-5]\d(?:\.\d+)?)")
_THOUSANDS_OR_DECIMALS = re.compile(r"[1-9]\d{0,2},\d{3}")
_SAMPLES = re.compile(r"(\d{1,12})([.,]00?)?")
_AUDIO_FOLDERS = ("clips", "audio", "wav", "wavs", "recordings")
_LEFT_OFF_SUFFIXES = (".mp3", ".wav", ".flac", ".m4a")
_MIN_SAMPLES = 160


class Column(NamedTuple):
    name: str
    unit: float | None
    """Seconds in one of the column's units, if its name gives one, as "duration (ms)" does."""


@functools.lru_cache(64)
def columns_among(names: tuple[str, ...]) -> dict[str, Column]:
    """By role: one of the keys of `_NAMES`."""
    plain: dict[str, Column] = {}
    for name in names:
        words = re.findall(r"[^\W_]+", name.casefold())
        unit = _UNITS[words.pop()] if len(words) > 1 and words[-1] in _UNITS else None
        plain.setdefault("".join(words), Column(name, unit))
    found = {role: [plain[name] for name in known.split() if name in plain] for role, known in _NAMES.items()}
    found["audio"] += [column for name, column in plain.items() if name.endswith("filename")]
    columns = {role: candidates[0] for role, candidates in found.items() if candidates}
    if "stop" in columns and columns["stop"].unit:
        columns.setdefault("end", columns.pop("stop"))
    if "text" in columns:
        columns.pop("text file", None)
    return columns


def account_for_columns(
    manifest: Manifest, place: Place, names: Iterable[str], usable: Iterable[str] | None = None
) -> Iterator[ManifestError]:
    """Say which are used. A transcript or a time under a name that is not known would otherwise be lost in silence."""
    names = tuple(names)
    columns = columns_among(names if usable is None else tuple(usable))
    ignored = [name for name in names if name and all(name != column.name for column in columns.values())]
    used = (name if name.lower() == role else f"{name} as {role}" for role, (name, _) in columns.items())
    manifest.remark(f"columns used: {', '.join(used)}; ignored: {list_some(ignored) or 'none'}")
    if ignored and "text" not in columns and "text file" not in columns:
        cause = f"no column holds a transcript; ignored: {excerpt(', '.join(ignored))}"
        yield ManifestError(
            place, cause, 'If one of these columns holds the transcript, name it "text".', is_warning=True
        )


class RowReader:
    def __init__(self, manifest: Manifest, *, decimal_comma: bool = False) -> None:
        """`decimal_comma` says that 1,234 is a fraction."""
        self._manifest = manifest
        self._decimal_comma = decimal_comma
        roots = [root for root in (manifest.given_root, manifest.folder) if root]
        self._audio_folders = [name for name in _AUDIO_FOLDERS if any(manifest.watch(root / name) for root in roots)]

    def entry(self, row: Record) -> Entry:
        columns = columns_among(tuple(row.fields))

        def text(role: str) -> str:
            return row.text(columns[role].name, "") if role in columns else ""

        written = row.text(columns["audio"].name if "audio" in columns else "path").strip()
        offset, duration, in_samples = self.span(row, columns)
        source = self._source(_PLACEHOLDER.sub("", written), row.place)
        utterance = Utterance(
            id=text("id").strip() or stem(written) + (f"@{offset:.12g}" if offset else ""),
            source=source,
            offset=offset,
            duration=duration,
            text=self.transcript(row, columns, source),
            speaker=text("speaker").strip(),
        )
        clip = None
        if offset and duration != TO_THE_END:
            has_end = any(columns[role].name in row for role in ("end", "stop") if role in columns)
            clip = Clip(TO_THE_END, has_end)
        if_repeated: Literal["refuse", "number"] = "refuse" if text("id") else "number"
        channel, part = note(row, columns, "channel"), note(row, columns, "part")
        kept = row.fields if self._manifest.keeps_columns else None
        return Entry(row.place, utterance, if_repeated, in_samples, channel, clip, part, kept)

    def transcript(self, row: Record, columns: dict[str, Column], audio: str) -> str:
        if "text" in columns:
            return text_or_its_file(self._manifest, row.text(columns["text"].name, ""), audio, row.place)
        written = note(row, columns, "text file")
        return text_of_file(self._manifest, written, audio, row.place) if written else ""

    def _source(self, written: str, place: Place) -> str:
        spellings = spellings_of(written, self._audio_folders)
        if written.lower().endswith(AUDIO_SUFFIXES):
            return self._manifest.locate_any(spellings, place)
        if (source := self._manifest.find(spellings, place)) is None:
            remedy = "Give the file's path with its suffix, or remove the row if it is a note or a total."
            raise ManifestError(place, f"{excerpt(written)} is not the name of an audio file", remedy)
        return source

    def span(self, row: Record, columns: dict[str, Column]) -> tuple[float, float, bool]:
        """The offset, the duration, and whether they count samples."""
        given = {role: column for role, column in columns.items() if column.name in row}
        if "stop" in columns and "end" not in columns:
            start, stop = (self._samples(row, given[role].name) if role in given else 0 for role in ("start", "stop"))
            if stop not in (0, start):
                if stop - start < _MIN_SAMPLES:
                    raise _not_samples(row, given["stop"].name, f"at least {_MIN_SAMPLES} samples after the start")
                return start, stop - start, True
            if start:
                return start, TO_THE_END, True
        offset = self._seconds(row, given["start"]) if "start" in given else 0.0
        if "end" in given and row.fields[given["end"].name] not in (-1, "-1"):
            if (end := self._seconds(row, given["end"])) < offset:
                raise row.fault(given["end"].name, f"after the start ({offset:g} s)")
            return offset, round(end - offset, 9), False
        return offset, self._seconds(row, given["duration"]) if "duration" in given else TO_THE_END, False

    def _seconds(self, row: Record, column: Column) -> float:
        seconds = self._number(row, column.name) * (column.unit or 1)
        if not 0 <= seconds <= MAX_SECONDS:
            raise row.fault(column.name, f"a time such as 1.25, from 0 to {MAX_SECONDS:,.0f} s")
        return round(seconds, 9)

    def _samples(self, row: Record, name: str) -> float:
        if not (samples := _SAMPLES.fullmatch(str(row.fields[name]).strip())):
            raise _not_samples(row, name, "a whole number of samples, in plain digits")
        return float(samples[1])

    def _number(self, row: Record, name: str) -> float:
        """NaN if it is none."""
        written = str(row.fields[name]).strip()
        if "," in written:
            if not self._decimal_comma and _THOUSANDS_OR_DECIMALS.fullmatch(written):
                cause = f'in the field "{name}", the comma of {excerpt(written)} may mark decimals or thousands'
                raise ManifestError(row.place, cause, "Write numbers with a decimal point and without grouping.")
            self._decimal_comma = True
            written = written.replace(",", ".")
        if ":" in written and (clock := _CLOCK.fullmatch(written)):
            return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3])
        try:
            return float(written)
        except ValueError:
            return math.nan


def spellings_of(written: str, folders: Sequence[str] = _AUDIO_FOLDERS) -> list[str]:
    """The paths that a row may mean, since it may leave off the folder and the suffix."""
    is_bare = "/" not in written and "\\" not in written
    paths = [written, *(f"{folder}/{written}" for folder in folders if is_bare)]
    if written.lower().endswith(AUDIO_SUFFIXES):
        return paths
    return [path + suffix for suffix in ("", *_LEFT_OFF_SUFFIXES) for path in paths]


def note(row: Record, columns: dict[str, Column], role: str) -> str:
    """A value of any type as text, empty if there is none. A list of one stands for that one."""
    value = row.fields.get(columns[role].name) if role in columns else None
    if isinstance(value, list) and len(value) == 1:
        (value,) = value
    return "" if value is None else str(value).strip()


def stem(path: str) -> str:
    name = path.replace("\\", "/").rpartition("/")[2]
    return name.rpartition(".")[0] if name.lower().endswith(AUDIO_SUFFIXES) else name


def _not_samples(row: Record, name: str, expected: str) -> ManifestError:
    remedy = 'With "stop", times count samples, as in SpeechBrain. If they are seconds, name the column "end".'
    return ManifestError(row.place, row.fault(name, expected).cause, remedy)
