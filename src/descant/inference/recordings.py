"""The recordings that files and folders stand for, and where their transcripts go."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from descant.data.audio import AudioError
from descant.data.codecs import MEDIA_SUFFIXES

Found = tuple[str, AudioError | None]
Result = TypeVar("Result")

_ALSO_TYPESCRIPT = (".ts", ".mts")


def find_recordings(inputs: Sequence[str]) -> list[Found]:
    """Each file as it is given, and each folder's audio files at any depth, sorted, without hidden ones.

    A folder that cannot be listed, or holds no audio, comes with its error.
    """
    found: list[Found] = []
    for path in inputs:
        if not (path and os.path.isdir(path)):  # noqa: PTH112  Path raises where access is denied.
            found.append((path, None))
        elif inside := list(_walk(path)):
            found += inside
        else:
            remedy = f"In a folder, their names must end in one of {', '.join(MEDIA_SUFFIXES)}."
            found.append((path, AudioError(f"{path} holds no audio files.", remedy)))
    return found


def use_each(found: Iterable[Found], use: Callable[[str], Result]) -> Iterator[tuple[str, Result | AudioError]]:
    """One recording at a time. One that cannot be listed or read has its error as its result."""
    for path, listing_error in found:
        try:
            result = listing_error or use(path)
        except AudioError as error:
            result = error
        yield path, result


def _walk(top: str) -> Iterator[Found]:
    """Follows links, and enters each folder once."""
    errors: list[OSError] = []
    files: list[Path] = []
    seen = {Path(top).resolve()}
    for parent, folders, names in os.walk(top, onerror=errors.append, followlinks=True):
        visible = {Path(parent, name).resolve(): name for name in sorted(folders, reverse=True) if name[0] != "."}
        folders[:] = sorted(name for target, name in visible.items() if target not in seen)
        seen.update(visible)
        files += filter(is_recording, (Path(parent, name) for name in names if name[0] != "."))
    yield from ((str(file), None) for file in sorted(files))
    for error in errors:
        yield error.filename, AudioError(f"{error.filename} cannot be listed: {error.strerror}.", "Make it readable.")


def is_recording(file: Path) -> bool:
    if file.suffix.lower() in _ALSO_TYPESCRIPT and file.is_file():
        with suppress(OSError), file.open("rb") as stream:  # Transcribing it explains any failure.
            return b"\0" in stream.read(1024)
    return file.suffix.lower() in MEDIA_SUFFIXES


def output_paths(inputs: Sequence[str], recordings: Sequence[str], out: Path, suffix: str) -> dict[str, Path]:
    """A file in `out` for each recording of `inputs`, placed as it is under the folder that all inputs share.

    If two would get one name, as a.wav and a.mp3 would, all names keep the audio's suffix.
    """
    absolute = {path: Path(os.path.abspath(path)) for path in (*inputs, *recordings)}  # noqa: PTH100  Links stay.
    files = set(recordings)
    root = os.path.commonpath([absolute[path].parent if path in files else absolute[path] for path in inputs])
    names = {path: absolute[path].relative_to(root) for path in recordings}
    keep = len({str(name.parent / name.stem).casefold() for name in names.values()}) < len(set(names.values()))
    return {path: out / name.parent / ((name.name if keep else name.stem) + suffix) for path, name in names.items()}
