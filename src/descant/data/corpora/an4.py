"""CMU's AN4: letters, numbers and a few commands. CMU's own page for it is gone, and CMU Sphinx keeps it on GitHub."""

import hashlib
import logging
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import soundfile

from descant.data.corpora.base import Part, PublicCorpus, Recording, duration_of, read_lines

logger = logging.getLogger(__name__)

COMMIT = "b567d132f43304e70a2b2eca6077f22255311812"
CONTENT_SHA256 = "ae222be2f56bf580b0273f95702f4cb73aee35fe86ec542893cd0d6bf13f1444"
"""What `content_checksum` gives for that commit of cmusphinx/an4."""
UTTERANCES = {"train": 948, "test": 130}
AUDIO_FOLDERS = {"train": "an4_clstk", "test": "an4test_clstk"}
DEV_SPEAKERS = {"fjam", "fwxs", "mjbh", "mjjs2", "mmkw"}
UNUSED_SPEAKERS = {"ffmm", "fmjc", "fsaf2", "mcel", "mdxs", "meht", "mtcv", "mtje"}
"""The figures in the manual were measured on a copy that lacks these training speakers."""
_LINE = re.compile(r"(?:<s>)?(?P<text>.*?)(?:</s>)?\s*\((?P<id>\w+-(?P<speaker>\w+)-\w)\)")


def read(part: Part, folder: Path) -> list[Recording]:
    """GitHub's copy has WAV files. The older an4_sphere.tar.gz has the same layout, with NIST SPHERE files."""
    recordings = []
    for split, audio in AUDIO_FOLDERS.items():
        for line in read_lines(listing := folder / "etc" / f"an4_{split}.transcription"):
            if not (found := _LINE.fullmatch(line[:1000])):
                raise ValueError(f"{listing.name} has the line {line[:60]!r}, which does not end in (UTTERANCE)")
            name, speaker, text = found["id"], found["speaker"], " ".join(found["text"].split())
            path = folder / "wav" / audio / speaker / f"{name}.wav"
            path = path.with_suffix(".sph") if path.with_suffix(".sph").exists() else path
            recordings.append(Recording(name, path, duration_of(path), text, speaker, speaker[0], "", split))
    return recordings


def content_checksum(recordings: list[Recording]) -> str:
    """Of the samples and the transcripts, so that it does not depend on the archive or the audio's container."""
    digest = hashlib.sha256()
    for each in sorted(recordings, key=lambda recording: recording.id):
        try:
            samples, rate = soundfile.read(each.path, dtype="int16")
        except soundfile.SoundFileError:
            raise ValueError(f"the recording {each.path.name} is unreadable") from None
        digest.update(f"{each.id} {each.split} {rate} {len(samples)} {each.text}\n".encode(errors="replace"))
        digest.update(samples.astype("<i2").tobytes())
    return digest.hexdigest()


def check_content(recordings: list[Recording]) -> str:
    counts = Counter(each.split for each in recordings)
    for split, expected in UTTERANCES.items():
        if counts[split] != expected:
            raise ValueError(f"it has {counts[split]} {split} utterances, and AN4 has {expected}")
    if content_checksum(recordings) == CONTENT_SHA256:
        return "the SHA-256 of its samples and transcripts"
    if any(each.path.suffix != ".sph" for each in recordings):
        raise ValueError("its samples or transcripts do not match their SHA-256")
    logger.warning("This SPHERE release differs from the WAV release, and descant has no checksum for it.")
    return "its layout and its numbers of utterances only"


def manifests(parts: Mapping[str, list[Recording]]) -> dict[str, list[Recording]]:
    (recordings,) = parts.values()
    train = [each for each in recordings if each.split == "train" and each.speaker not in DEV_SPEAKERS]
    return {
        "train": [each for each in train if each.speaker not in UNUSED_SPEAKERS],
        "train-all": train,
        "dev": [each for each in recordings if each.split == "train" and each.speaker in DEV_SPEAKERS],
        "test": [each for each in recordings if each.split == "test"],
    }


AN4 = PublicCorpus(
    name="an4",
    credit="Copyright 1991-2005 Carnegie Mellon University. "
    "A. Acero, Acoustical and Environmental Robustness in Automatic Speech Recognition, 1993.",
    licence="CMU's BSD-style licence, free for any purpose. Its terms are in the corpus's file LICENSE.",
    parts=[Part("an4", f"https://github.com/cmusphinx/an4/archive/{COMMIT}.tar.gz", 64_000_000, None)],
    default_parts=["an4"],
    read=read,
    manifests=manifests,
    check_content=check_content,
)
