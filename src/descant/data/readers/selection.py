"""Rows that a manifest lists, but that are not to be used."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from descant.data.readers import splits
from descant.data.readers.entries import Entry, ManifestError, Place
from descant.data.readers.manifest import Manifest
from descant.data.readers.unsupported import METADATA, manifests_in
from descant.messages import counted, list_some

_UNSCORED_MARK = "ignore_time_segment_in_scoring"
_UNSCORED = re.compile(rf"\s*(<[^<>]*>)?\W*{_UNSCORED_MARK.replace('_', '[_ ]')}\W*", re.IGNORECASE)
_SPELT_OUT = {"development": "dev", "devel": "dev", "evaluation": "eval"}
"""As a column's value these name a part. A folder of such a name may hold a topic."""

Entries = Iterator[Entry | ManifestError]


def without_unscored(entries: Iterable[Entry | ManifestError], file: Path) -> Entries:
    """An STM file marks the stretches that nobody transcribed, and lists made from it keep the mark as a text."""
    count = 0
    for entry in entries:
        if isinstance(entry, Entry) and _UNSCORED.fullmatch(entry.utterance.text):
            count += 1
        else:
            yield entry
    if count:
        cause = f"{counted(count, 'segment')} marked {_UNSCORED_MARK} left out"
        yield ManifestError(Place(file), cause, "To use such a segment, give it a transcript.", is_warning=True)


def shared_metadata(manifest: Manifest, part: Path) -> Path | None:
    """The corpus's table, for a part such as data/test that has no transcripts of its own."""
    if not splits.is_split(part.name):
        return None
    above = part.parents[: 2 if part.parent.name in ("data", "audio") else 1]
    for file in filter(manifest.watch, (parent / name for parent in above for name in METADATA)):
        if manifests_in(part) or any(part.rglob("*.[tT][xX][tT]")):
            return None
        # A table of that name may as well describe the speakers.
        inside = re.compile(rf"(?<![\w-]){re.escape(part.name)}\\*[/\\]")
        if file.suffix == ".parquet" or any(inside.search(line) for _, line in manifest.raw_lines(file)):
            return file
    return None


def of_one_part(read: Callable[[], Entries], file: Path, asked: Path) -> Entries:
    """Of a table for a whole corpus, the part in the folder that was `asked` for, or else the training part."""
    if asked.is_dir() and file.name in METADATA and file.parent in asked.parents:
        inside = f"{asked}/"
        return (each for each in read() if isinstance(each, ManifestError) or each.utterance.source.startswith(inside))
    # Whoever wrote a train.csv has chosen its rows.
    is_one_part = splits.is_split(file.name) and not splits.spans_training_and_test(file.name)
    return read() if asked.is_file() and is_one_part else _without_held_out(read, file)


def _without_held_out(read: Callable[[], Entries], file: Path) -> Entries:
    folder = f"{file.parent}/" if file.name in METADATA else None
    used = ""
    left_out: Counter[str] = Counter()
    for entry in read():
        part = _part(entry, folder) if isinstance(entry, Entry) and (entry.part or folder) else ""
        if part and not used:
            # Dev or test rows may be all that there is. Reading ahead tells, and holds no rows back in memory.
            used = part if splits.is_training(part) else _part_to_use(read(), folder)
        if part and part != used and part in splits.held_out([used, part]):
            left_out[part] += 1
        else:
            yield entry
    if left_out:
        cause = f"{counted(left_out.total(), 'row')} left out as dev or test data: {list_some(list(left_out), 8)}"
        remedy = "To use such a part, give its own folder, or a manifest of its rows."
        yield ManifestError(Place(file), cause, remedy, is_warning=True)


def _part_to_use(entries: Entries, folder: str | None) -> str:
    parts: set[str] = set()
    for entry in entries:
        if isinstance(entry, Entry) and (part := _part(entry, folder)):
            if splits.is_training(part):
                return part
            parts.add(part)
    return min(parts.difference(splits.held_out(list(parts))), default="")


def _part(entry: Entry, folder: str | None) -> str:
    names = [_SPELT_OUT.get(entry.part.lower(), entry.part)]
    if folder and not entry.part and entry.utterance.source.startswith(folder):
        names = entry.utterance.source.removeprefix(folder).split("/")[:-1]
    return next((name for name in names if name and splits.is_split(name)), "")
