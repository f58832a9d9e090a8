"""fairseq's lists: a folder, then a file and its length on each line, with the texts in a file beside it."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from descant.data.audio import AUDIO_SUFFIXES
from descant.data.readers.entries import TO_THE_END, Entry, ManifestError, Place
from descant.data.readers.lines import Line, checked
from descant.data.readers.manifest import Manifest
from descant.data.readers.sample import Sample
from descant.data.utterance import Utterance
from descant.messages import counted

NAME = "fairseq .tsv lists, with .wrd or .ltr"

_ROW = re.compile(rf"(([^\t]+)(?:{'|'.join(map(re.escape, AUDIO_SUFFIXES))}))\t\d+\s*", re.IGNORECASE)


def recognises(sample: Sample) -> bool:
    return len(sample.lines) > 1 and "\t" not in sample.first_line.strip() and bool(_ROW.fullmatch(sample.lines[1][1]))


def read(manifest: Manifest, sample: Sample) -> Iterator[Entry | ManifestError]:
    rows = itertools.islice(manifest.lines(sample.path), 1, None)
    labels = next(filter(manifest.watch, map(sample.path.with_suffix, (".wrd", ".ltr"))), None)
    if labels is None:
        cause = f"there is no {sample.path.stem}.wrd or .ltr beside it, so there are no transcripts"
        yield ManifestError(Place(sample.path), cause, "A recogniser needs such a file.", is_warning=True)
    texts = _texts(manifest, labels, sample.path) if labels else itertools.repeat("")
    for row, text in zip(rows, texts, strict=False):
        try:
            yield row if isinstance(row, ManifestError) else _entry(manifest, sample.first_line.strip(), row, text)
        except ManifestError as error:
            yield error


def _texts(manifest: Manifest, labels: Path, listing: Path) -> Iterator[str]:
    """Only their order ties them to the audio, so the counts must agree."""
    files = sum(1 for _ in manifest.lines(listing)) - 1
    lines = last_filled = 0
    for place, line in manifest.raw_lines(labels):
        lines, last_filled = place.line, place.line if line.strip() else last_filled
    if not last_filled <= files <= lines:
        cause = f"it has {counted(lines, 'line')}, but {listing.name} lists {counted(files, 'file')}"
        raise ManifestError(Place(labels), cause, "Give each file one line, in the same order.")
    for place, line in manifest.raw_lines(labels):
        if isinstance(fault := checked(place, line), ManifestError):
            raise fault
        yield (line.replace(" ", "").replace("|", " ") if labels.suffix == ".ltr" else line).strip()


def _entry(manifest: Manifest, folder: str, row: Line, text: str) -> Entry:
    place, line = row
    if not (found := _ROW.fullmatch(line)):
        raise ManifestError(place, "expected an audio file, a tab and its number of samples")
    # The folder is often that of the machine on which the list was made.
    source = manifest.locate_any([str(Path(folder, found[1])), found[1]], place)
    return Entry(place, Utterance(id=found[2], source=source, duration=TO_THE_END, text=text), "number")
