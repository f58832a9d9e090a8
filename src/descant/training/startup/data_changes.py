"""What has become of a resumed run's data: whether it has only moved, has had files restored, or was corrected."""

import json
import logging
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from rapidfuzz.distance import Postfix

from descant.data.cache import short_digest
from descant.data.index import Index, Utterance
from descant.errors import DescantError
from descant.files import explain_write_errors, write_arrays
from descant.messages import counted, list_some
from descant.storage.layout import RunFolder
from descant.storage.state import RunState, cannot_resume
from descant.training.manifests import GivenData, RunData
from descant.training.startup.request import Request

logger = logging.getLogger(__name__)

FORMAT = 1
NAMED_ROWS = 10
ROW = np.dtype([("id", "<u4"), ("name", "<u4"), ("labels", "<u4"), ("playback", "<u4"), ("span", "<f8", 2)])
"""Checksums of the id, the file's name, the text with the speaker, and how it is played; the offset and duration."""
UNPAIRED = "unpaired"
"""Checksums of the files in folders of recordings that made no row, such as a recording without its transcript."""
FIRST_IDS = "first ids"
"""Of each manifest. Where ids are paths, they show how the data has moved."""
RAW_NAMES = "raw names"
"""Whether the run reads its manifests with `Manifest.raw_names`."""
ACCEPT = "If you meant these changes, add --accept-changes to resume with them. Otherwise undo them."
READ_DIFFERENTLY = (
    "If you changed nothing: the run began in an earlier release, and this one reads some manifests differently. It "
    "leaves out dev, test and unscored rows, and uses channels, times and transcripts that were missed. "
    "`descant data list` shows the rows as they are now read. To resume with those rows, add --accept-changes. "
    "If you did change the data, undo that or accept it in the same way."
)


@dataclass(frozen=True)
class Resumed:
    given: GivenData
    """With the lengths that the run was planned for, and the ids that its augmentation is drawn from."""
    data: RunData
    corrected: list[Index]
    """The training utterances that --accept-changes lets in."""
    dev_changed: bool = False


def record_rows(request: Request, given: GivenData, data: RunData) -> None:
    """Under the data's fingerprints, so that each checkpoint finds the rows that it was trained on."""
    if not (file := _rows_file(request.folder, data.fingerprints())).exists():
        with explain_write_errors(file):
            file.parent.mkdir(exist_ok=True)
        notes = {"format": np.array(FORMAT), "weights": np.array(_relative(request)), UNPAIRED: _unpaired(given)}
        notes[FIRST_IDS] = np.array([index[0].id for index in given.by_role().values()])
        notes[RAW_NAMES] = np.array(given.raw_names)
        write_arrays(file, notes | {role: _rows(index) for role, index in given.by_role().items()})


def reconcile(request: Request, state: RunState, given: GivenData) -> Resumed:
    """The data that the run goes on with. A change that is neither harmless nor accepted is refused."""
    was = {name: state.identity.get(name) for name in RunData.ROLES}
    earlier = _read_rows(_rows_file(request.folder, was))
    given = _deciding_dev_first(given.with_raw_names() if earlier.pop(RAW_NAMES, False) else given, state)
    data = RunData.of(request.recipe, given, request.weights)
    if not state.conflicts(data.fingerprints()):
        return Resumed(given, data, [])
    if earlier:
        return _by_rows(request, state, given, data, earlier)
    return _by_fingerprints(request, state, given, data)


def _deciding_dev_first(given: GivenData, state: RunState) -> GivenData:
    """Earlier releases kept only the last of several --dev. Whichever has decided so far goes on deciding."""
    was = state.identity.get("--dev")
    return replace(given, dev=dict(sorted(given.dev.items(), key=lambda each: was != RunData.describe(each[1]))))


