"""The training data of a task that reads no audio."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np

from descant.data.plan.text import TextPlanner
from descant.data.text_loader import TextLoader
from descant.messages import counted
from descant.repeats import listed
from descant.tasks.task import Task
from descant.training.corpus import Corpus
from descant.training.manifests import RunData
from descant.training.recipe import Recipe

logger = logging.getLogger(__name__)

EXCERPT_CHARACTERS = 60


def corpus_of(recipe: Recipe, task: Task, manifests: RunData, sizes: np.ndarray) -> Corpus:
    return (Corpus if task.reads_audio else TextCorpus)(recipe, task, manifests, sizes)


class TextCorpus(Corpus):
    """Lengths and the size of a micro-batch count tokens, where those of audio count seconds."""

    size_setting, loader_type = "batch.tokens", TextLoader
    throughput_key, throughput_unit = "tokens_per_second", "tokens/s"

    def _plan(self) -> None:
        self.planner = planner = TextPlanner(self._sizes, self._recipe.trainer.batch, seed=self._recipe.trainer.seed)
        self.lengths, self.sample_rate, self.epoch_steps = planner.lengths, planner.sample_rate, planner.steps_per_epoch

    def summary(self) -> dict[str, Any]:
        names = {"utterances": "sentences", "batch_seconds": "batch_tokens"}
        figures = {names.get(name, name): value for name, value in super().summary().items()}
        figures = {name: value for name, value in figures.items() if name not in ("silence_percent", "empty_hours")}
        return figures | {"batch_tokens": int(self.planner.seconds), "tokens": self._tokens()}

    def exclusions(self) -> Iterator[dict[str, Any]]:
        for row, reason in self.planner.excluded:
            sentence = self.index[row]
            yield {"id": sentence.id, "text": sentence.text[:EXCERPT_CHARACTERS], "reason": reason}

    def announce(self, *, resuming: bool = False) -> None:
        planner, asked = self.planner, self._recipe.trainer.batch.tokens
        for note in self._manifests.notes:
            logger.info("%s", note)
        if planner.seconds != asked:
            logger.info("batch.tokens is lowered from %d to %d: the text is short.", asked, planner.seconds)
        if planner.excluded:
            logger.warning(
                "%s excluded. A run lists every exclusion in excluded.jsonl:%s",
                counted(len(planner.excluded), "sentence is", "sentences are"),
                listed((left["text"], left["reason"]) for left in self.exclusions()),
            )
        if not resuming and self.total_steps < self.epoch_steps:
            logger.warning(
                "train.max_steps covers only %.2g of one epoch (%s steps), so the rest of the text is never seen. "
                "Set train.epochs to train on all of it.",
                min(self.total_steps / self.epoch_steps, 0.99),
                f"{self.epoch_steps:,}",
            )
        logger.info(
            "Plan: %s, %s; %s in all, %s an epoch; %s of %d tokens a step; %s, %.1f%% padding.",
            counted(planner.utterances, "sentence"),
            counted(self._tokens(), "token"),
            counted(self.total_steps, "step"),
            f"{self.epoch_steps:,}",
            counted(planner.settings.per_step, "micro-batch", "micro-batches"),
            planner.seconds,
            counted(len(planner.shapes), "shape"),
            planner.padding_percent,
        )

    def _tokens(self) -> int:
        return int(self.lengths.sum(dtype=np.int64) - self.lengths[self.planner.excluded.rows].sum(dtype=np.int64))
