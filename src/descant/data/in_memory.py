"""Rows that a program holds, as a manifest in the cache.

The manifest and its audio are named after their content, so the same rows resume a run and a sweep stores them once.
"""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from descant.arguments import at_home, describe
from descant.data.audio.forms import Encoded, Raw, plain_form
from descant.data.audio.samples import SampleReader, checked_rate
from descant.data.cache import cache_folder, unwritable
from descant.data.readers.rows import AUDIO_NAMES, columns_among
from descant.data.readers.store import Store
from descant.errors import DescantError
from descant.files import checksum
from descant.messages import list_some

_FOLDER = "rows-v1"
_RATES = ("sampling_rate", "sample_rate", "sr")
_SAMPLES = ("array", "samples", "waveform", "speech", "bytes")
_TIMES = ("start", "end", "stop", "duration")
_TABLE_ROWS = 16


def manifest_of(data: Any, name: str, *, reads_audio: bool = True) -> Path:
    """`data` is an iterable of dicts, a pandas, Polars or Arrow table, or a Hugging Face data set.

    `name` is what messages call it. A line of the manifest has the number of its row, counted from 1.
    """
    folder, writer = cache_folder() / _FOLDER, _RowWriter(name)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            draft = Path(scratch, name + (".jsonl" if reads_audio else ".txt"))
            with draft.open("w", encoding="utf-8", errors="replace") as file:
                for number, row in enumerate(_rows(data)):
                    file.write(writer.line(number, row, reads_audio) + "\n")
            if not draft.stat().st_size:
                raise DescantError(f"`{name}` has no rows.", "Give at least one. A generator can be read only once.")
            manifest = folder / checksum(draft)[:16] / draft.name
            if not (manifest.is_file() and checksum(manifest) == checksum(draft)):  # Keeping it keeps its index.
                manifest.parent.mkdir(exist_ok=True)
                draft.replace(manifest)
    except OSError as error:
        if not str(error.filename or folder).startswith(str(folder)):
            raise DescantError(f"Cannot read the rows of `{name}`: {error}.", "Check the data set's files.") from error
        raise unwritable(folder, error) from error
    return manifest


def _rows(data: Any) -> Iterable[Any]:
    if hasattr(data, "cast_column"):
        # The encoded files as they are: decoding them would need torchcodec, and storing them more space.
        for column, feature in dict(data.features or {}).items():
            if type(feature).__name__ == "Audio":
                data = data.cast_column(column, type(feature)(decode=False))
        return data
    if hasattr(data, "to_batches"):
        return (row for batch in data.to_batches(_TABLE_ROWS) for row in batch.to_pylist())
    if hasattr(data, "iter_rows"):
        return data.iter_rows(named=True)
    if hasattr(data, "itertuples"):
        return (dict(zip(data.columns, row, strict=True)) for row in data.itertuples(index=False, name=None))
    return data if isinstance(data, Iterable) else map(data.__getitem__, range(len(data)))


