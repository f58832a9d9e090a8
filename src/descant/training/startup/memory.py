"""Trying the largest shapes before training does, and finding a `batch.seconds` that fits."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from descant import pulse
from descant.data.batch import Batch
from descant.data.plan.shapes import Shape
from descant.device_errors import is_out_of_memory
from descant.errors import RunFailure
from descant.inference.prediction import release_memory
from descant.messages import counted
from descant.tasks.task import Progress
from descant.training.corpus import Corpus
from descant.training.recipe import Recipe
from descant.training.step.learner import Learner

# Where `auto` starts. On a CPU larger batches are no faster, and the system kills a process instead of refusing it.
AUTO_CEILING_SECONDS = {"cuda": 3000.0, "cpu": 60.0}
SHRINK = 0.8
# Room for what a trial does not show: fragmentation, validation, and gradient edits that seldom fire together.
MARGIN = 0.9
# Graphs of many shapes fragment their pool more than one shape does, and nothing else can borrow from it.
MARGIN_WITH_GRAPHS = 0.75


def largest_shapes(shapes: Sequence[Shape]) -> list[Shape]:
    """Those that cost the most in attention, in the transducer's lattice and in the decoder."""
    costs = (
        lambda shape: shape.rows * shape.samples**2,
        lambda shape: shape.rows * shape.samples,
        lambda shape: shape.rows * shape.samples * shape.tokens,
        lambda shape: shape.rows * shape.tokens,
    )
    return list(dict.fromkeys(max(shapes, key=cost) for cost in costs))


def largest_first(shapes: Sequence[Shape], widest_frames: Callable[[int], int]) -> list[Shape]:
    """An order in which each shape's tensors are likely to fit the blocks of memory that earlier ones have left.

    A tensor that is even slightly larger than all blocks needs a new one, so the first shape is chosen by its frames.
    The shape with the most samples is often another, with many short rows that each lose frames at their edges.
    """
    widest = max(shapes, key=lambda shape: shape.rows * widest_frames(shape.samples))
    return sorted(shapes, key=lambda shape: (shape != widest, -shape.rows * shape.samples**2))


def forget_peak_memory(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)


def memory_figures(device: torch.device) -> dict[str, float]:
    """The most that tensors have needed at once, and the most that torch has taken from the card for them."""
    if device.type != "cuda":
        return {}
    return {
        "peak_gib": torch.cuda.max_memory_allocated(device) / 2**30,
        "reserved_gib": torch.cuda.max_memory_reserved(device) / 2**30,
    }


class MemoryCheck:
    """Runs made-up audio through the model. That reads no recording and leaves the learner as it was."""

    def __init__(self, learner: Learner, recipe: Recipe, corpus: Corpus, next_step: int, place: str) -> None:
        self._learner, self._corpus, self._place = learner, corpus, place
        self._loader, self._sample_rate = corpus.loader(pin_memory=False), corpus.sample_rate
        has_graphs = recipe.trainer.train.graphs and learner.forward.device.type == "cuda"
        self._margin = MARGIN_WITH_GRAPHS if has_graphs else MARGIN
        self.progress = Progress(0, corpus.total_steps, 0.0)
        step_seconds = corpus.planner.seconds * corpus.planner.settings.per_step
        self.last_step = Progress(corpus.total_steps, corpus.total_steps, step_seconds)
        rows = np.concatenate([planned.utterances for planned in corpus.planner.step(next_step).micro_batches])
        # A step may hold nothing but noise.
        self._tokens = learner.forward.task.targets(corpus.index[int(rows[0]) if len(rows) else 0])

    def check(self) -> None:
        if shape := self._first_too_large(largest_shapes(self._corpus.planner.shapes)):
            raise self.explain(shape, "before the first step")

    def choose_seconds(self) -> float:
        planned = self._corpus.planner.seconds
        if (seconds := self._seconds_that_fit(planned)) is None:
            raise self._failure(replace(self._corpus.planner.shapes[0], rows=1), "before the first step", None)
        return seconds

    def explain(self, shape: Shape, when: str) -> RunFailure:
        return self._failure(shape, when, self._seconds_that_fit(self._corpus.planner.seconds * SHRINK))

    def _failure(self, shape: Shape, when: str, seconds: float | None) -> RunFailure:
        planner, setting = self._corpus.planner, self._corpus.size_setting
        remedy = "Not even the longest utterance fits alone: lower batch.max_duration, or choose a smaller model."
        length = f"{shape.samples / self._sample_rate:.1f} s and "
        if not self._corpus.index.has_audio:
            remedy, length = "Not even the longest sentence fits alone: choose a smaller model.", ""
        if seconds:
            per_step = math.ceil(planner.settings.per_step * planner.seconds / seconds)
            remedy = (
                f"{setting}={seconds:g} was tried and fits; batch.per_step={per_step} then keeps the size of a "
                "step. If the run has checkpoints, continue from them with --init and a new --out."
            )
        return RunFailure(
            f"{self._place} ran out of memory {when}, on {counted(shape.rows, 'row')} of "
            f"{length}{counted(shape.tokens, 'token')} ({setting}={planner.seconds:g}).",
            remedy,
        )

    def _seconds_that_fit(self, seconds: float) -> float | None:
        planner = self._corpus.planner
        least = math.ceil(max(shape.samples for shape in planner.shapes) / self._sample_rate)
        while True:
            seconds = max(seconds, least)
            shapes = [
                replace(shape, rows=int(seconds * self._sample_rate) // shape.samples) for shape in planner.shapes
            ]
            if not self._first_too_large(largest_shapes(shapes)):
                return float(max(least, math.floor(seconds * self._margin)))
            if seconds == least:
                return None
            seconds *= SHRINK

    def _first_too_large(self, shapes: Sequence[Shape]) -> Shape | None:
        learner = self._learner
        for shape in shapes:
            pulse.beat("trying the largest shapes")
            if learner.forward.device.type == "cuda":
                release_memory(learner.forward.device)  # A failed attempt's traceback keeps its activations alive.
            try:
                learner.add_micro_batch(self.dummy_batch(shape), self.progress, 0)
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
                learner.abandon_micro_batch()
                return shape
        return None

    def dummy_batch(self, shape: Shape) -> Batch:
        return self._loader.dummy_batch(shape, self._tokens)
