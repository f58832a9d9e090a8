"""The data that a run is given: its manifests joined and weighted, with some held out if there is no dev set."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import ClassVar

import numpy as np

from descant import seeding
from descant.data.index import Index
from descant.data.index.text import open_text
from descant.errors import DescantError
from descant.inference.text_scoring import open_scored_text
from descant.messages import counted, format_duration
from descant.training.recipe import Recipe

logger = logging.getLogger(__name__)

MAX_WEIGHT_RATIO = 1000
MAX_WEIGHTED_ROWS = 100_000_000


@dataclass(frozen=True)
class GivenData:
    """The manifests, each as it was read."""

    train: Sequence[Index]
    dev: Mapping[str, Index]
    """By the path that was given. The first decides which weights are the best; the others are only scored."""
    noise: Index | None
    rooms: Index | None
    raw_names: bool = False
    """As `Index.open` takes it."""

    @classmethod
    def open(
        cls, recipe: Recipe, train: Path | Sequence[Path], dev: Sequence[Path], weights: Sequence[float]
    ) -> "GivenData":
        reads_audio = recipe.task_type.reads_audio
        parts = open_parts(train, weights, reads_audio)
        dev_sets = {str(path): Index.open(path) if reads_audio else open_scored_text(path) for path in dev}
        if len(dev_sets) > 1 and getattr(getattr(recipe.task, "scoring", None), "trials", None):
            raise DescantError("A list of trials belongs to one set of data.", "Give one --dev, or no --trials.")
        noise, rooms = (
            Index.open(path) if path else None for path in (recipe.task.augment.noise, recipe.task.augment.rir)
        )
        return cls(parts, dev_sets, noise, rooms)

    def by_role(self) -> dict[str, Index]:
        """Those that have a bearing on the weights."""
        train = {f"--train {number}" if number > 1 else "--train": part for number, part in enumerate(self.train, 1)}
        others = {"--dev": next(iter(self.dev.values()), None), "noise": self.noise, "room responses": self.rooms}
        return train | {role: index for role, index in others.items() if index}

    def with_roles(self, replaced: Mapping[str, Index]) -> "GivenData":
        roles = self.by_role() | dict(replaced)
        train = [index for role, index in roles.items() if role.startswith("--train")]
        dev = {name: index if place else roles["--dev"] for place, (name, index) in enumerate(self.dev.items())}
        return replace(self, train=train, dev=dev, noise=roles.get("noise"), rooms=roles.get("room responses"))

    def with_raw_names(self) -> "GivenData":
        def reopen(index: Index) -> Index:
            return Index.open(index.path, raw_names=True) if index.has_audio else index

        dev = {name: reopen(index) for name, index in self.dev.items()}
        noise, rooms = (reopen(index) if index else None for index in (self.noise, self.rooms))
        return GivenData(list(map(reopen, self.train)), dev, noise, rooms, raw_names=True)


@dataclass(frozen=True)
class RunData:
    ROLES: ClassVar = ("--train", "--dev", "noise", "room responses")

    train: Index
    dev: Index | None
    noise: Index | None
    rooms: Index | None
    held_out: Index | None = None
    """What was taken out of the training manifests. If no dev manifest was given, this is `dev`."""
    notes: tuple[str, ...] = ()
    """For the user, on how the data was divided."""
    dev_sets: Mapping[str, Index] = field(default_factory=dict)
    """All that is validated on, by name, with `dev` first."""
    parts: Sequence[Index] = ()
    """Each --train, as it was read."""

    @classmethod
    def open(
        cls, recipe: Recipe, train: Path | Sequence[Path], dev: Path | None, weights: Sequence[float] = ()
    ) -> "RunData":
        return cls.of(recipe, GivenData.open(recipe, train, [dev] if dev else [], weights), weights)

    @classmethod
    def of(cls, recipe: Recipe, given: GivenData, weights: Sequence[float]) -> "RunData":
        parts, given_dev = given.train, next(iter(given.dev.values()), None)
        joined, share = Index.join(parts), recipe.trainer.train.hold_out
        # A recogniser holds out each chosen utterance with all its copies, so that fewer make up the share.
        copies_follow = recipe.text and not recipe.trainer.train.count_copies
        chosen_share = share * float(joined.originals().mean()) if copies_follow else share

        def hold_out(dev: Index | None) -> np.ndarray:
            # Not from the run's seed, so that runs on the same data are validated alike and can be compared.
            return recipe.task_type.hold_out(recipe.task, joined, dev, chosen_share, seeding.generator("hold-out"))

        rows = reduce(np.union1d, map(hold_out, given.dev.values())) if given.dev else hold_out(None)
        if len(rows) == len(joined):
            raise DescantError(
                f"All of {joined.path} is needed for validation, which leaves nothing to train on.",
                "Validate on speakers other than the training speakers.",
            )
        held_out = joined.subset(rows) if len(rows) else None
        kept, notes = weighted(parts, weights, without=rows)
        notes += _describe_hold_out(held_out, given_dev, share)
        if len(given.dev) > 1:
            notes.append(f"Each --dev is scored; {next(iter(given.dev))} decides which weights are the best.")
        dev_sets = given.dev or ({"held out": held_out} if held_out else {})
        return cls(kept, given_dev or held_out, given.noise, given.rooms, held_out, tuple(notes), dev_sets, parts)

    def fingerprints(self) -> dict[str, str]:
        return dict(zip(self.ROLES, map(self.describe, (self.train, self.dev, self.noise, self.rooms)), strict=True))

    @staticmethod
    def describe(index: Index | None) -> str:
        return f"{len(index):,} {index.rows_called} with fingerprint {index.fingerprint[:12]}" if index else "none"


def open_parts(train: Path | Sequence[Path], weights: Sequence[float], reads_audio: bool = True) -> list[Index]:
    paths = [train] if isinstance(train, Path) else train
    usable = all(0 < weight < math.inf and weight <= MAX_WEIGHT_RATIO * min(weights) for weight in weights)
    if weights and (len(weights) != len(paths) or not usable):
        raise DescantError(
            f"The weights {', '.join(f'{weight:g}' for weight in weights)} do not suit "
            f"{counted(len(paths), 'manifest')}.",
            f"Give one number above 0 for each --train, none over {MAX_WEIGHT_RATIO} times another.",
        )
    return [Index.open(path) if reads_audio else open_text(path) for path in paths]


def weighted(
    parts: Sequence[Index], weights: Sequence[float], without: Sequence[int] | np.ndarray = ()
) -> tuple[Index, list[str]]:
    """One epoch's utterances, and a note on each part's share. `without` counts rows through all the parts.

    The lightest part is passed through once, so that nothing is dropped, and the others more often in proportion.
    A fraction of a pass is the same, evenly spaced utterances in every epoch.
    """
    joined = Index.join(parts)
    passes = [weight / min(weights) for weight in weights] or [1.0] * len(parts)
    if sum(each * len(part) for each, part in zip(passes, parts, strict=True)) > MAX_WEIGHTED_ROWS:
        raise DescantError(
            f"An epoch would hold over {MAX_WEIGHTED_ROWS:,} {joined.rows_called}.",
            "Give less data, or more even --weights.",
        )
    counts = [np.diff((np.arange(len(part) + 1) * each).round()) for each, part in zip(passes, parts, strict=True)]
    repeats = np.concatenate(counts).astype(np.int32)
    repeats[np.asarray(without, int)] = 0
    index = joined if (repeats == 1).all() else joined.subset(np.arange(len(joined)).repeat(repeats))
    if len(parts) == 1:
        return index, []
    amounts, of_what = (joined.durations * repeats, "audio") if joined.has_audio else (repeats, "sentences")
    totals = np.add.reduceat(amounts, np.cumsum([0, *map(len, parts[:-1])]))
    return index, [
        f"{part.path}: {counted(each, 'time')} an epoch, {100 * own / max(totals.sum(), 1e-9):.0f}% of the {of_what}."
        for part, each, own in zip(parts, passes, totals, strict=True)
    ]


def _describe_hold_out(held_out: Index | None, dev: Index | None, share: float) -> list[str]:
    if held_out is None:
        why = "nothing can be held out of this data, so " if share else ""
        return [] if dev else [f"Without --dev, {why}nothing is validated."]
    size = counted(len(held_out), held_out.rows_called.removesuffix("s"))
    size += f" ({format_duration(held_out.durations.sum())})" if held_out.has_audio else ""
    size += " is" if len(held_out) == 1 else " are"
    if dev:
        return [f"{size} left out of training for overlapping the dev data; see held_out.jsonl."]
    return [f"Without --dev, {size} held out for validation (train.hold_out); see held_out.jsonl."]