def _by_rows(
    request: Request, state: RunState, given: GivenData, data: RunData, earlier: dict[str, np.ndarray]
) -> Resumed:
    given = _without_completed_pairs(given, earlier.pop(UNPAIRED))
    now, folder = given.by_role(), request.folder.path
    weights, first_ids = earlier.pop("weights").tolist(), earlier.pop(FIRST_IDS).tolist()
    if weights != _relative(request) and earlier.keys() == now.keys():
        raise cannot_resume(folder, [f"  --weights: was {weights}, is now {_relative(request)}"])
    if earlier.keys() != now.keys() or any(len(earlier[role]) != len(now[role]) for role in now if role != "--dev"):
        called = data.train.rows_called
        sizes = [{role: f"{len(rows):,} {called}" for role, rows in each.items()} for each in (earlier, now)]
        lines = [
            f"  {role}: was {sizes[0].get(role, 'not given')}, is now {sizes[1].get(role, 'not given')}"
            for role in sizes[0] | sizes[1]
            if sizes[0].get(role) != sizes[1].get(role)
        ]
        raise cannot_resume(folder, lines)
    lines, corrected, kept, dev_changed = [], [], {}, False
    for (role, index), first_id in zip(now.items(), first_ids, strict=True):
        old, new = earlier[role], _rows(index)
        if others := _other_recordings(index, old, new):
            if role != "--dev":
                raise cannot_resume(folder, [f"  {role}: {others}"])
            # No step was planned on the dev data, and removing a row may be the cure for a failed validation.
            lines.append(f"  {role}: {others}")
            dev_changed = True
            continue
        # A file that cannot be read has the duration 0, unless its manifest gives one.
        unmeasured = (old["span"][:, 1] == 0) != (new["span"][:, 1] == 0)
        other_audio = (old["playback"] != new["playback"]) | ((old["span"] != new["span"]).any(1) & ~unmeasured)
        other_labels = old["labels"] != new["labels"]
        labels = "transcript or speaker" if index.has_audio else "text"
        for what, rows in (labels, other_labels), ("stretch of audio", other_audio):
            if rows.any():
                lines.append(f"  {role}: another {what} {_named(index, np.flatnonzero(rows))}")
        changed = other_audio | other_labels
        if role.startswith("--train"):
            corrected += [index.subset(changed)] if changed.any() else []
            spans = {int(row): old["span"][row].tolist() for row in np.flatnonzero(unmeasured)}
            kept[role] = _with_spans(_with_earlier_ids(index, old, first_id), spans)
            _tell_of_restored(index, [row for row, (_, duration) in spans.items() if not duration])
        elif role == "--dev":
            dev_changed = bool((changed | unmeasured).any())
    _refuse_unless_accepted(request, lines)
    given = given.with_roles(kept)
    data = RunData.of(request.recipe, given, request.weights)
    if corrected and not given.dev:
        dev_changed = data.fingerprints()["--dev"] != state.identity.get("--dev")
    return Resumed(given, data, corrected, dev_changed)


def _other_recordings(index: Index, old: np.ndarray, new: np.ndarray) -> str | None:
    if len(old) != len(new):
        return f"was {counted(len(old), index.rows_called.removesuffix('s'))}, is now {len(new):,}"
    others = np.flatnonzero((old["id"] != new["id"]) & (old["name"] != new["name"]))
    return f"other recordings, or another order, {_named(index, others)}" if len(others) else None


def _with_earlier_ids(index: Index, old: np.ndarray, first_id: str) -> Index:
    was, now = _prefixes(first_id, index[0].id)
    if (_rows(renamed := _renamed(index, now, was))["id"] == old["id"]).all():
        return renamed
    logger.warning("Ids have changed in %s, so the random noise and margins will differ from now on.", index.path)
    return index


def _unpaired(given: GivenData) -> np.ndarray:
    stems: set[int] = set()
    for index in (each for each in given.by_role().values() if each.has_audio):
        # Opened again, since a resumed run's index may be an edited one, which knows nothing of folders.
        if index.path.is_dir() and (held := {_stem(index, file) for file in Index.open(index.path).folder_entries()}):
            stems |= held - {_stem(index, each.source) for each in index}
    return np.array(sorted(stems), "<u4")


def _without_completed_pairs(given: GivenData, unpaired: np.ndarray) -> GivenData:
    """In a folder, restoring a recording or its transcript adds a row, which the run's plan has no place for."""
    stems, kept = set(unpaired.tolist()), {}
    for role, index in given.by_role().items():
        if stems and index.path.is_dir():
            restored = np.fromiter((_stem(index, each.source) in stems for each in index), bool, len(index))
            if restored.any() and not restored.all():
                _tell_of_restored(index, np.flatnonzero(restored).tolist())
                kept[role] = index.subset(~restored)
    return given.with_roles(kept)


def _stem(index: Index, file: str | Path) -> int:
    """The same for a recording and its transcript, wherever their folder lies."""
    return zlib.crc32(os.fsencode(os.path.splitext(os.path.relpath(file, index.path))[0]))  # noqa: PTH122


def _by_fingerprints(request: Request, state: RunState, given: GivenData, data: RunData) -> Resumed:
    """For a run that recorded no rows."""
    if resumed := _as_it_was(request, state, given):
        return resumed
    if resumed := _as_it_was(request, state, _deciding_dev_first(given.with_raw_names(), state)):
        logger.warning(
            "The run keeps its speakers and ids as an earlier release read them. "
            "A new run drops the spaces around a speaker's name, and reads fields such as spk_id."
        )
        return resumed
    conflicts = state.conflicts(now := data.fingerprints())
    was = {name: state.identity[name] for name in conflicts}
    if any("none" in (was[name], now[name]) for name in conflicts if name != "--dev"):
        raise cannot_resume(request.folder.path, list(conflicts.values()))
    vague = "as many utterances, but they have moved or some differ; this run has no record of which"
    lines = [f"  {name}: {vague}" if was[name].split()[0] == now[name].split()[0] else conflicts[name] for name in was]
    _refuse_unless_accepted(request, lines, READ_DIFFERENTLY)
    return Resumed(given, data, [data.train] if "--train" in conflicts else [], "--dev" in conflicts)


