"""Reading manifests of every form as a stream of utterances.

A form is a module that satisfies `Form` and is listed in `FORMS`. It only parses: durations from file headers and
duplicate ids are dealt with here, for all forms alike.
"""

import dataclasses
import re
from collections.abc import Iterator
from functools import partial
from typing import Protocol

from descant.data.ids import IdSet
from descant.data.readers import (
    fairseq,
    folder,
    kaldi,
    korean,
    lhotse,
    ljspeech,
    nemo,
    objects,
    pack,
    parquet,
    selection,
    table,
    timed,
    unsupported,
    voxceleb,
)
from descant.data.readers.entries import Entry, ManifestError, Place, chunks, excerpt
from descant.data.readers.headers import Completer
from descant.data.readers.manifest import Manifest
from descant.data.readers.sample import Sample

__all__ = ["FORMS", "Entry", "Form", "Manifest", "ManifestError", "chunks", "parse_entries", "read_entries"]

_CHUNK_LINES = 16384
_JSON_START = re.compile(r"\{|\[\s*([\[\]{]|$)")


class Form(Protocol):
    NAME: str

    def recognises(self, sample: Sample) -> bool: ...

    def read(self, manifest: Manifest, sample: Sample) -> Iterator[Entry | ManifestError]: ...


FORMS: tuple[Form, ...] = (
    pack,
    kaldi,
    parquet,
    nemo,
    lhotse,
    objects,
    timed,
    fairseq,
    ljspeech,
    table,
    korean,
    voxceleb,
    folder,
)
"""The first that recognises a manifest reads it."""


def read_entries(manifest: Manifest) -> Iterator[Entry | ManifestError]:
    """Every utterance and every fault, in the manifest's order. Ids are unique and durations are known."""
    ids, completer = IdSet(), Completer(manifest)
    position = 0
    for parsed in chunks(parse_entries(manifest), _CHUNK_LINES):
        completed = iter(completer.complete([entry for entry in parsed if isinstance(entry, Entry)]))
        chunk = [next(completed) if isinstance(entry, Entry) else entry for entry in parsed]
        repeats = iter(ids.add([entry.utterance.id for entry in chunk if isinstance(entry, Entry)]))
        for entry in chunk:
            if isinstance(entry, ManifestError):
                yield entry
                continue
            position += 1
            utterance = entry.utterance
            if not next(repeats):
                yield entry
            elif entry.if_repeated == "number":
                yield entry._replace(utterance=dataclasses.replace(utterance, id=f"{utterance.id}#{position}"))
            elif entry.if_repeated == "refuse":
                cause = f"duplicate id {excerpt(utterance.id)}: an earlier utterance has it too"
                yield ManifestError(entry.place, cause, "Give every utterance an id of its own.", id=utterance.id)
    yield from completer.warnings()


def parse_entries(manifest: Manifest) -> Iterator[Entry | ManifestError]:
    """As the form gives them: no header is read for a duration, and ids may repeat."""
    try:
        is_empty = True
        sample = _sample(manifest)
        read = partial(_detect(manifest, sample).read, manifest, sample)
        entries = selection.of_one_part(read, sample.path, manifest.path)
        for entry in selection.without_unscored(entries, manifest.path):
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
        own = (file for name in unsupported.METADATA if manifest.watch(file := path / name))
        path = next(own, None) or selection.shared_metadata(manifest, path) or path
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
    if "JSON" in sample.fault.cause and not any(_JSON_START.match(line.strip()) for _, line in sample.lines[:2]):
        cause = f"this is no known form of manifest (its first line is {excerpt(sample.first_line)})"
        raise ManifestError(Place(sample.path), cause, supported)
    raise ManifestError(sample.fault.place, sample.fault.cause, f"{sample.fault.remedy} {supported}")


def _empty(manifest: Manifest) -> ManifestError:
    return ManifestError(Place(manifest.path), "the manifest is empty", "List at least one utterance.")
