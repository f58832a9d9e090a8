"""Verification trials over a manifest's utterances: found from a list, or drawn."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from descant import seeding
from descant.data.trials.lists import TrialList, read_trial_list
from descant.data.utterance import Utterance
from descant.errors import DescantError
from descant.messages import counted, list_some

logger = logging.getLogger(__name__)

MAX_DRAWN = 100_000
_AMBIGUOUS = -1


@dataclass(frozen=True)
class Trials(TrialList):
    members: list[list[int]]
    """For each name its utterances: one, or those that enrol a speaker."""

    @property
    def rows(self) -> list[int]:
        """The utterances that are needed."""
        return sorted({row for rows in self.members for row in rows})

    @property
    def fewest_of_a_kind(self) -> int:
        """The number of target trials or of non-target trials, whichever is lower."""
        return int(min(self.is_target.sum(), (~self.is_target).sum()))


def find_trials(path: Path, utterances: Sequence[Utterance], leave_out_missing: bool = False) -> Trials:
    """A name is an utterance's id, the end of its path with any suffix or none, or a speaker."""

    def is_known(name: str) -> bool:
        return bool(_find_recordings([name], utterances, path)) or any(each.speaker == name for each in utterances)

    listed = read_trial_list(path, is_known)
    rows = _find_recordings(listed.names, utterances, path)
    members = {name: [row] for name, row in rows.items()}
    if others := set(listed.names) - set(members):
        tested = {rows.get(listed.names[place]) for place in np.unique(listed.pairs[:, 1])}
        members |= _enrol(others, utterances, tested)
    missing = [repr(name) for name in listed.names if name not in members]
    if missing and not leave_out_missing:
        raise DescantError(
            f"{path} names {counted(len(missing), 'recording')} that the manifest does not hold: "
            f"{list_some(missing, 5)}.",
            "Name each recording by its id, by the end of its path, or by its speaker, and give the manifest that "
            "holds them.",
        )
    found = np.array([name in members for name in listed.names])
    kept, names = found[listed.pairs].all(1), [name for name in listed.names if name in members]
    return Trials(names, (found.cumsum() - 1)[listed.pairs[kept]], listed.is_target[kept], [members[n] for n in names])


def _find_recordings(names: Sequence[str], utterances: Sequence[Utterance], source: Path) -> dict[str, int]:
    ids = {utterance.id: row for row, utterance in enumerate(utterances)}
    found = {name: ids[name] for name in names if name in ids}
    paths = {name: name.replace("\\", "/").removeprefix("./") for name in names if name not in found}
    endings = _path_endings(utterances, {path.count("/") + 1 for path in paths.values()})
    for name, path in paths.items():
        # VoxCeleb2's lists say .wav where its files are .m4a.
        row = endings.get(path, endings.get(_without_suffix(path), ids.get(_without_suffix(path))))
        if row == _AMBIGUOUS:
            raise DescantError(
                f"{name!r} in {source} could be several of the manifest's utterances.",
                "Name it by its id, which `descant data list` shows, or by more of its path.",
            )
        if row is not None:
            found[name] = row
    return found


def _path_endings(utterances: Sequence[Utterance], depths: Iterable[int]) -> dict[str, int]:
    endings: dict[str, int] = {}
    for depth in depths:
        for row, utterance in enumerate(utterances):
            ending = "/".join(utterance.source.split("/")[-depth:])
            for key in (ending, _without_suffix(ending)):
                endings[key] = row if endings.get(key, row) == row else _AMBIGUOUS
    return endings


def _without_suffix(path: str) -> str:
    stem, _, suffix = path.rpartition(".")
    return stem if stem and "/" not in suffix else path


def _enrol(names: set[str], utterances: Sequence[Utterance], tested: set[int | None]) -> dict[str, list[int]]:
    """A speaker is enrolled with those of their utterances that no trial tests."""
    spoken = defaultdict(list)
    for row, utterance in enumerate(utterances):
        if utterance.speaker in names:
            spoken[utterance.speaker].append(row)
    if leaking := [repr(name) for name, rows in spoken.items() if tested.issuperset(rows)]:
        logger.warning(
            "%s can only be enrolled with test recordings, so the EER will be too low.", list_some(leaking, 5)
        )
    return {name: [row for row in rows if row not in tested] or rows for name, rows in spoken.items()}


def draw_trials(utterances: Sequence[Utterance]) -> Trials:
    """Every pair; of over MAX_DRAWN pairs, a fixed sample that is about half targets."""
    names, speakers = np.unique([utterance.speaker for utterance in utterances], return_inverse=True)
    if names[0] == "" or not 1 < len(names) < len(utterances):
        found = "some have no speaker" if names[0] == "" else f"they have {counted(len(names), 'speaker')}"
        raise DescantError(
            f"Trials cannot be drawn from {counted(len(utterances), 'utterance')}: {found}.",
            "Give each utterance a speaker. Trials need two speakers or more, and a speaker with two utterances. Or "
            "give --trials.",
        )
    count = len(utterances)
    pairs = np.stack(np.triu_indices(count, 1), 1) if count * (count - 1) <= 2 * MAX_DRAWN else _sample(speakers)
    is_target = speakers[pairs[:, 0]] == speakers[pairs[:, 1]]
    return Trials([utterance.id for utterance in utterances], pairs, is_target, [[row] for row in range(count)])


def _sample(speakers: np.ndarray) -> np.ndarray:
    rng, counts = seeding.generator("trials"), np.bincount(speakers)
    order, firsts = np.argsort(speakers, kind="stable"), counts.cumsum() - counts
    chosen = rng.choice(np.flatnonzero(counts > 1), MAX_DRAWN // 2)[:, None]
    targets = order[firsts[chosen] + rng.integers(counts[chosen], size=(len(chosen), 2))]
    pairs = np.sort(np.concatenate([targets, rng.integers(len(speakers), size=targets.shape)]), axis=1)
    return np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0)
