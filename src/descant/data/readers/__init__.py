"""Reading manifests of every form as a stream of utterances.

A form is a module that satisfies `Form` and is listed in `FORMS`. It only parses: durations from file headers and
duplicate ids are dealt with here, for all forms alike.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol, TypeVar

from descant import pulse
from descant.data.codecs import AudioError, open_audio
from descant.data.ids import IdSet
from descant.data.pool import Pool
from descant.data.readers import folder, kaldi, korean, lhotse, nemo, objects, parquet, table, unsupported, voxceleb
from descant.data.readers.entries import TO_THE_END, Entry, ManifestError, Place, excerpt
from descant.data.readers.manifest import Manifest
from descant.data.readers.sample import Sample

__all__ = ["FORMS", "Entry", "Form", "Manifest", "ManifestError", "chunks", "read_entries"]

Item = TypeVar("Item")

_CHUNK_LINES = 16384
_HEADER_THREADS = 4
_HEADERS_AT_ONCE = 32


class Form(Protocol):
    NAME: str

    def recognises(self, sample: Sample) -> bool: ...

    def read(self, manifest: Manifest, sample: Sample) -> Iterator[Entry | ManifestError]: ...


FORMS: tuple[Form, ...] = (kaldi, parquet, nemo, lhotse, objects, table, korean, voxceleb, folder)
"""The first that recognises a manifest reads it."""


class _Header(NamedTuple):
    frames: int
    rate: float


def read_entries(manifest: Manifest) -> Iterator[Entry | ManifestError]:
    """Every utterance and every fault, in the manifest's order. Ids are unique and durations are known."""
    ids = IdSet()
    position = 0
    for chunk in chunks(_parse(manifest), _CHUNK_LINES):
        entries = [entry for entry in chunk if isinstance(entry, Entry)]
        repeats = iter(ids.add([entry.utterance.id for entry in entries]))
        headers = _read_headers(manifest, entries)
        for entry in chunk:
            if isinstance(entry, ManifestError):
                yield entry
                continue
            position += 1
            if _needs_header(entry):
                entry = _in_seconds(entry, headers.get(entry.utterance.source))
            utterance = entry.utterance
            if not next(repeats):
                yield entry
            elif entry.if_repeated == "number":
                yield entry._replace(utterance=dataclasses.replace(utterance, id=f"{utterance.id}#{position}"))
            elif entry.if_repeated == "refuse":
                cause = f"duplicate id {excerpt(utterance.id)}: an earlier utterance has it too"
                yield ManifestError(entry.place, cause, "Give every utterance an id of its own.", id=utterance.id)


def chunks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    iterator = iter(items)
    while chunk := list(itertools.islice(iterator, size)):
        yield chunk


def _parse(manifest: Manifest) -> Iterator[Entry | ManifestError]:
    try:
        is_empty = True
        sample = _sample(manifest)
        for entry in _detect(manifest, sample).read(manifest, sample):
            is_empty = is_empty and isinstance(entry, ManifestError) and entry.is_warning
            yield entry
        if is_empty:
            raise _empty(manifest)
    except ManifestError as error:
        yield error
    except OSError as error:
        cause = f"cannot be read: {error.strerror}"
        yield ManifestError(Place(manifest.path), cause, "Check the path and its permissions.")


def _sample(manifest: Manifest) -> Sample:
    """Of the manifest, or of the metadata file that an audiofolder stands for."""
    path = manifest.path
    if path.is_fifo():
        raise ManifestError(Place(path), "is a pipe, which can be read only once", "Save the manifest to a file.")
    if path.is_dir() and not manifest.watch(path / "wav.scp"):
        path = next(filter(manifest.watch, (path / name for name in unsupported.METADATA)), path)
    return Sample.of(manifest, path)


def _detect(manifest: Manifest, sample: Sample) -> Form:
    for form in FORMS:
        if form.recognises(sample):
            return form
    supported = f"Supported are: {'; '.join(form.NAME for form in FORMS)}."
    if refusal := unsupported.describe(sample):
        cause = f"this is {refusal.form}, which is not supported"
        raise ManifestError(Place(sample.path), cause, f"{refusal.remedy} {supported}")
    if sample.fault is None:
        raise _empty(manifest)
    raise ManifestError(sample.fault.place, sample.fault.cause, f"{sample.fault.remedy} {supported}")


def _empty(manifest: Manifest) -> ManifestError:
    return ManifestError(Place(manifest.path), "the manifest is empty", "List at least one utterance.")


def _needs_header(entry: Entry) -> bool:
    return entry.in_samples or entry.utterance.duration == TO_THE_END


def _in_seconds(entry: Entry, header: _Header | None) -> Entry:
    """With a duration of 0 if the file cannot be read."""
    utterance, offset, duration = entry.utterance, 0.0, 0.0
    if header:
        per_second = header.rate if entry.in_samples else 1
        offset, duration = utterance.offset / per_second, utterance.duration / per_second
        if duration == TO_THE_END:
            duration = max(0.0, header.frames / header.rate / utterance.speed - offset)
    elif not entry.in_samples:
        offset = utterance.offset
    return Entry(entry.place, dataclasses.replace(utterance, offset=offset, duration=duration), entry.if_repeated)


def _read_headers(manifest: Manifest, entries: list[Entry]) -> dict[str, _Header]:
    """Of the files that these entries need them for, and that can be read."""

    def measure(source: str) -> _Header | AudioError:
        pulse.beat()
        try:
            with open_audio(source) as stream:
                return _Header(stream.frames, stream.rate)
        except AudioError as error:
            return error

    sources = list(dict.fromkeys(entry.utterance.source for entry in entries if _needs_header(entry)))
    headers = {}
    with Pool(_HEADER_THREADS if sources else 0) as pool:
        batches = pool.map(lambda batch: list(map(measure, batch)), chunks(sources, _HEADERS_AT_ONCE))
        for source, header in zip(sources, itertools.chain.from_iterable(batches), strict=True):
            if isinstance(header, AudioError):
                manifest.note_unreadable(source, header)
            else:
                headers[source] = header
    return headers
