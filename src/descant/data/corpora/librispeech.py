"""LibriSpeech (OpenSLR 12) and its subset Mini LibriSpeech (OpenSLR 31): audiobooks read in English."""

import re
from collections.abc import Mapping
from pathlib import Path

from descant.data.corpora.base import Part, PublicCorpus, Recording, duration_of, read_lines

# The resource's number, the size that Kaldi's recipes expect, and torchaudio's SHA-256 or else OpenSLR's MD5.
_ARCHIVES = {
    "train-clean-5": (31, 332_954_390, "md5:5df7d4e78065366204ca6845bb08f490"),
    "train-clean-100": (12, 6_387_309_499, "sha256:d4ddd1d5a6ab303066f14971d768ee43278a5f2a0aa43dc716b0e64ecbbbf6e2"),
    "train-clean-360": (12, 23_049_477_885, "sha256:146a56496217e96c14334a160df97fffedd6e0a04e66b9c5af0d40be3c792ecf"),
    "train-other-500": (12, 30_593_501_606, "sha256:ddb22f27f96ec163645d53215559df6aa36515f26e01dd70798188350adcb6d2"),
    "dev-clean-2": (31, 126_046_265, "md5:6d7ab67ac6a1d2c993d050e16d61080d"),
    "dev-clean": (12, 337_926_286, "sha256:76f87d090650617fca0cac8f88b9416e0ebf80350acb97b343a85fa903728ab3"),
    "dev-other": (12, 314_305_928, "sha256:12661c48e8c3fe1de2c1caa4c3e135193bfb1811584f11f569dd12645aa84365"),
    "test-clean": (12, 346_663_984, "sha256:39fde525e59672dc6d1551919b1478f724438a95aa55f874b576be21967e6c23"),
    "test-other": (12, 328_757_843, "sha256:d09c181bba5cf717b3dee7d4d592af11a3ee3a09e08ae025c5506f6ebe961c29"),
}
_LINE = re.compile(r"(?P<id>(?P<speaker>\d+)-(?P<chapter>\d+)-\d+)\s+(?P<text>.*)")


def read(part: Part, folder: Path) -> list[Recording]:
    """Each chapter is a folder SPEAKER/CHAPTER, with FLAC files and one list of their transcripts."""
    sexes, split, recordings = _sexes(folder / "SPEAKERS.TXT"), part.name.partition("-")[0], []
    for listing in sorted(folder.glob("*/*/*.trans.txt")):
        for line in read_lines(listing):
            if not (found := _LINE.fullmatch(line)):
                raise ValueError(f"{listing.name} has the line {line[:60]!r}, which is not an id and a transcript")
            name, speaker, chapter, text = found.groups()
            path, sex = listing.with_name(f"{name}.flac"), sexes.get(speaker, "")
            recordings.append(Recording(name, path, duration_of(path), text, speaker, sex, chapter, split))
    if not recordings:
        raise ValueError(f"it has no transcripts in LibriSpeech/{part.name}")
    return recordings


def _sexes(table: Path) -> dict[str, str]:
    rows = (line.split("|") for line in (read_lines(table) if table.exists() else ()) if not line.startswith(";"))
    return {row[0].strip(): row[1].strip() for row in rows if len(row) > 1}


def manifests(parts: Mapping[str, list[Recording]]) -> dict[str, list[Recording]]:
    """One for each part, and one for each split. The mini parts repeat utterances of the large ones."""
    splits: dict[str, dict[str, Recording]] = {}
    for name, recordings in parts.items():
        splits.setdefault(name.partition("-")[0], {}).update((each.id, each) for each in recordings)
    return {split: list(found.values()) for split, found in splits.items()} | dict(parts)


LIBRISPEECH = PublicCorpus(
    name="librispeech",
    credit="V. Panayotov, G. Chen, D. Povey and S. Khudanpur, LibriSpeech: an ASR corpus based on public domain "
    "audio books, ICASSP 2015. Read by LibriVox volunteers.",
    licence="CC BY 4.0, https://creativecommons.org/licenses/by/4.0/",
    parts=[
        Part(name, f"https://www.openslr.org/resources/{resource}/{name}.tar.gz", size, checksum)
        for name, (resource, size, checksum) in _ARCHIVES.items()
    ],
    default_parts=["train-clean-5", "dev-clean-2", "test-clean"],
    read=read,
    manifests=manifests,
)
