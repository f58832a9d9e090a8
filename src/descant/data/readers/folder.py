"""Folders of recordings: plain ones with .txt files beside the audio, LibriSpeech, VoxCeleb and KsponSpeech."""

import os
from collections.abc import Iterator
from pathlib import Path

from descant.data.readers import splits, timit, unsupported
from descant.data.readers.entries import TO_THE_END, Entry, ManifestError, Place, excerpt
from descant.data.readers.manifest import Manifest
from descant.data.readers.sample import Sample
from descant.data.readers.timed import TimedFolder
from descant.data.readers.transcript_lists import listed_texts
from descant.data.readers.tree import Listing, walk
from descant.data.utterance import Utterance
from descant.messages import counted, list_some

NAME = "folders of audio with .txt files or one label.txt (also LibriSpeech, VoxCeleb, TIMIT, AISHELL and KsponSpeech)"

_CHAPTER = ".trans"
_KSPON = "KsponSpeech_"
_NOT_SPEAKERS = {"audio", "audios", "clips", "data", "flac", "mp3", "pcm", "recordings", "test", "train", "wav", "wavs"}


def recognises(sample: Sample) -> bool:
    return sample.path.is_dir() and not unsupported.describe(sample)


def read(manifest: Manifest, sample: Sample) -> Iterator[Entry | ManifestError]:
    listings, without_audio = [], []
    stray_texts: set[str] = set()
    for found in walk(manifest, sample.path):
        if isinstance(found, ManifestError):
            yield found
        elif found.audio or _chapters(found):
            listings.append(found)
        elif not found.is_voxceleb:
            stray_texts.update(found.texts)
            without_audio.append(found)
    has_text = any(_chapters(each) or any(_text_file(each, stem) for stem in each.audio) for each in listings)
    listed = {} if has_text or not listings else listed_texts(manifest, sample.path, listings + without_audio)
    has_text = has_text or bool(listed)
    top = Path(os.path.commonpath([each.folder for each in listings])) if len(listings) > 1 else sample.path
    # A run of an earlier release knows such a folder as recordings without text.
    if not manifest.raw_names and (names := [name for each in listings + without_audio for name in each.timed]):
        speakers = {each.folder: _naming(each, sample.path, top)[1] for each in listings}
        timed = None if has_text else TimedFolder(manifest, sample.path, listings + without_audio, speakers)
        if timed and timed.is_meant:
            yield from timed.read()
            return
        yield _ignoring(sample.path, names, has_text)
    if not listings:
        raise ManifestError(Place(sample.path), "the folder holds no audio files", _suggestion(sample.path))
    untranscribed: list[str] = []
    for listing in listings:
        if _chapters(listing):
            yield from _librispeech(manifest, listing, untranscribed)
            continue
        prefix, speaker = _naming(listing, sample.path, top)
        for stem, name in listing.audio.items():
            if listed and (text := listed.get(audio := listing.folder / name)) is not None:
                utterance = Utterance(
                    id=prefix + stem, source=str(audio), duration=TO_THE_END, text=text, speaker=speaker
                )
                yield Entry(Place(audio), utterance)
            elif (text_file := _text_file(listing, stem)) or not has_text:
                yield _entry(manifest, listing.folder / name, text_file, prefix + stem, speaker)
            else:
                untranscribed.append(f"{listing.folder.name}/{name}")
    for cause, remedy in (
        _doubts(sample.path, untranscribed) if has_text else _hints(sample.path, listings, stray_texts)
    ):
        yield ManifestError(Place(sample.path), cause, remedy, is_warning=True)


def _ignoring(root: Path, timed: list[str], has_text: bool) -> ManifestError:
    reason = "the folder has other transcripts" if has_text else "too few recordings have timed text beside them"
    cause = f"{counted(len(timed), 'file')} of timed text ignored, as {reason}: {list_some(timed, 3)}"
    remedy = (
        "To use these files, put them and their recordings side by side in a folder of their own, "
        "under the same names: talk.mp4 for talk.srt."
    )
    return ManifestError(Place(root), cause, remedy, is_warning=True)


