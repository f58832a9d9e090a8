"""A manifest as a memory-mapped table, cached on disk."""

import logging
import mmap
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from descant import pulse
from descant.data.cache import Notes, cache_folder, cached, short_digest
from descant.data.ids import IdSet
from descant.data.index.columns import NAMES, SCHEMA, Columns, columns_of, write_chunks
from descant.data.index.copies import at_own_speed, marked_speed
from descant.data.readers import Manifest, ManifestError, chunks, read_entries
from descant.data.utterance import Utterance
from descant.errors import DescantError
from descant.messages import counted

__all__ = ["Index", "Utterance"]

logger = logging.getLogger(__name__)

FORMAT_VERSION = 6
"""Raise this when the columns change, or when a reader comes to read the same manifest differently."""

_CHUNK_ROWS = 16384
_PROGRESS_ROWS = 1_000_000
_RESIDENT_BYTES = 128 << 20
_KEPT_WARNINGS = 20

_announced: set[str] = set()


class Index:
    """The utterances of a manifest, by row. Ids are unique. Safe to read from several threads."""

    def __init__(self, manifest: Path, file: Path, notes: Notes) -> None:
        self.path = manifest
        self.fingerprint: str = notes["fingerprint"]
        """A digest of every column but the paths, so the same wherever the corpus lies."""
        self.already_perturbed: bool = notes["already_perturbed"]
        """Whether the manifest holds speed-perturbed copies."""
        self._file, self._inputs = file, notes.get("inputs", {})
        self.sources: str = notes["sources"]
        """A digest of the paths."""
        self._identity = self.fingerprint + self.sources
        with file.open("rb") as stream:
            self._map = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        reader = pa.ipc.open_file(pa.py_buffer(self._map))
        self._chunks: list[list[pa.Array]] = []
        for number in range(reader.num_record_batches):
            self._chunks.append(reader.get_batch(number).columns)
            self._release_pages()
        self._rows = range(sum(len(columns[0]) for columns in self._chunks))

    @classmethod
    def open(
        cls, manifest: Path, root: Path | None = None, *, run_pipes: bool | None = None, raw_names: bool = False
    ) -> "Index":
        """Read a manifest of any form, or its cached table.

        Relative audio paths are tried under `root` first. `run_pipes` allows the manifest's shell commands to run.
        They default to the variables DESCANT_AUDIO_ROOT and DESCANT_RUN_PIPES, which the ranks of a run inherit.
        For `raw_names`, see `Manifest`.
        """
        source = Manifest(manifest, root, run_pipes, raw_names=raw_names)
        return cached(
            _table_file(f"{source.path}\0{source.given_root}\0{source.run_pipes}" + "\0raw names" * raw_names),
            build=lambda file: _build(source, file),
            is_current=lambda notes: source.is_unchanged_since(notes["inputs"]),
            load=lambda file, notes: cls(source.path, file, _announce(notes)),
        )

    @classmethod
    def join(cls, indexes: Sequence["Index"]) -> "Index":
        """The rows of each index in turn, with the first one's `path`. An id that came before gains `#position`."""
        if len(indexes) == 1:
            return indexes[0]
        batches = [pa.record_batch(columns, schema=SCHEMA) for index in indexes for columns in index._chunks]
        table = pa.Table.from_batches(batches, SCHEMA)
        pieces = (table.slice(first, _CHUNK_ROWS) for first in range(0, len(table), _CHUNK_ROWS))
        joined = indexes[0]._rearranged(" ".join(index._identity for index in indexes), pieces)
        for index in indexes:
            index._release_pages()
        return joined

    def subset(self, rows: np.ndarray) -> "Index":
        """These rows (numbers, or a mask), in this order. If a row repeats, the copy's id gains `#position`."""
        chosen = np.arange(len(self), dtype="<i8")[rows] if len(rows) else np.empty(0, "<i8")
        pieces = (self._take(chosen[first : first + _CHUNK_ROWS]) for first in range(0, len(chosen), _CHUNK_ROWS))
        return self._rearranged(f"{self._identity} rows {short_digest(chosen.tobytes())}", pieces)

    def edited(self, name: str, edit: Callable[[int, Utterance], Utterance]) -> "Index":
        """With each row put through `edit`, which gets its number too. `name` must determine what that does."""
        rows = (edit(row, utterance) for row, utterance in enumerate(self))
        pieces = (pa.table(columns_of(chunk), schema=SCHEMA) for chunk in chunks(rows, _CHUNK_ROWS))
        return self._rearranged(f"{self._identity} edited {name}", pieces)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, row: int) -> Utterance:
        chunk, place = divmod(self._rows[row], _CHUNK_ROWS)
        columns = zip(NAMES, self._chunks[chunk], strict=True)
        utterance = Utterance(**{name: column[place].as_py() for name, column in columns})
        self._release_pages()
        return utterance

    def __iter__(self) -> Iterator[Utterance]:
        for columns in zip(*map(self._column, NAMES), strict=True):
            for values in zip(*(column.to_pylist() for column in columns), strict=True):
                yield Utterance(**dict(zip(NAMES, values, strict=True)))

    def cells(self, name: str, rows: Iterable[int]) -> list:
        """One field of these rows, which is far quicker than indexing."""
        column = NAMES.index(name)
        found = [self._chunks[row // _CHUNK_ROWS][column][row % _CHUNK_ROWS].as_py() for row in rows]
        self._release_pages()
        return found

    @cached_property
    def has_audio(self) -> bool:
        """False for the sentences of `open_text`."""
        return not len(self) or bool(self[0].source)

    @property
    def rows_called(self) -> str:
        return "utterances" if self.has_audio else "sentences"

    @cached_property
    def durations(self) -> np.ndarray:
        """Seconds, float64, by row. 0 where the manifest gives none and the file's header cannot be read."""
        pieces = (np.array(chunk) for chunk in self._column("duration"))
        return self.derived("index.durations", lambda: np.concatenate([np.empty(0), *pieces]))

    def originals(self) -> np.ndarray:
        """A mask of the rows that are not speed-perturbed copies."""

        def find() -> np.ndarray:
            speeds = np.concatenate([np.array(chunk) for chunk in self._column("speed")])
            marked = np.fromiter(map(marked_speed, self.ids(np.arange(len(self)))), np.float64, len(self))
            return at_own_speed(np.where(speeds == 1, marked, speeds))

        return self.derived("index.originals", find) if self.already_perturbed else np.ones(len(self), bool)

    def texts(self) -> Iterator[list[str]]:
        """The transcripts in row order, a chunk at a time."""
        return (chunk.to_pylist() for chunk in self._column("text"))

    def speakers(self) -> tuple[list[str], np.ndarray]:
        """The distinct names, sorted, and each row's place among them (int32). Rows without one have the name ""."""
        names = sorted({name for chunk in self._column("speaker") for name in chunk.unique().to_pylist()})

        def codes() -> np.ndarray:
            places = {name: place for place, name in enumerate(names)}
            pieces = [np.empty(0, np.int32)]
            for chunk in self._column("speaker"):
                encoded = chunk.dictionary_encode()
                recode = np.array([places[name] for name in encoded.dictionary.to_pylist()], np.int32)
                pieces.append(recode[encoded.indices.to_numpy()])
            return np.concatenate(pieces)

        return names, self.derived("index.speakers", codes)

    def ids(self, rows: np.ndarray) -> Iterator[str]:
        """Of these rows, which ascend. For many of them this is far quicker than indexing."""
        for number, chunk in enumerate(self._column("id")):
            first, stop = np.searchsorted(rows, [number * _CHUNK_ROWS, (number + 1) * _CHUNK_ROWS])
            if first < stop:
                yield from chunk.take(rows[first:stop] % _CHUNK_ROWS).to_pylist()

    def files(self) -> Iterator[str]:
        """The manifest, the other files that were read for it, and the audio."""
        yield str(self.path)
        yield from self._inputs.get("files", ())
        for chunk in self._column("source"):
            yield from chunk.unique().to_pylist()

    def folder_entries(self) -> Iterator[Path]:
        """All that a folder of recordings holds, whether or not it became a row. Nothing for other manifests."""
        for folder in self._inputs.get("contents", ()):
            pulse.beat()
            yield from Path(folder).iterdir()

    def derived(self, name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """A read-only array that depends only on this index and `name`, computed by the first process to ask."""

        def build(file: Path) -> Notes:
            with file.open("wb") as stream:
                np.save(stream, compute(), allow_pickle=False)
            return {"name": name, "fingerprint": self.fingerprint}

        return cached(
            self._file.with_name(f"{short_digest(name)}.npy"),
            build=build,
            is_current=lambda notes: notes["fingerprint"] == self.fingerprint,
            load=lambda file, _: np.asarray(np.load(file, mmap_mode="r")),
        )

    def _take(self, rows: np.ndarray) -> pa.Table:
        """Chunk by chunk, because Arrow would first copy each whole column."""
        order = np.argsort(rows, kind="stable")
        numbers, places = np.divmod(rows[order], _CHUNK_ROWS)
        batches = [
            pa.record_batch(self._chunks[number], schema=SCHEMA).take(places[numbers == number])
            for number in np.unique(numbers)
        ]
        self._release_pages()
        return pa.Table.from_batches(batches).take(np.argsort(order))

    def _rearranged(self, key: str, pieces: Iterable[pa.Table]) -> "Index":
        """The index of these chunks, which `key` determines."""

        def with_unique_ids() -> Iterator[Columns]:
            seen = IdSet()
            for piece in pieces:
                columns = {name: piece[name].to_numpy().tolist() for name in NAMES}
                yield columns | {"id": seen.add_numbered(columns["id"])}

        return cached(
            _table_file(key),
            build=lambda file: write_chunks(file, with_unique_ids()),
            is_current=lambda _: True,
            load=lambda file, notes: Index(self.path, file, notes),
        )

    def _column(self, name: str) -> Iterator[pa.Array]:
        for columns in self._chunks:
            pulse.beat()
            yield columns[NAMES.index(name)]
            self._release_pages()

    def _release_pages(self) -> None:
        """Unmap what was read of a large table. It stays in the page cache, which all ranks share.

        The kernel maps a wide neighbourhood of each byte read, so a few steps would make the whole table resident.
        """
        if len(self._map) > _RESIDENT_BYTES:
            self._map.madvise(mmap.MADV_DONTNEED)


def _table_file(key: str) -> Path:
    return cache_folder() / f"index-v{FORMAT_VERSION}" / short_digest(key) / "rows.arrow"


def _build(manifest: Manifest, file: Path) -> Notes:
    pulse.beat(f"indexing {manifest.path}")
    warnings: list[str] = []
    notes = write_chunks(file, map(columns_of, chunks(_utterances(manifest, warnings), _CHUNK_ROWS)))
    under = f"; audio paths are relative to {manifest.root}" if manifest.root else ""
    logger.info("Indexed %s of %s%s.", counted(notes["rows"], "utterance"), manifest.path, under)
    _announced.update(manifest.remarks, warnings)
    return notes | {"inputs": manifest.inputs(), "remarks": manifest.remarks, "warnings": warnings[:_KEPT_WARNINGS]}


def _announce(notes: Notes) -> Notes:
    """What was left out or assumed matters to every command that uses the table, not only to the one that built it."""
    for level, messages in ((logging.INFO, notes["remarks"]), (logging.WARNING, notes["warnings"])):
        for message in messages:
            if message not in _announced:
                _announced.add(message)
                logger.log(level, "%s", message)
    return notes


def _utterances(manifest: Manifest, warnings: list[str]) -> Iterator[Utterance]:
    for count, entry in enumerate(read_entries(manifest), 1):
        if count % _PROGRESS_ROWS == 0:
            logger.info("Indexing %s: %s utterances so far.", manifest.path, f"{count:,}")
        if not isinstance(entry, ManifestError):
            yield entry.utterance
        elif not entry.is_warning:
            raise DescantError(entry.problem, f"{entry.remedy} `descant data check` lists every problem at once.")
        elif not manifest.raw_names:
            warnings.append(f"{entry.problem}. {entry.remedy}")
            logger.warning("%s", warnings[-1])
    manifest.report_unreadable()
