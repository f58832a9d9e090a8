"""KsponSpeech's `.trn` lists and KoSpeech's `transcripts.txt`. The text keeps its marks."""

import re
from collections.abc import Iterator

from descant.data.audio import AUDIO_SUFFIXES
from descant.data.readers.entries import TO_THE_END, Entry, ManifestError, Place
from descant.data.readers.manifest import Manifest
from descant.data.readers.rows import stem
from descant.data.readers.sample import Sample
from descant.data.utterance import Utterance

NAME = "KsponSpeech .trn lists; KoSpeech transcripts"

_PATH = rf"([^\t]*?(?:{'|'.join(map(re.escape, AUDIO_SUFFIXES))}))"
_TRN = re.compile(rf"{_PATH}\s*::(.*)", re.IGNORECASE)
_KOSPEECH = re.compile(rf"{_PATH} *\t([^\t]*)(\t[\d ]*)?\t*", re.IGNORECASE)


def recognises(sample: Sample) -> bool:
    return any(_TRN.fullmatch(line) or _is_kospeech(line) for _, line in sample.lines)


def read(manifest: Manifest, sample: Sample) -> Iterator[Entry | ManifestError]:
    for line in manifest.lines(sample.path, cp949=True):
        try:
            yield line if isinstance(line, ManifestError) else _entry(manifest, *line)
        except ManifestError as error:
            yield error


def _is_kospeech(line: str) -> bool:
    """With token ids or a .pcm file, to tell it from a table that lacks its header."""
    found = _KOSPEECH.fullmatch(line)
    return bool(found and (" " in (found[3] or "") or found[1].endswith(".pcm")))


def _entry(manifest: Manifest, place: Place, line: str) -> Entry:
    found = _TRN.fullmatch(line) or _KOSPEECH.fullmatch(line) or _KOSPEECH.fullmatch(f"{line}\t")
    if not found:
        raise ManifestError(place, "expected `audio file :: text`, or an audio file, text and token ids between tabs")
    written = found[1].replace("\\", "/")
    # The eval lists begin their paths with KsponSpeech_eval, a folder that the archive does not always make.
    first, _, rest = written.partition("/")
    source = manifest.locate_any([written, rest] if first and "/" in rest else [written], place)
    return Entry(
        place, Utterance(id=stem(written), source=source, duration=TO_THE_END, text=found[2].strip()), "number"
    )
