"""Decoding a corpus once, into a few large files that every rank then maps."""

import itertools
import logging
import secrets
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from descant.data.audio import AudioError, decode
from descant.data.codecs import packed
from descant.data.index import Index, Utterance
from descant.data.index.columns import SCHEMA, columns_of
from descant.data.pool import Pool
from descant.data.readers import chunks
from descant.data.readers.pack import FORMAT, ROWS_FILE
from descant.errors import DescantError
from descant.files import updating_folder
from descant.messages import counted, list_some

logger = logging.getLogger(__name__)

FILE_BYTES = 4 << 30
"""A file is closed once it has this many."""
_CHUNK_ROWS = 16384
_PROGRESS_ROWS = 20_000


def files_of_pack(folder: Path) -> list[str]:
    """The names that packing into this folder replaces or removes."""
    earlier = folder.glob(f"audio-*{packed.SUFFIX}") if (folder / ROWS_FILE).exists() else ()
    return [ROWS_FILE, *(file.name for file in earlier)]


def write_pack(index: Index, folder: Path, workers: int) -> dict[str, float]:
    """Rows whose audio cannot be read keep their own path, so that the pack is the same data as its manifest."""
    problems: list[str] = []
    schema = SCHEMA.with_metadata({"format": str(FORMAT)})
    with updating_folder(folder, outdated=files_of_pack(folder), last=ROWS_FILE) as partial, Pool(workers) as pool:
        with (partial / ROWS_FILE).open("wb") as sink, pa.ipc.new_file(sink, schema) as writer:
            for rows in chunks(_stored(pool.map(_with_record, index), partial, problems), _CHUNK_ROWS):
                writer.write_batch(pa.record_batch(columns_of(rows), schema=schema))
        if len(problems) == len(index):
            raise DescantError(
                f"No audio of {index.path} can be read: {problems[0]}.", "Run `descant data check` on it."
            )
        size = sum(file.stat().st_size for file in partial.iterdir())
    if problems:
        logger.warning(
            "%s not packed, and will be read from the original paths: %s.",
            counted(len(problems), "unreadable utterance is", "unreadable utterances are"),
            list_some(problems, 3),
        )
    hours = round(float(index.durations.sum()) / 3600, 3)
    return {"utterances": len(index), "unreadable": len(problems), "hours": hours, "megabytes": round(size / 1e6, 1)}


def _with_record(utterance: Utterance) -> tuple[Utterance, bytes | AudioError]:
    try:
        samples, rate, _ = decode(utterance)
    except AudioError as error:
        return utterance, error
    first = round(utterance.offset * utterance.speed * rate)
    return utterance, packed.record(samples, rate, first, max(utterance.channel + 1, 1))


def _stored(
    records: Iterator[tuple[Utterance, bytes | AudioError]], folder: Path, problems: list[str]
) -> Iterator[Utterance]:
    """Writes the records, and gives their rows."""
    token, numbered = secrets.token_hex(4), enumerate(records, 1)
    for number, first in enumerate(numbered):
        with (folder / (name := f"audio-{token}-{number:05}{packed.SUFFIX}")).open("wb") as file:
            for done, (utterance, record) in itertools.chain([first], numbered):
                if done % _PROGRESS_ROWS == 0:
                    logger.info("Packing: %s utterances so far.", f"{done:,}")
                if isinstance(record, AudioError):
                    problems.append(record.problem)
                    yield utterance
                    continue
                yield replace(utterance, source=packed.source_of(name, file.tell(), utterance.source))
                file.write(record)
                if file.tell() >= FILE_BYTES:
                    break
