"""The stages that plan the batches, and hold the plan against that of the run that is resumed."""

import logging
from dataclasses import replace
from typing import cast

from descant import pulse
from descant.cluster.group import Group
from descant.messages import counted
from descant.storage.layout import RunFolder
from descant.storage.state import RunState, cannot_resume
from descant.training.corpus import Corpus
from descant.training.manifests import RunData
from descant.training.optim.averaging import WeightAverage
from descant.training.recipe import Recipe
from descant.training.startup.memory import AUTO_CEILING_SECONDS, MemoryCheck
from descant.training.step.learner import Learner
from descant.training.text_corpus import corpus_of

logger = logging.getLogger(__name__)


def plan_corpus(
    recipe: Recipe, learner: Learner, data: RunData, earlier_seconds: float, group: Group, place: str
) -> Corpus:
    """`earlier_seconds` is the `batch.seconds` that a resumed run was planned with, and 0 for a new one."""
    task = learner.forward.task
    sizes = group.one_per_machine_first(lambda: task.sizes(data.train))

    def plan(seconds: float) -> Corpus:
        pulse.beat("planning")
        return corpus_of(recipe.with_batch_seconds(seconds), task, data, sizes)

    if not task.reads_audio:
        return plan(recipe.trainer.batch.tokens)
    seconds = earlier_seconds or recipe.trainer.batch.seconds
    if seconds == "auto":
        memory = MemoryCheck(learner, recipe, plan(AUTO_CEILING_SECONDS[group.device.type]), 0, place)
        with pulse.on_device(group.card is not None):
            seconds = min(group.gather(memory.choose_seconds()))
        logger.info("batch.seconds=auto chose %g, which the run keeps on any device.", seconds)
    return plan(seconds)


def follow_plan(
    state: RunState, corpus: Corpus, average: WeightAverage, folder: RunFolder, corrected: bool
) -> RunState:
    """The state with the plan's figures. A longer plan extends the run, which may start its average again.

    Data that was `corrected` may make an epoch a little shorter.
    """
    steps = corpus.total_steps
    if steps < (state.step if corrected else state.total_steps):
        change = f"{counted(state.total_steps, 'step')}, now {steps} (train.stop_at pauses a run sooner)"
        raise cannot_resume(folder.path, [f"  train.max_steps, train.epochs: {change}"])
    if state.step and steps > state.total_steps:
        state = replace(state, stopped_early=False, validations_since_best=0)
        logger.info(
            "Extending the run from %d to %d steps. Schedules follow the new length; averaging starts at step %d.",
            state.total_steps,
            steps,
            average.first_step(steps),
        )
    average.resume_after(state.step, steps)
    return replace(
        state,
        asked_seconds=cast(float, corpus.planner.settings.seconds),
        batch_seconds=corpus.planner.seconds,
        total_steps=steps,
        facts={"longest_seconds": corpus.longest_seconds()} | state.facts,
    )
