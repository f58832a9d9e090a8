"""The checkpoints of a run: each appears whole or not at all, and is checked before it is used."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import Field

from descant.errors import DescantError
from descant.files import atomic_folder, checksum, remove_folder
from descant.settings import Settings
from descant.storage.layout import CHECKSUMS_FILE, SETTINGS_FILE, STATE_FILE, RunFolder, read_json
from descant.storage.state import RunState

logger = logging.getLogger(__name__)


class CheckpointSettings(Settings):
    every_steps: int = Field(4000, ge=1)
    """Steps between checkpoints."""
    every_minutes: float = Field(30.0, gt=0)
    """Longest time between checkpoints."""
    keep: int = Field(3, ge=1)
    """How many of the latest checkpoints are kept. The best checkpoint is kept too."""


class Checkpoints:
    def __init__(self, run: RunFolder) -> None:
        self._folder = run.checkpoints

    def path(self, step: int) -> Path:
        return self._folder / f"step-{step:08d}"

    def steps(self) -> list[int]:
        """Newest first."""
        names = (re.fullmatch(r"step-(\d{8,})", path.name) for path in self._folder.glob("step-*"))
        return sorted((int(name[1]) for name in names if name), reverse=True)

    def newest_good(self, *, quietly: bool = False) -> int | None:
        """None if there are no checkpoints. If all are damaged that is an error, lest the run start again unnoticed."""
        steps = self.steps()
        for step in steps:
            if (damage := find_damage(self.path(step))) is None:
                return step
            if not quietly:
                logger.warning("The checkpoint %s is damaged: %s. Trying the one before.", self.path(step), damage)
        if steps:
            raise DescantError(
                f"Every checkpoint in {self._folder} is damaged.", "Restore one from a copy, or start with a new --out."
            )
        return None

    def newest_state(self) -> RunState | None:
        """Unchecked, and so only for telling where the run stands."""
        with suppress(DescantError, LookupError, TypeError):
            return RunState.read(self.path(self.steps()[0]))
        return None

    def delivered_step(self, state: RunState | None = None) -> int | None:
        """The checkpoint whose weights `model/` is to have, by this state or the newest. None if it is unfinished."""
        if not (state := state or self.newest_state()) or not state.finished:
            return None
        return state.best_step if state.stopped_early and state.best_step in self.steps() else state.step

    def set_aside_after(self, step: int) -> None:
        """Move the damaged checkpoints that follow `step` out of the way, without destroying them."""
        for later in self.steps():
            if later > step:
                aside = self.path(later).with_suffix(".damaged")
                remove_folder(aside)
                self.path(later).rename(aside)

    @contextmanager
    def writing(self, step: int) -> Iterator[Path]:
        with atomic_folder(self.path(step)) as folder:
            yield folder
            files = filter(Path.is_file, sorted(folder.rglob("*")))
            checksums = {file.relative_to(folder).as_posix(): checksum(file) for file in files}
            (folder / CHECKSUMS_FILE).write_text(json.dumps(checksums, indent=1))

    def prune(self, keep: int, best: int | None) -> None:
        for step in self.steps()[keep:]:
            if step != best:
                remove_folder(self.path(step))
        for left_by_a_kill in self._folder.glob(".step-*"):
            remove_folder(left_by_a_kill)


def find_damage(folder: Path) -> str | None:
    try:
        checksums = read_json(folder / CHECKSUMS_FILE)
    except DescantError:
        checksums = {}
    if STATE_FILE not in checksums:
        return f"{CHECKSUMS_FILE} is missing or unreadable"
    for name, expected in checksums.items():
        if not (folder / name).is_file():
            return f"{name} is missing"
        if checksum(folder / name) != expected:
            return f"{name} does not match its checksum"
    return None


def find_model(path: Path) -> Path:
    """The model folder that `path` is, or that the run at `path` has delivered, or else its newest checkpoint."""
    run = RunFolder(path)
    for folder in (path, run.model):
        if (folder / SETTINGS_FILE).is_file():
            warn_if_outdated(folder)
            return folder
    checkpoints = Checkpoints(run)
    if (step := checkpoints.newest_good()) is not None:
        logger.info("The run in %s is not finished; using its checkpoint of step %d.", path, step)
        return checkpoints.path(step)
    raise DescantError(
        f"{path} holds no model." if path.exists() else f"{path} does not exist.",
        f"Give a run that has a checkpoint, or a folder with {SETTINGS_FILE} and weights.",
    )


def warn_if_outdated(model: Path) -> None:
    """A run that is extended keeps its earlier model until it finishes again."""
    if not (run := RunFolder.of_model(model)):
        return
    checkpoints = Checkpoints(run)
    if (state := checkpoints.newest_state()) and not state.finished:
        logger.warning(
            "%s is from before the run was extended. The extended run has reached step %d of %d; %s has those weights.",
            model,
            state.step,
            state.total_steps,
            checkpoints.path(state.step),
        )
