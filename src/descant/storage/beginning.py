"""What a run began with, which it keeps when a later release has other presets or defaults."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from descant.errors import DescantError
from descant.files import read_yaml
from descant.settings import flatten, selected
from descant.storage.checkpoints import Checkpoints
from descant.storage.layout import RunFolder
from descant.user_code import names_a_class

RECORD_KEY = "began_with"
LENGTH_SETTINGS = ("epochs", "max_steps")
"""Of the section `train`. Either states the length of a run."""
BEFORE_THEY_EXISTED = {
    "train": {"hold_out": 0, "count_copies": True},
    "loss": {"consistency_warmup": False},
    "scoring": {"harder_trials": "never"},
}
"""How runs acted that are older than a setting, where its default does not act so."""
_ONLY_BESIDE = {"loss.consistency_warmup": "loss.consistency_masking", "scoring.harder_trials": "scoring.target_prior"}
"""Those of them that not every task has, each with an older setting that the same tasks have."""


@dataclass(frozen=True)
class Command:
    """What a `train` command chose, as opposed to what came with it."""

    preset: str | None
    task: str | None
    fine_tunes: bool
    given: Sequence[str]
    """The dotted names of the user's own settings."""

    def has_the_basis_of(self, other: "Command") -> bool:
        return (self.preset, self.task, self.fine_tunes) == (other.preset, other.task, other.fine_tunes)


@dataclass(frozen=True)
class Beginning:
    settings: Mapping[str, Any]
    """All that there were at the time."""
    command: Command | None
    """None for a run that is older than this record."""

    @classmethod
    def of(cls, run: RunFolder) -> Self | None:
        """None if there is nothing to resume."""
        if not Checkpoints(run).steps():
            return None
        if run.record.is_file() and (recorded := run.read_record().get(RECORD_KEY)):
            try:
                return cls(dict(recorded["settings"]), Command(**recorded["command"]))
            except (KeyError, TypeError, ValueError):
                raise DescantError(f"{run.record} is damaged at `{RECORD_KEY}`.", "Restore it from a copy.") from None
        return cls(read_yaml(run.config), None) if run.config.is_file() else None

    @property
    def is_of_the_first_release(self) -> bool:
        """A later run may have lost its `run.json`, but it has a setting that came together with the record."""
        return self.command is None and "augment.noise_rows" not in flatten(self.settings)

    def in_place_of(self, presets: Mapping[str, Any], command: Command) -> list[dict[str, Any]]:
        """The layers that go under the user's settings, from the bottom up.

        The presets still show through where the user has withdrawn a setting, and everywhere if the command names
        another preset. Either is a change, which is then refused by field.
        """
        existed = flatten(self.settings)
        foreign = {name for name, older in _ONLY_BESIDE.items() if older not in existed}
        as_before = selected(BEFORE_THEY_EXISTED, lambda name: name not in existed and name not in foreign)
        layers = [as_before, selected(presets, existed.__contains__)]
        if self.command is None or not self.command.has_the_basis_of(command):
            return layers
        given, lengths = set(self.command.given), {f"train.{name}" for name in LENGTH_SETTINGS}
        if given & lengths:
            given |= lengths
        # Only the user may name code to run, and never a file in the run's folder.
        kept = {name for name, value in existed.items() if name not in given and not names_a_class(str(value))}
        return [*layers, selected(self.settings, kept.__contains__)]


def record_beginning(values: Mapping[str, Any], command: Command, earlier: Beginning | None) -> dict[str, Any]:
    """The entry of `run.json`. A run that is older than such entries gets one when it is first resumed."""
    if earlier and earlier.command:
        return {RECORD_KEY: asdict(earlier)}
    settings = selected(values, flatten(earlier.settings).__contains__) if earlier else values
    return {RECORD_KEY: asdict(Beginning(settings, command))}
