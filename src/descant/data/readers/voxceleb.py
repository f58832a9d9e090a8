"""VoxCeleb's list of speakers, which stands for the recordings of its training ("dev") speakers."""

import re
from collections.abc import Iterator

from descant.data.readers import folder
from descant.data.readers.entries import Entry, ManifestError
from descant.data.readers.manifest import Manifest
from descant.data.readers.sample import Sample

NAME = "vox1_meta.csv"

_TRAINING_SPEAKER = re.compile(r"\W*(id\d{5})\b.*\bdev\W*")


def recognises(sample: Sample) -> bool:
    return bool(re.match(r"\W*VoxCeleb\d ID", sample.first_line, re.IGNORECASE))


def read(manifest: Manifest, sample: Sample) -> Iterator[Entry | ManifestError]:
    speakers = {found[1] for _, line in manifest.raw_lines(sample.path) if (found := _TRAINING_SPEAKER.fullmatch(line))}
    for entry in folder.read(manifest, Sample(manifest.given_root or manifest.folder)):
        if isinstance(entry, ManifestError) or entry.utterance.speaker in speakers:
            yield entry
