"""Reading manifests of every form as a stream of utterances.

A form is a module that satisfies `Form` and is listed in `FORMS`. It only parses: durations from file headers and
duplicate ids are dealt with here, for all forms alike.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Protocol, TypeVar

from descant import pulse
from descant.data.audio import AudioError, whole_file
from descant.data.ids import IdSet
from descant.data.pool import Pool
from descant.data.readers import kaldi, lhotse, nemo, unsupported
from descant.data.readers.entries import TO_THE_END, Entry, ManifestError, Place, excerpt
from descant.data.readers.manifest import Manifest
from descant.data.readers.sample import Sample

__all__ = ["FORMS", "Entry", "Form", "Manifest", "ManifestError", "chunks", "read_entries"]

Item = TypeVar("Item")

_CHUNK_LINES = 16384
_HEADER_THREADS = 4


class Form(Protocol):
    NAME: str

    def recognises(self, sample: Sample) -> bool: ...

    def read(self, manifest: Manifest) -> Iterator[Entry | ManifestError]: ...


FORMS: tuple[Form, ...] = (kaldi, nemo, lhotse)


def read_entries(manifest: Manifest) -> Iterator[Entry | ManifestError]:
    """Every utterance and every fault, in the manifest's order. Ids are unique and durations are known."""
    ids = IdSet()
    position = 0
    for chunk in chunks(_parse(manifest), _CHUNK_LINES):
        entries = [entry for entry in chunk if isinstance(entry, Entry)]
        repeats = iter(ids.add([entry.utterance.id for entry in entries]))
        lengths = _file_seconds(manifest, entries)
        for entry in chunk:
            if isinstance(entry, ManifestError):
                yield entry
                continue
            position += 1
            utterance = entry.utterance
            if utterance.duration == TO_THE_END:
                duration = max(0.0, lengths[utterance.source] / utterance.speed - utterance.offset)
                utterance = dataclasses.replace(utterance, duration=duration)
                entry = entry._replace(utterance=utterance)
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
        entries = _detect(manifest).read(manifest)
        if (first := next(entries, None)) is None:
            raise _empty(manifest)
        yield first
        yield from entries
    except ManifestError as error:
        yield error


def _detect(manifest: Manifest) -> Form:
    place = Place(manifest.path)
    with suppress(OSError):  # Taking the sample explains a path that cannot be opened.
        if manifest.path.is_fifo():
            raise ManifestError(place, "is a pipe, which can be read only once", "Save the manifest to a file.")
    sample = Sample.of(manifest)
    for form in FORMS:
        if form.recognises(sample):
            return form
    supported = f"Use a supported form: {'; '.join(form.NAME for form in FORMS)}."
    if description := unsupported.describe(sample):
        raise ManifestError(place, f"this is {description}, which is not supported", supported)
    if sample.fault is None:
        raise _empty(manifest)
    raise ManifestError(sample.fault.place, sample.fault.cause, f"{sample.fault.remedy} {supported}")


def _empty(manifest: Manifest) -> ManifestError:
    return ManifestError(Place(manifest.path), "the manifest is empty", "List at least one utterance.")


def _file_seconds(manifest: Manifest, entries: list[Entry]) -> dict[str, float]:
    """The lengths of the files whose utterances declare no duration; 0 for those that cannot be read."""

    def measure(source: str) -> float | AudioError:
        pulse.beat()
        try:
            return whole_file(source).duration
        except AudioError as error:
            return error

    lengths = {entry.utterance.source: 0.0 for entry in entries if entry.utterance.duration == TO_THE_END}
    with Pool(_HEADER_THREADS if lengths else 0) as pool:
        for source, length in zip(lengths, pool.map(measure, list(lengths)), strict=True):
            if isinstance(length, AudioError):
                manifest.note_unreadable(source, length)
            else:
                lengths[source] = length
    return lengths
