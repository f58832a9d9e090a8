"""`descant download`: a public corpus, from its publisher to manifests."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from filelock import FileLock, Timeout

from descant.arguments import AnyPath, checked, user_path
from descant.data.archives import require_space
from descant.data.corpora import CORPORA
from descant.data.corpora.base import Part, PublicCorpus, Recording
from descant.data.corpora.installing import install, is_installed, partial_download, read_installed
from descant.data.corpora.trials import draw_trials
from descant.errors import DescantError
from descant.files import checksum, explain_write_errors, write_atomically
from descant.messages import callers_level, messages_at
from descant.storage.card import file_size
from descant.storage.kinds import Kind
from descant.storage.layout import read_json
from descant.storage.outputs import Outputs

logger = logging.getLogger(__name__)

WORK_FOLDER = ".descant-download"
"""Holds unfinished archives, and the checksums by which unedited manifests are known."""
WRITTEN_FILE = "written.json"
TRIALS_FILE = "trials.txt"
ARCHIVE_SUFFIXES = (".tar.gz", ".tgz", ".tar")
UNPACKED_GROWTH = 1.5
"""Enough for WAV files. FLAC files hardly grow."""


@checked
def download(
    corpus: str,
    out: AnyPath | None = None,
    *,
    parts: str | Sequence[str] = (),
    source: AnyPath | None = None,
    verify: bool = True,
    overwrite: bool = False,
) -> dict[str, dict[str, Any]]:
    """Download `an4` or `librispeech` into `out`, by default a folder of that name, and write its manifests.

    `source` replaces the publisher: an archive or a folder of archives, as a URL or a path. Without `verify`, an
    archive that differs from the published one is accepted. Returns the `path` and the counts of each file by its name.
    """
    public = find_corpus(corpus)
    folder = user_path(public.name if out is None else out)
    chosen = _choose(public, [parts] if isinstance(parts, str) else parts, source)
    places = {part: folder / "audio" / part.name for part in chosen}
    sources = {part: _source_of(part, source, len(chosen)) for part in chosen if not is_installed(places[part])}
    _check_folder(folder, [places[part] for part in sources], overwrite)
    _check_files(_file_names(public, chosen), folder, overwrite, source)
    with messages_at(callers_level()):
        logger.info("Licence: %s\nCredit: %s", public.licence, public.credit)
        _announce(sources, folder)
        with _locked(folder):
            recordings = {
                part.name: read_installed(public, part, place)
                if is_installed(place)
                else install(public, part, sources[part], place, folder / WORK_FOLDER, verify)
                for part, place in places.items()
            }
            return _write_manifests(public.manifests(recordings), folder, overwrite)


def find_corpus(name: str) -> PublicCorpus:
    if name.lower() not in CORPORA:
        raise DescantError(f"descant cannot download {name!r}.", f"The corpora are {' and '.join(CORPORA)}.")
    return CORPORA[name.lower()]


def _choose(corpus: PublicCorpus, words: Sequence[str], source: AnyPath | None) -> list[Part]:
    names = [name for word in words for name in word.lower().replace(",", " ").split()]
    if not names and source is not None:
        names = [part.name for part in corpus.parts if Path(source).name == part.file_name]
    known = [part.name for part in corpus.parts]
    if unknown := [name for name in names if name not in known]:
        raise DescantError(f"{corpus.name} has no part {unknown[0]!r}.", f"Its parts are {', '.join(known)}.")
    return [part for part in corpus.parts if part.name in (names or corpus.default_parts)]


def _source_of(part: Part, source: AnyPath | None, parts: int) -> str | Path:
    """A URL as text, or a local archive as a Path."""
    if source is None:
        return part.url
    found: str | Path
    if "://" in (given := os.fspath(source)):
        is_archive = _url_path(given).endswith(ARCHIVE_SUFFIXES)
        found = given if is_archive else f"{given.rstrip('/')}/{part.file_name}"
    else:
        is_archive = not (path := user_path(given)).is_dir()
        if not (found := path if is_archive else path / part.file_name).is_file():
            raise DescantError(f"The archive {found} does not exist.", "Check --from and --part.")
    if is_archive and parts > 1:
        raise DescantError(
            f"--from names one archive, and {parts} parts are wanted.",
            "Name its part with --part, or give the folder that holds all the archives.",
        )
    return found


def _url_path(url: str) -> str:
    with suppress(ValueError):
        if (address := urlsplit(url)).scheme in ("http", "https") and address.hostname and address.port != 0:
            return address.path
    raise DescantError(f"--from {url} is not a usable address.", "Give an http:// or https:// URL, or a path.")


def _check_folder(folder: Path, new_places: Sequence[Path], overwrite: bool) -> None:
    Outputs(overwrite).check_folder(folder, _CORPUS, (), shares=True)
    for place in new_places:
        if place.is_symlink() or (place.exists() and (place.is_file() or any(place.iterdir()))):
            raise DescantError(f"{place} exists, and descant did not unpack it.", "Move it, or choose another --out.")


def _file_names(corpus: PublicCorpus, parts: Sequence[Part]) -> list[str]:
    names = corpus.manifests({part.name: [] for part in parts})
    return [*(f"{name}.jsonl" for name in names), *[TRIALS_FILE] * ("test" in names)]


def _check_files(names: Sequence[str], folder: Path, overwrite: bool, source: AnyPath | None = None) -> None:
    outputs = Outputs(overwrite, files=[Path(source)] if source else [])
    unedited = Kind("a manifest of the corpus", lambda path: checksum(path) in _written(folder)[path.name])
    for name in names:
        outputs.check_file(folder / name, unedited, makes_folders=True)


def _written(folder: Path) -> dict[str, Any]:
    with suppress(DescantError):
        return read_json(folder / WORK_FOLDER / WRITTEN_FILE)
    return {}


def _announce(sources: Mapping[Part, str | Path], folder: Path) -> None:
    if not sources:
        logger.info("The audio is in %s already.", folder)
        return
    sizes = {part: each.stat().st_size if isinstance(each, Path) else part.size for part, each in sources.items()}
    remote = {part: each for part, each in sources.items() if isinstance(each, str)}
    begun = [partial_download(folder / WORK_FOLDER, part, url) for part, url in remote.items()]
    unpacked = sum(size * (1.1 if part.checksum else UNPACKED_GROWTH) for part, size in sizes.items())
    # Each archive is deleted once it is unpacked.
    needed = int(unpacked) + max((part.size for part in remote), default=0)
    listing = ", ".join(f"{part.name} ({file_size(size)})" for part, size in sizes.items())
    total = f", {file_size(sum(sizes.values()))} in all" * (len(sizes) > 1)
    logger.info(
        "To %s: %s%s. This needs about %s in %s.",
        "download" if remote else "unpack",
        listing,
        total,
        file_size(needed),
        folder,
    )
    require_space(folder, needed - sum(file.stat().st_size for file in begun if file.exists()), "The corpus")


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with explain_write_errors(folder):
        (folder / WORK_FOLDER).mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(folder / WORK_FOLDER / "lock").acquire(timeout=0)
        except Timeout:
            raise DescantError(f"Another download is using {folder}.", "Wait for it, or stop it.") from None
    with lock:
        yield


def _write_manifests(
    manifests: Mapping[str, list[Recording]], folder: Path, overwrite: bool
) -> dict[str, dict[str, Any]]:
    def relative(recording: Recording) -> str:
        return recording.path.relative_to(folder).as_posix()

    def line(each: Recording) -> str:
        fields = {"id": each.id, "audio_filepath": relative(each), "duration": each.duration}
        return json.dumps(fields | {"text": each.text, "speaker": each.speaker}) + "\n"

    texts, counts = {}, dict[str, dict[str, Any]]()
    for name, recordings in manifests.items():
        texts[f"{name}.jsonl"] = "".join(map(line, sorted(recordings, key=lambda each: each.id)))
        counts[f"{name}.jsonl"] = {
            "utterances": len(recordings),
            "speakers": len({each.speaker for each in recordings}),
            "hours": sum(each.duration for each in recordings) / 3600,
        }
    if "test" in manifests:
        trials = draw_trials(manifests["test"])
        texts[TRIALS_FILE] = "".join(f"{same:d} {relative(a)} {relative(b)}\n" for same, a, b in trials)
        counts[TRIALS_FILE] = {"trials": len(trials)}
    _check_files(list(texts), folder, overwrite)  # Again, since a download may take hours.
    # The old checksums stay, so that a command that is killed between two files can be repeated.
    known = _written(folder)
    for name, text in texts.items():
        known[name] = sorted({*known.get(name, ()), hashlib.sha256(text.encode()).hexdigest()})
    write_atomically(folder / WORK_FOLDER / WRITTEN_FILE, json.dumps(known, indent=1))
    for name, text in texts.items():
        write_atomically(folder / name, text)
    return {name: {"path": folder / name, **figures} for name, figures in counts.items()}


_CORPUS = Kind("a corpus", lambda folder: (folder / WORK_FOLDER).is_dir())
