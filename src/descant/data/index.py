"""A manifest as a memory-mapped table, cached on disk."""

import dataclasses
import hashlib
import logging
import mmap
import operator
import os
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from descant import pulse
from descant.data.cache import Notes, cache_folder, cached
from descant.data.readers import Manifest, ManifestError, chunks, read_entries
from descant.data.utterance import Utterance
from descant.errors import DescantError

__all__ = ["Index", "Utterance"]

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
"""Raise this when the columns change, or when a reader comes to read the same manifest differently."""

_CHUNK_ROWS = 16384
_RESIDENT_BYTES = 128 << 20
_PERTURBED_ID = re.compile(r"^sp[01]\.\d+-|_sp[01]\.\d+")
_ARROW_TYPES: dict[object, pa.DataType] = {str: pa.large_string(), float: pa.float64(), int: pa.int16()}
_SCHEMA = pa.schema([(field.name, _ARROW_TYPES[field.type]) for field in dataclasses.fields(Utterance)])
_NAMES: list[str] = _SCHEMA.names


class Index:
    """The utterances of a manifest, by row. Safe to read from several threads."""

    def __init__(self, manifest: Path, file: Path, notes: Notes) -> None:
        self.path = manifest
        self.fingerprint: str = notes["fingerprint"]
        """A digest of every column but the paths, so the same wherever the corpus lies."""
        self.already_perturbed: bool = notes["already_perturbed"]
        """Whether the manifest holds speed-perturbed copies."""
        self._file = file
        with file.open("rb") as stream:
            self._map = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        reader = pa.ipc.open_file(pa.py_buffer(self._map))
        self._chunks: list[list[pa.Array]] = []
        for number in range(reader.num_record_batches):
            self._chunks.append(reader.get_batch(number).columns)
            self._release_pages()
        self._rows = range(sum(len(columns[0]) for columns in self._chunks))

    @classmethod
    def open(cls, manifest: Path, root: Path | None = None) -> "Index":
        """Read a manifest of any form, or its cached table. Relative audio paths are tried under `root` first."""
        source = Manifest(manifest, root)
        return cached(
            cache_folder()
            / f"index-v{FORMAT_VERSION}"
            / _short_digest(f"{source.path}\0{source.given_root}")
            / "rows.arrow",
            build=lambda file: _build(source, file),
            is_current=lambda notes: source.is_unchanged_since(notes["inputs"]),
            load=lambda file, notes: cls(source.path, file, notes),
        )

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, row: int) -> Utterance:
        chunk, place = divmod(self._rows[row], _CHUNK_ROWS)
        columns = zip(_NAMES, self._chunks[chunk], strict=True)
        utterance = Utterance(**{name: column[place].as_py() for name, column in columns})
        self._release_pages()
        return utterance

    def __iter__(self) -> Iterator[Utterance]:
        for columns in zip(*map(self._column, _NAMES), strict=True):
            for values in zip(*(column.to_pylist() for column in columns), strict=True):
                yield Utterance(**dict(zip(_NAMES, values, strict=True)))

    @cached_property
    def durations(self) -> np.ndarray:
        """Seconds, float64, by row. 0 where the manifest gives none and the file's header cannot be read."""
        pieces = (np.array(chunk) for chunk in self._column("duration"))
        return self.derived("index.durations", lambda: np.concatenate(list(pieces)))

    def texts(self) -> Iterator[list[str]]:
        """The transcripts in row order, a chunk at a time."""
        return (chunk.to_pylist() for chunk in self._column("text"))

    def ids(self, rows: np.ndarray) -> Iterator[str]:
        """Of these rows, which ascend. For many of them this is far quicker than indexing."""
        for number, chunk in enumerate(self._column("id")):
            first, stop = np.searchsorted(rows, [number * _CHUNK_ROWS, (number + 1) * _CHUNK_ROWS])
            if first < stop:
                yield from chunk.take(rows[first:stop] % _CHUNK_ROWS).to_pylist()

    def derived(self, name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """A read-only array that depends only on this index and `name`, computed by the first process to ask."""

        def build(file: Path) -> Notes:
            with file.open("wb") as stream:
                np.save(stream, compute(), allow_pickle=False)
            return {"name": name, "fingerprint": self.fingerprint}

        return cached(
            self._file.with_name(f"{_short_digest(name)}.npy"),
            build=build,
            is_current=lambda notes: notes["fingerprint"] == self.fingerprint,
            load=lambda file, _: np.asarray(np.load(file, mmap_mode="r")),
        )

    def _column(self, name: str) -> Iterator[pa.Array]:
        for columns in self._chunks:
            pulse.beat()
            yield columns[_NAMES.index(name)]
            self._release_pages()

    def _release_pages(self) -> None:
        """Unmap what was read of a large table. It stays in the page cache, which all ranks share.

        The kernel maps a wide neighbourhood of each byte read, so a few steps would make the whole table resident.
        """
        if len(self._map) > _RESIDENT_BYTES:
            self._map.madvise(mmap.MADV_DONTNEED)


def _build(manifest: Manifest, file: Path) -> Notes:
    digest = hashlib.sha256()
    already_perturbed = False
    rows = 0
    pulse.beat(f"indexing {manifest.path}")
    with pa.OSFile(str(file), "wb") as sink, pa.ipc.new_file(sink, _SCHEMA) as writer:
        for utterances in chunks(_utterances(manifest), _CHUNK_ROWS):
            columns = {name: list(map(operator.attrgetter(name), utterances)) for name in _NAMES}
            batch = pa.record_batch(columns, schema=_SCHEMA)
            writer.write_batch(batch)
            for name in _NAMES:
                if name != "source":
                    digest.update(_canonical_bytes(columns[name]))
            already_perturbed = already_perturbed or any(map(_is_perturbed, utterances))
            rows += len(utterances)
            if rows % (64 * _CHUNK_ROWS) == 0:
                log.info("Indexing %s: %s utterances so far.", manifest.path, f"{rows:,}")
    under = f"; audio paths are relative to {manifest.root}" if manifest.root else ""
    log.info("Indexed %s utterances of %s%s.", f"{rows:,}", manifest.path, under)
    return {"fingerprint": digest.hexdigest()[:32], "already_perturbed": already_perturbed, "inputs": manifest.inputs()}


def _utterances(manifest: Manifest) -> Iterator[Utterance]:
    for entry in read_entries(manifest):
        if not isinstance(entry, ManifestError):
            yield entry.utterance
        elif entry.is_warning:
            log.warning("%s", entry.problem)
        else:
            raise DescantError(entry.problem, f"{entry.remedy} `descant data check` lists every problem at once.")
    manifest.report_unreadable()


def _canonical_bytes(column: list) -> bytes:
    if isinstance(column[0], str):
        return np.fromiter(map(len, column), "<i8").tobytes() + "".join(column).encode()
    return np.array(column, "<f8").tobytes()


def _is_perturbed(utterance: Utterance) -> bool:
    """By its speed, or by the id that Kaldi and Lhotse give a copy, which may have been written out as plain audio."""
    return utterance.speed != 1 or _PERTURBED_ID.search(utterance.id) is not None


def _short_digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:24]
