"""A run that is under way on this rank, and how it is saved and delivered."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from descant import pulse
from descant.cluster.group import Group
from descant.data.index import Index, Utterance
from descant.data.loader import Loader
from descant.files import checksum, updating_folder
from descant.kernels.agreement import Choice
from descant.storage import card
from descant.storage.checkpoints import Checkpoints
from descant.storage.layout import CARD_FILE, FACTS_FILE, SETTINGS_FILE, WEIGHTS_FILE, RunFolder, is_model
from descant.storage.model_folder import StoredModel
from descant.storage.state import RunState
from descant.storage.summary import training_until
from descant.tasks.abilities import Calibrates, PreparesValidation
from descant.tasks.task_files import write_task_files
from descant.training.corpus import Corpus
from descant.training.recipe import Recipe
from descant.training.step.learner import Learner
from descant.training.step.stored_learner import save_learner


@dataclass(frozen=True)
class Run:
    recipe: Recipe
    group: Group
    folder: RunFolder
    model: StoredModel
    learner: Learner
    corpus: Corpus
    loader: Loader
    dev: Mapping[str, Index]
    """By name. The first decides which weights are the best."""
    state: RunState
    kernels: Choice

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.folder)

    @cached_property
    def dev_utterances(self) -> Mapping[str, Index | Sequence[Utterance]]:
        """What is read to validate on each of `dev`."""
        if not isinstance(task := self.model.task, PreparesValidation):
            return self.dev
        held_out = self.corpus.held_out()
        return {name: task.validation_utterances(list(index), index is held_out) for name, index in self.dev.items()}

    @cached_property
    def calibration_utterances(self) -> Sequence[Utterance]:
        if not isinstance(task := self.model.task, Calibrates):
            return ()
        is_usable = np.array(self.corpus.index.originals())
        is_usable[self.corpus.planner.excluded.rows] = False
        return task.calibration_utterances(self.corpus.index, np.flatnonzero(is_usable))

    @property
    def unreadable_allowance(self) -> int:
        return min(self.recipe.trainer.train.max_unreadable, self.corpus.planner.utterances // 2)

    def save(self) -> None:
        self.learner.check_ranks_agree(self.state.step)
        self.group.from_leader(self._write_checkpoint)

    def deliver(self) -> None:
        self.group.from_leader(self._write_model)

    def _write_checkpoint(self) -> None:
        pulse.beat("saving a checkpoint")
        with self.checkpoints.writing(self.state.step) as folder:
            with self.learner.delivered_weights():
                replace(self.model, facts=self.state.facts).save(folder)
            save_learner(self.learner, folder)
            self.state.write(folder)
        self.checkpoints.prune(self.recipe.trainer.checkpoint.keep, self.state.best_step)

    def _write_model(self) -> None:
        pulse.beat("saving the model")
        source = self.checkpoints.path(step := self.checkpoints.delivered_step(self.state) or self.state.step)
        delivered = self.folder.model / WEIGHTS_FILE
        if delivered.is_file() and checksum(delivered) == checksum(source / WEIGHTS_FILE):
            return  # Repeating a finished command leaves whatever the user has since changed in the folder.
        model = self.folder.model
        with updating_folder(model, outdated=[FACTS_FILE], last=WEIGHTS_FILE) as folder:
            # These never change in a run, so one that differs was edited, such as a README that came with --init.
            files = self.model.files
            write_task_files(folder, {name: files[name] for name in files if not (model / name).exists()})
            if CARD_FILE not in files and card.is_replaceable(model):
                (folder / CARD_FILE).write_bytes(card.make_card(source, training_until(self.folder, step)).encode())
            for name in (WEIGHTS_FILE, SETTINGS_FILE, FACTS_FILE):
                if (source / name).is_file():
                    shutil.copyfile(source / name, folder / name)
                if (model / name).is_symlink() and is_model((model / name).resolve().parent):
                    (model / name).unlink()  # Writing through it would destroy a checkpoint or another model.
        card.warn_if_outdated(model)
