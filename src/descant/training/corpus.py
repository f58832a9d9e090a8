"""A recipe's training data: indexed, measured by the task, planned and loaded."""

import logging
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from descant.data.loader import AugmentSource, Loader
from descant.data.plan import Planner, Surroundings
from descant.data.plan.crops import CropPlanner
from descant.data.utterance import Utterance
from descant.errors import DescantError
from descant.messages import counted, format_duration
from descant.repeats import listed
from descant.tasks.abilities import LearnsFromSurroundings, window_seconds
from descant.tasks.task import Task
from descant.training.manifests import RunData
from descant.training.recipe import Recipe

logger = logging.getLogger(__name__)


class Corpus:
    size_setting = "batch.seconds"
    loader_type: type[Loader] = Loader
    throughput_key, throughput_unit = "audio_seconds_per_second", "audio s/s"

    def __init__(self, recipe: Recipe, task: Task, manifests: RunData, sizes: np.ndarray) -> None:
        self._recipe, self._task, self._manifests, self._sizes = recipe, task, manifests, sizes
        self.index = manifests.train
        self._plan()
        self.total_steps = recipe.trainer.train.total_steps(self.epoch_steps)

    def _plan(self) -> None:
        recipe, task, sizes = self._recipe, self._task, self._sizes
        self.lengths, self.sample_rate = self.index.durations, recipe.task.features.sample_rate
        crops = recipe.trainer.batch.crop_seconds is not None
        if crops and sizes[:, 0].max() > 1:
            raise DescantError("Crops would cut the audio away from its transcript.", "Set batch.crop_seconds=null.")
        around = recipe.surroundings() or Surroundings()
        plan = partial(
            CropPlanner if crops else partial(Planner, around=around, window_seconds=window_seconds(task)),
            settings=recipe.trainer.batch,
            sample_rate=recipe.task.features.sample_rate,
            seed=recipe.trainer.seed,
            fits=task.fits,
        )
        durations, speeds = self.index.durations, recipe.task.augment.speeds
        counted = np.ones(len(durations), bool) if recipe.trainer.train.count_copies else self.index.originals()
        self.planner: Planner | CropPlanner = plan(
            durations, sizes, speeds=(1.0,) if self.index.already_perturbed else speeds, repeats=1 / counted.mean()
        )
        of_an_epoch = self.planner if counted.all() else plan(durations[counted], sizes[counted], speeds=speeds)
        self.epoch_steps = of_an_epoch.steps_per_epoch
        """What lengths and schedules count in. It is less than the planner's pass if that holds copies."""

    def epochs_before(self, step: int) -> int:
        """Those that are finished when this step, counted from 1, begins."""
        return (step - 1) // self.epoch_steps

    def loader(self, pin_memory: bool, cores: int = 1) -> Loader:
        augment, noise, rooms = self._recipe.task.augment, self._manifests.noise, self._manifests.rooms
        return self.loader_type(
            self.index,
            self.planner,
            self._recipe.trainer.loader,
            sample_rate=self._recipe.task.features.sample_rate,
            seed=self._recipe.trainer.seed,
            targets=self._task.targets,
            joined_targets=self._task.joined_targets if isinstance(self._task, LearnsFromSurroundings) else None,
            fits=self._task.fits,
            sizes=self._sizes,
            noise=AugmentSource(noise, augment.noise_probability) if noise else None,
            impulse=AugmentSource(rooms, augment.rir_probability) if rooms else None,
            pin_memory=pin_memory,
            cores=cores,
        )

    def summary(self) -> dict[str, Any]:
        planner = self.planner
        return {
            "steps": self.epoch_steps,
            "total_steps": self.total_steps,
            "shapes": len(planner.shapes),
            "utterances": planner.utterances,
            "excluded": len(planner.excluded),
            "padding_percent": round(planner.padding_percent, 3),
            "silence_percent": round(planner.silence_percent, 3),
            "batch_seconds": planner.seconds,
            "per_step": planner.settings.per_step,
            "epochs": round(self.total_steps / self.epoch_steps, 4),
        } | ({"empty_hours": float(self._empty_seconds().sum() / 3600)} if self._recipe.text else {})

    def longest_seconds(self) -> float:
        """Of the utterances that are trained on."""
        return float(np.delete(self.index.durations, self.planner.excluded.rows).max())

    def held_out(self) -> Iterable[Utterance]:
        return self._manifests.held_out or ()

    def exclusions(self) -> Iterator[dict[str, Any]]:
        excluded = self.planner.excluded
        for (row, reason), name in zip(excluded, self.index.ids(excluded.rows), strict=True):
            yield {"id": name, "duration": float(self.index.durations[row]), "reason": reason}

    def _empty_seconds(self) -> np.ndarray:
        """Of each utterance that is trained on and has no tokens."""
        empty = self._sizes[:, 0] == 0
        empty[self.planner.excluded.rows] = False
        return self.index.durations[empty]

    def _length(self) -> str:
        durations = self.index.durations
        return format_duration(durations.sum() - durations[self.planner.excluded.rows].sum())

    def _warn_of_empty_transcripts(self) -> None:
        if self._recipe.text and len(empty := self._empty_seconds()):
            logger.warning(
                "%s an empty transcript (%s of an epoch's %s). The model learns such audio as silence. "
                "If the audio holds speech, transcribe or remove it; `descant data check --json` names each utterance.",
                counted(len(empty), "utterance has", "utterances have"),
                format_duration(empty.sum()),
                self._length(),
            )

    def _warn_of_unseen_data(self) -> None:
        if self.total_steps < (steps := self.epoch_steps):
            logger.warning(
                "train.max_steps=%d covers only %.2g of one epoch (%s, %s), so the rest of the data is never seen. "
                "Set train.epochs, or choose a preset for this much data.",
                self.total_steps,
                min(self.total_steps / steps, 0.99),
                counted(steps, "step"),
                self._length(),
            )

    def warn_of_stated_epochs(self, given: Collection[str]) -> None:
        """The user's own numbers may be meant as icefall's epochs, which are whole passes."""
        stated = [name for name in ("train.epochs", "schedule.decay_epochs") if name in given]
        if stated and "train.count_copies" not in given and self.epoch_steps != self.planner.steps_per_epoch:
            logger.warning(
                "The manifest holds speed-perturbed copies, so one pass through it counts as %s in %s. "
                "If you mean whole passes, set train.count_copies=true. To silence this warning, set it to false.",
                counted(round(self.planner.steps_per_epoch / self.epoch_steps, 1), "epoch"),
                " and ".join(stated),
            )

    def announce(self, *, resuming: bool = False) -> None:
        planner, asked = self.planner, self.planner.settings.seconds
        for note in self._manifests.notes:
            logger.info("%s", note)
        if self.index.already_perturbed:
            logger.info("The manifest already holds speed-perturbed copies, so augment.speeds is not applied.")
        if self.epoch_steps != planner.steps_per_epoch:
            logger.info(
                "The copies do not lengthen an epoch, so the run passes %s through the manifest.",
                counted(self.total_steps / planner.steps_per_epoch, "time"),
            )
        if planner.seconds != asked:
            logger.info("batch.seconds is lowered from %g to %g: the corpus is too small.", asked, planner.seconds)
        if planner.excluded:
            excluded = len(planner.excluded)
            logger.warning(
                "%s (%s) %s excluded. A run lists every exclusion in excluded.jsonl:%s",
                counted(excluded, "utterance"),
                format_duration(self.index.durations[planner.excluded.rows].sum()),
                "is" if excluded == 1 else "are",
                listed((left["id"], left["reason"]) for left in self.exclusions()),
            )
        self._warn_of_empty_transcripts()
        if not resuming:
            self._warn_of_unseen_data()
        logger.info(
            "Plan: %s; %s in all, %s an epoch; %s of %g s a step; %s, %.1f%% padding.",
            counted(planner.utterances, "utterance"),
            counted(self.total_steps, "step"),
            f"{self.epoch_steps:,}",
            counted(planner.settings.per_step, "micro-batch", "micro-batches"),
            planner.seconds,
            counted(len(planner.shapes), "shape"),
            planner.padding_percent,
        )
        if isinstance(planner, Planner) and (planner.silence_percent or planner.rows.joined):
            logger.info(
                "An epoch has %s and %s. Noise-only examples and margins are %.0f%% of its audio.",
                counted(planner.rows.joined, "joined pair"),
                counted(planner.rows.noise_rows, "noise-only example"),
                planner.silence_percent,
            )
