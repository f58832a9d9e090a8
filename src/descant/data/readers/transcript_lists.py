"""One file of ids and transcripts for a folder of recordings, as in AISHELL and TAL-CSASR."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from descant.data.audio import AUDIO_SUFFIXES
from descant.data.readers import splits
from descant.data.readers.entries import ManifestError, Place, excerpt
from descant.data.readers.lines import checked
from descant.data.readers.manifest import Manifest
from descant.data.readers.rows import stem
from descant.data.readers.tree import Listing
from descant.data.readers.unsupported import TRANSCRIPT_LIST
from descant.messages import list_some

_SUFFIX = "|".join(map(re.escape, AUDIO_SUFFIXES))
_LINE_FORMS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r'\(\s*(\S+)\s+"(.*)"\s*\)',  # Festival's prompts, as in CMU ARCTIC.
        r"([^\t]+)\t(.*)",
        rf"(.+?(?:{_SUFFIX}))[\s,;|:]+(.*)",
        r"([^\s,;|:]+)[\s,;|:]*(.*)",
    )
]
_WITHOUT_SUFFIX = ("text", "label", "labels", "transcript", "transcripts")
_WORDS = re.compile(r"[^\W\d_]+[\s,]+[^\W\d_]|[^\W\0-\u024f]")
_CELL_END = re.compile(r"[\t|]")
_TELLING_LINES = 20

_ByStem = dict[str, list[Path]]


def listed_texts(manifest: Manifest, root: Path, listings: list[Listing]) -> dict[Path, str]:
    """By recording. Where several lists name one, the nearest counts."""
    if not (candidates := list(_candidates(manifest, root, listings))):
        return {}
    by_stem: _ByStem = {}
    for listing in listings:
        for name, audio in listing.audio.items():
            by_stem.setdefault(name, []).append(listing.folder / audio)
    files = [file for file in candidates if not file.suffix or TRANSCRIPT_LIST.fullmatch(file.name)]
    if tables := [file for file in files if _holds_facts(manifest, file)]:
        names = list_some([os.path.relpath(file, root) for file in tables], 3)
        manifest.remark(f"{names} ignored, as it is unclear which column holds a transcript")
        files = sorted(set(files) - set(tables))
    files = files or [file for file in candidates if _holds_sentences(manifest, file, by_stem)]
    found: dict[Path, tuple[int, Place, str]] = {}
    for file in files:
        for place, recording, text in _transcripts(manifest, file, by_stem):
            nearness = _shared_depth(file, recording)
            other_nearness, other_place, other_text = found.get(recording, (-1, place, text))
            if nearness == other_nearness and text != other_text:
                cause = f"{excerpt(recording.stem)} has another transcript in {other_place}"
                raise ManifestError(place, cause, "Keep one of the two.")
            if nearness > other_nearness:
                found[recording] = nearness, place, text
    if found:
        used = sorted({os.path.relpath(place.file, root) for _, place, _ in found.values()})
        manifest.remark(f"the transcripts are those of {list_some(used, 3)}")
    return {recording: text for recording, (_, _, text) in found.items()}


def _candidates(manifest: Manifest, root: Path, listings: list[Listing]) -> Iterator[Path]:
    has_texts = any(listing.texts for listing in listings)
    recordings = {name for listing in listings for name in listing.audio} if has_texts else set()
    for listing in listings:
        yield from (listing.folder / name for key, name in listing.texts.items() if key not in recordings)
    bare = (root / name for name in _WITHOUT_SUFFIX)
    yield from (file for file in bare if manifest.watch(file) and file.is_file())
    # AISHELL's parts lie in wav/, beside the transcript/ that serves them all.
    if splits.is_split(root.name) and manifest.watch(shared := root.parent.parent / "transcript"):
        yield from sorted(shared.glob("*.txt"))


def _holds_sentences(manifest: Manifest, file: Path, by_stem: _ByStem) -> bool:
    """For a list whose name says nothing. It might as well give each recording's speaker, class or length."""
    with suppress(ManifestError):
        lines = itertools.islice((line for _, line in manifest.raw_lines(file) if line.strip()), _TELLING_LINES)
        rows = list(map(_key_and_text, lines))
        sentences = [text for key, text in rows if stem(key) in by_stem and _WORDS.search(text) and "\t" not in text]
        return 2 * len(sentences) > len(rows)
    return False


def _holds_facts(manifest: Manifest, file: Path) -> bool:
    """Several columns of single words and numbers, as corpora of speakers and of noise have in their labels.txt."""
    with suppress(ManifestError):
        lines = itertools.islice((line for _, line in manifest.raw_lines(file) if line.strip()), _TELLING_LINES)
        rows = [(key, _CELL_END.split(text)) for key, text in map(_key_and_text, lines)]
        has_words = any(_WORDS.search(cell) for _, cells in rows for cell in cells)
        return not has_words and all(len({cell for cell in cells if cell not in key}) > 1 for key, cells in rows)
    return False


def _transcripts(manifest: Manifest, file: Path, by_stem: _ByStem) -> Iterator[tuple[Place, Path, str]]:
    """A line that names no recording here is a heading, or belongs to another part of the corpus."""
    for place, line in manifest.raw_lines(file):
        key, text = _key_and_text(line)
        if (recording := _recording(by_stem.get(stem(key), []), key, place)) is None:
            continue
        if isinstance(fault := checked(place, line), ManifestError):
            raise fault
        # MagicData names the speaker too, as the recording's folder does.
        cells = [cell.strip() for cell in _CELL_END.split(text)]
        cells = [cell for cell in cells if cell and (cell != recording.parent.name or len(cells) == 1)]
        if len(set(cells)) > 1:
            cause = f"it is unclear which column holds the transcript of {excerpt(key)}"
            raise ManifestError(place, cause, "Add a first line that names the columns, and give this file itself.")
        yield place, recording, cells[0] if cells else ""


def _key_and_text(line: str) -> tuple[str, str]:
    found = next(filter(None, (form.fullmatch(line.strip()) for form in _LINE_FORMS)), None)
    return (found[1].strip(), found[2].strip()) if found else ("", "")


def _recording(namesakes: list[Path], key: str, place: Place) -> Path | None:
    folders = Path(key.replace("\\", "/")).parent.parts
    matching = [path for path in namesakes if not folders or path.parent.parts[-len(folders) :] == folders]
    depths = Counter(_shared_depth(place.file, path) for path in matching)
    if depths and depths[max(depths)] > 1:
        cause = f"{excerpt(key)} could be any of {depths[max(depths)]} recordings"
        raise ManifestError(place, cause, "Name it with its folder.")
    return max(matching, key=lambda path: _shared_depth(place.file, path), default=None)


def _shared_depth(first: Path, second: Path) -> int:
    return len(os.path.commonprefix([first.parts, second.parts]))  # noqa: RUF071 (of parts, not characters)