def _as_it_was(request: Request, state: RunState, given: GivenData) -> Resumed | None:
    """The run's lists suggest what the data was, and its fingerprints confirm a guess."""
    folder = request.folder
    excluded, held_out = _read_lines(folder.excluded), _read_lines(folder.held_out)
    unmeasured = {line["id"] for line in excluded if line.get("duration") == 0}
    worst = [row for line in _read_lines(folder.worst) for row in line["utterances"]]
    old_ids = [rows[0]["id"] for rows in (held_out, excluded, worst) if rows and "id" in rows[0]]
    for old, new in _possible_moves(request, given, old_ids):
        guess = {role: _renamed(index, new, old) for role, index in given.by_role().items()}
        restored = {
            role: {row: [each.offset, 0.0] for row, each in enumerate(index) if each.id in unmeasured and each.duration}
            for role, index in guess.items()
            if role.startswith("--train") and unmeasured
        }
        candidate = given.with_roles(guess | {role: _with_spans(guess[role], restored[role]) for role in restored})
        with suppress(DescantError):
            guessed = RunData.of(request.recipe, candidate, request.weights)
            if not state.conflicts(guessed.fingerprints()):
                for role, spans in restored.items():
                    _tell_of_restored(guess[role], list(spans))
                return Resumed(candidate, guessed, [])
    return None


def _possible_moves(request: Request, given: GivenData, old_ids: list[str]) -> Iterator[tuple[str, str]]:
    """How ids that are paths may have begun, and how they begin now."""
    yield "", ""
    recorded = request.folder.read_record().get("train", "").split(", ")
    pairs = list(zip(recorded, (str(path.absolute()) for path in request.train), strict=False))
    for old in old_ids:
        ids = (name for part in given.by_role().values() for name in part.ids(np.arange(len(part))))
        pairs.append((old, max(ids, key=lambda new: Postfix.similarity(old, new))))
    yield from dict.fromkeys(_prefixes(old, new) for old, new in pairs if old != new)


def _prefixes(old: str, new: str) -> tuple[str, str]:
    """What is left of two paths without the ending that they share."""
    shared = Postfix.similarity(old, new)
    return old[: len(old) - shared], new[: len(new) - shared]


def _renamed(index: Index, prefix: str, replacement: str) -> Index:
    def rename(row: int, each: Utterance) -> Utterance:
        return replace(each, id=replacement + each.id[len(prefix) :]) if each.id.startswith(prefix) else each

    return index.edited(json.dumps([prefix, replacement]), rename) if prefix != replacement else index


def _with_spans(index: Index, spans: dict[int, list[float]]) -> Index:
    def restore(row: int, each: Utterance) -> Utterance:
        return replace(each, offset=spans[row][0], duration=spans[row][1]) if row in spans else each

    return index.edited(json.dumps(spans), restore) if spans else index


def _tell_of_restored(index: Index, rows: list[int]) -> None:
    if rows:
        logger.warning(
            "Files that were missing are back %s. This run was planned without them and leaves them out; a new run "
            "uses them.",
            _named(index, np.array(rows)),
        )


def _refuse_unless_accepted(request: Request, lines: list[str], remedy: str = ACCEPT) -> None:
    if lines and not request.accept_changes:
        raise cannot_resume(request.folder.path, lines, remedy)
    if lines:
        logger.warning("Resuming with these changes to the data:\n%s", "\n".join(lines))


def _named(index: Index, rows: np.ndarray) -> str:
    first = rows[:NAMED_ROWS]
    names = [f"{name!r} (row {row + 1})" for row, name in zip(first, index.ids(first), strict=True)]
    return f"in {counted(len(rows), 'row')} of {index.path}: {list_some(names)}{' ...' * (len(rows) > len(first))}"


def _relative(request: Request) -> list[float]:
    return [weight / min(request.weights) for weight in request.weights] or [1.0] * len(request.train)


def _rows(index: Index) -> np.ndarray:
    def row(each: Utterance) -> tuple[Any, ...]:
        name = each.source.rpartition("/")[2]
        parts = (each.id, name, f"{each.text}\0{each.speaker}", f"{each.channel} {each.speed} {each.volume}")
        return *(zlib.crc32(part.encode()) for part in parts), (each.offset, each.duration)

    return index.derived(f"rows-{FORMAT}-{index.sources}", lambda: np.fromiter(map(row, index), ROW, len(index)))


def _rows_file(folder: RunFolder, fingerprints: dict[str, Any]) -> Path:
    return folder.data_rows / f"{short_digest(json.dumps(fingerprints))}.npz"


def _read_rows(file: Path) -> dict[str, np.ndarray]:
    """Empty if there is no usable record."""
    with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(file) as stored:
        if stored["format"] == FORMAT:
            return {name: stored[name] for name in stored.files if name != "format"}
    return {}


def _read_lines(file: Path) -> list[dict[str, Any]]:
    with suppress(OSError, ValueError):
        return [json.loads(line) for line in file.read_bytes().splitlines()]
    return []
