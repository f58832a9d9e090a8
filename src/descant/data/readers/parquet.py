"""Hugging Face Parquet files. The audio in them is unpacked into the cache, because Parquet is slow to shuffle."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from descant import pulse
from descant.data.readers import arrays, splits
from descant.data.readers.entries import Entry, ManifestError, Place, excerpt
from descant.data.readers.manifest import Manifest
from descant.data.readers.records import Record, parse_records
from descant.data.readers.rows import AUDIO_NAMES, RowReader, account_for_columns, columns_among
from descant.data.readers.sample import Sample

NAME = "Parquet"

_BATCH_ROWS = 16
_BUFFER_BYTES = 1 << 20


def recognises(sample: Sample) -> bool:
    return sample.magic.startswith(b"PAR1") or bool(_shards(sample.path))


def read(manifest: Manifest, sample: Sample) -> Iterator[Entry | ManifestError]:
    files = [sample.path]
    if shards := _shards(sample.path):
        for folder in (sample.path, *{shard.parent for shard in shards}):
            manifest.watch(folder)
        by_name = {str(shard.relative_to(sample.path)): shard for shard in shards}
        held_out = splits.held_out(list(by_name))
        yield from splits.warn_of(sample.path, held_out)
        files = [shard for name, shard in by_name.items() if name not in held_out]
    for file in files:
        manifest.watch(file)
        try:
            yield from _read_file(manifest, file)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            cause = f"the Parquet file is cut short or damaged ({excerpt(str(error))})"
            raise ManifestError(Place(file), cause, "Download or copy the file again.") from None


def _shards(folder: Path) -> list[Path]:
    """Those in the folder, or else in its `data` folder, as a data set's repository has them."""
    for place in (folder, folder / "data") if folder.is_dir() else ():
        if shards := sorted(place.glob("[!.]*.parquet")):
            return shards
    return []


def _read_file(manifest: Manifest, file: Path) -> Iterator[Entry | ManifestError]:
    from pyarrow.parquet import ParquetFile

    reader = RowReader(manifest)
    with ParquetFile(pa.OSFile(str(file)), buffer_size=_BUFFER_BYTES, pre_buffer=False) as table:
        schema = table.schema_arrow
        columns = {role: column.name for role, column in columns_among(tuple(schema.names)).items()}
        if embedded := _embedded_column(schema) or arrays.samples_column(schema, columns.get("audio")):
            # Times beside embedded audio tell where it was cut from, and a path beside it is stale.
            columns = {role: columns[role] for role in ("id", "text", "speaker", "channel", "part") if role in columns}
        elif "audio" not in columns:
            cause = f"no column holds audio; the columns are {excerpt(', '.join(schema.names))}"
            raise ManifestError(Place(file), cause, f"Add an Audio column, or one of paths named {AUDIO_NAMES}.")
        rates = arrays.rate_columns(schema) if embedded else []
        others = [name for name in schema.names if name != embedded and name not in rates]
        yield from account_for_columns(manifest, Place(file), others, columns.values())

        unused = [name for name in others if name not in columns.values()] if manifest.keeps_columns else []

        def records() -> Iterator[Record]:
            wanted = [*columns.values(), *rates, *filter(None, [embedded]), *unused]
            rows = (row for batch in table.iter_batches(_BATCH_ROWS, columns=wanted) for row in batch.to_pylist())
            for number, fields in enumerate(rows, 1):
                pulse.beat()
                yield Record(fields, Place(file, number, "row"))

        def parse(row: Record) -> Iterator[Entry]:
            kept = {name: row.fields.pop(name) for name in unused}
            if embedded:
                if not (path := _unpacked(manifest, row, row.fields.pop(embedded) or {})):
                    raise ManifestError(row.place, f'the field "{embedded}" holds no audio', "Remove the row.")
                row.fields["audio"] = path
                if columns.get("id", "id") not in row:
                    row.fields[columns.get("id", "id")] = f"{file.stem}#{row.place.line}"
            entry = reader.entry(row)._replace(if_repeated="number")  # An "id" is often the sentence's.
            yield entry._replace(columns=row.fields | kept) if kept else entry

        yield from parse_records(records(), parse)


def _unpacked(manifest: Manifest, row: Record, audio: bytes | list[Any] | dict[str, Any]) -> str | None:
    if isinstance(audio, list):
        return arrays.keep_samples(manifest, row, audio)
    if isinstance(audio, bytes):
        return manifest.store.keep(audio)
    if encoded := audio.get("bytes"):
        return manifest.store.keep(encoded)
    return arrays.keep_samples(manifest, row, audio) or audio.get("path")


def _embedded_column(schema: pa.Schema) -> str:
    """The column of encoded files: one with a name for audio, or else the first, since images are stored alike."""

    def holds_bytes(kind: pa.DataType) -> bool:
        if pa.types.is_struct(kind) and (place := kind.get_field_index("bytes")) >= 0:
            kind = kind.field(place).type
        return kind in (pa.binary(), pa.large_binary())

    names = tuple(field.name for field in schema if holds_bytes(field.type))
    return named.name if (named := columns_among(names).get("audio")) else next(iter(names), "")