class _RowWriter:
    def __init__(self, name: str) -> None:
        self._name, self._store, self._ids = name, Store(Path(_FOLDER)), set[str]()

    def line(self, number: int, row: object, reads_audio: bool) -> str:
        try:
            if not isinstance(row, Mapping):
                remedy = 'Give each row as a dict, such as {"audio": "a.wav", "text": "hello"}.'
                raise DescantError(f"Cannot use {describe(row)} as a row.", remedy)
            fields = {str(name): value for name, value in _present(row)}
            return json.dumps(self._with_audio(number, fields)) if reads_audio else _sentence(fields)
        except DescantError as error:
            raise DescantError(f"{self._name}[{number}]: {error.problem}", error.remedy) from None

    def _with_audio(self, number: int, fields: dict[str, Any]) -> dict[str, Any]:
        audio = fields.pop(_audio_column(fields))
        rate = next((fields.pop(name) for name in _RATES if name in fields), None)
        while other := columns_among(tuple(fields)).get("audio"):  # Such as the path that the audio once had.
            del fields[other.name]
        form, roles = plain_form(audio), {role: each.name for role, each in columns_among(tuple(fields)).items()}
        if isinstance(audio, Mapping) or hasattr(audio, "get_all_samples"):
            # As in a Parquet file: times beside a data set's audio tell where it was cut from.
            for role in roles.keys() & _TIMES:
                del fields[roles[role]]
        for role in roles.keys() & {"text", "speaker"}:
            if not isinstance(value := fields[roles[role]], str | Real):
                raise DescantError(f"Cannot use {describe(value)} as the {role}.", "Give a str.")
        if "text file" in roles:
            fields[roles["text file"]] = _absolute(str(fields[roles["text file"]]))
        if "id" in roles or not isinstance(form, str):  # A path in the cache would make an id that moves with it.
            name = str(fields.pop(roles["id"])) if "id" in roles else f"{self._name}#{number}"
            fields["id"] = f"{name}#{number}" if name in self._ids else name
            self._ids.add(name)
        plain = {name: value for name, value in fields.items() if isinstance(value, str | int | float)}
        return {"audio_filepath": self._file(form, rate), **plain}

    def _file(self, form: str | Encoded | Raw, rate: object) -> str:
        if isinstance(form, str):
            return _absolute(form)
        if isinstance(form, Encoded):
            if form.name.lower().endswith(".pcm"):
                return self._store.make(form.content, ".pcm", lambda file: file.write_bytes(form.content))
            return self._store.keep(form.content)
        frames = np.ascontiguousarray(SampleReader().frames(form.samples, is_one=True))
        if not form.rate and rate is None:
            raise DescantError("The samples have no rate.", 'Add "sampling_rate", in Hz, to the row.')
        hz = round(form.rate or checked_rate(rate))
        whole = np.clip(frames * 2**15, -(2**15), 2**15 - 1).astype(np.int16)
        stored, kind = (whole, "PCM_16") if np.array_equal(whole / np.float32(2**15), frames) else (frames, "FLOAT")
        key = f"{hz} {kind} {stored.shape}".encode() + stored.tobytes()
        return self._store.make(key, ".wav", lambda file: soundfile.write(file, stored, hz, kind, format="WAV"))


def _present(row: Mapping[Any, Any]) -> Iterator[tuple[Any, Any]]:
    """With plain scalars, and without the empty cells of a table, which are None, NaN or pandas' NA."""
    for name, value in row.items():
        if getattr(value, "ndim", None) == 0:
            with suppress(AttributeError):
                value = value.item()
        if not (value is None or (isinstance(value, float) and value != value) or type(value).__name__ == "NAType"):
            yield name, os.fspath(value) if isinstance(value, os.PathLike) else value


def _audio_column(fields: Mapping[str, Any]) -> str:
    """Audio that the row holds goes before a path, which beside it is often stale."""
    held = {name: value for name, value in fields.items() if not isinstance(value, str | Real)}
    if named := columns_among(tuple(held)).get("audio"):
        return named.name
    if samples := next((name for name in _SAMPLES if name in held), None):
        return samples
    if named := columns_among(tuple(fields)).get("audio"):
        return named.name
    for name, value in held.items():
        if hasattr(value, "get_all_samples") or (isinstance(value, Mapping) and value.keys() & {"array", "bytes"}):
            return name
    raise DescantError(f"No key holds audio; the keys are {list_some(list(fields))}.", f"Name one {AUDIO_NAMES}.")


def _sentence(fields: Mapping[str, Any]) -> str:
    if not ((column := columns_among(tuple(fields)).get("text")) and isinstance(fields[column.name], str)):
        raise DescantError(f"No key holds text; the keys are {list_some(list(fields))}.", 'Name one "text".')
    return " ".join(fields[column.name].split())


def _absolute(path: str) -> str:
    """A relative path starts at DESCANT_AUDIO_ROOT if the file is there, and else at the working directory."""
    given, root = Path(at_home(path)), os.environ.get("DESCANT_AUDIO_ROOT")
    return str((Path(root, given) if root and Path(root, given).exists() else given).absolute())