def _doubts(root: Path, untranscribed: list[str]) -> Iterator[tuple[str, str]]:
    """Causes and remedies, for a folder with transcripts."""
    if untranscribed:
        cause = (
            f"{counted(len(untranscribed), 'recording has', 'recordings have')} no transcript, and cannot be used: "
            f"{list_some(untranscribed, 3)}"
        )
        yield (
            cause,
            "Put a .txt file of the same name beside each recording, or add the recordings to the folder's list.",
        )
    if any(root.glob(f"{_KSPON}0?")):
        yield "KsponSpeech's numbered folders hold its dev set too", "Give train.trn to leave the dev set out."


def _hints(root: Path, listings: list[Listing], stray_texts: set[str]) -> Iterator[tuple[str, str]]:
    """Causes and remedies, for a folder whose transcripts seem to be elsewhere."""
    cause = "no recording has a .txt file beside it, so there are no transcripts"
    if any(not stray_texts.isdisjoint(listing.audio) for listing in listings):
        yield cause, "Move each .txt file into the folder of its recording."
    elif unsupported.manifests_in(root):
        yield cause, _suggestion(root)


def _suggestion(folder: Path) -> str:
    if names := unsupported.manifests_in(folder):
        return f"Give one of the manifests in it: {list_some(names, 8)}."
    return "Give a folder of WAV, FLAC, MP3, m4a or other audio files, or a manifest."


def _chapters(listing: Listing) -> list[Path]:
    return [listing.folder / name for stem, name in listing.texts.items() if stem.endswith(_CHAPTER)]


def _text_file(listing: Listing, stem: str) -> str | None:
    """a.txt, a.wav.txt, or a.normalized.txt as in LibriTTS."""
    texts = listing.texts
    return texts.get(stem) or texts.get(listing.audio[stem]) or texts.get(f"{stem}.normalized")


def _naming(listing: Listing, root: Path, top: Path) -> tuple[str, str]:
    """What the ids in this folder begin with, and their speaker: the first folder under `top` that can name one."""
    folder = listing.folder
    if listing.is_voxceleb:
        return f"{folder.parent.name}/{folder.name}/", folder.parent.name
    if all(stem.startswith(_KSPON) for stem in listing.audio):
        return "", ""
    parts = folder.relative_to(top).parts
    named = [*(name for name in parts[:-1] if not splits.is_split(name)), *parts[-1:]]
    if timit.is_speaker_folder(folder):
        named = [folder.name]
    speakers = (name for name in named if name.lower() not in _NOT_SPEAKERS)
    return "".join(f"{name}/" for name in folder.relative_to(root).parts), next(speakers, "")


def _entry(manifest: Manifest, audio: Path, text_file: str | None, id: str, speaker: str) -> Entry | ManifestError:
    is_korean = audio.suffix.lower() == ".pcm" or audio.name.startswith(_KSPON)
    try:
        text = manifest.whole_text(audio.with_name(text_file), cp949=is_korean, watch=False) if text_file else ""
    except ManifestError as error:
        error.id = id
        return error
    text = timit.without_sample_numbers(text, audio)
    return Entry(Place(audio), Utterance(id=id, source=str(audio), duration=TO_THE_END, text=text, speaker=speaker))


def _librispeech(manifest: Manifest, listing: Listing, untranscribed: list[str]) -> Iterator[Entry | ManifestError]:
    unused = dict(listing.audio)
    for line in (line for chapter in _chapters(listing) for line in manifest.lines(chapter)):
        if isinstance(line, ManifestError):
            yield line
            continue
        id, *text = line[1].split(maxsplit=1)
        if id not in listing.audio:
            yield ManifestError(line[0], f"there is no audio file named {excerpt(id)} beside it", id=id)
            continue
        unused.pop(id, None)
        source, speaker = str(listing.folder / listing.audio[id]), id.partition("-")[0]
        yield Entry(line[0], Utterance(id=id, source=source, duration=TO_THE_END, text="".join(text), speaker=speaker))
    untranscribed += unused.values()
