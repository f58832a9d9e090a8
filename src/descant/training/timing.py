"""Timing training steps, from the waveform to the optimiser's end, on batches that are given and not read."""

import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.autograd import DeviceType
from torch.profiler import profile

from descant import pulse
from descant.cluster.group import Group
from descant.data.batch import Batch
from descant.data.plan import MicroBatch, Shape, Step
from descant.errors import RunFailure
from descant.messages import counted
from descant.tasks.task import Progress
from descant.text.tokenizer import TextSettings, build_tokenizer
from descant.training.recipe import Recipe
from descant.training.startup.capture import capture_graphs
from descant.training.startup.kernel_choice import choose_kernels
from descant.training.startup.memory import forget_peak_memory, memory_figures
from descant.training.startup.numerics import configure_numerics
from descant.training.step.learner import Learner, Votes
from descant.training.step.micro_batch import ForwardPass

# Later steps have other draws, and so may have a larger gradient than the one that the loss scale was found on.
WARM_UP_ATTEMPTS, LOSS_SCALE_MARGIN = 16, 4
SPECIAL_TOKENS, LETTERS = 4, 26
# All regularisers at their late rates, where a run spends most of its time.
LATE_IN_A_RUN = ["clock.start=50000", "clock.rate=0", "augment.masks_after=0"]


class Workload:
    """The timed batches, which are also those that the graphs are checked on."""

    progress, last_step = Progress(0, 10**6, 0.0), Progress(10**6, 10**6, 0.0)

    def __init__(self, batches: Sequence[Batch], device: torch.device) -> None:
        self.batches = {
            Shape(len(batch.audio), batch.audio.shape[1], batch.tokens.shape[1]): (
                batch.pin_memory() if device.type == "cuda" else batch
            )
            for batch in batches
        }

    def dummy_batch(self, shape: Shape) -> Batch:
        return self.batches[shape]

    def run(self, learner: Learner, number: int) -> float:
        """One step on each batch. Returns the mean seconds of a step."""
        began, batches = time.perf_counter(), list(self.batches.values())
        for position, (shape, batch) in enumerate(self.batches.items()):
            planned = Step(0, shape, (MicroBatch(np.arange(shape.rows), np.ones(shape.rows)),) * learner.per_step)
            progress = Progress(10_000 + number * len(batches) + position, self.last_step.total_steps, 0.0)
            own, upcoming = [batch] * len(learner.own_micro_batches), batches[(position + 1) % len(batches)]
            # In fp16 a rejected step halves the loss scale, which the first pass lets find its level.
            attempts = WARM_UP_ATTEMPTS if number == 0 else 1
            if not any(learner.step(planned, own, progress, 0.001, Votes(), upcoming).finite for _ in range(attempts)):
                raise RunFailure(
                    "A timed step was rejected for non-finite values, so its time would mislead.",
                    "The timed batch is only noise, which should not fail. In fp16, use a smaller batch; otherwise "
                    "suspect the device, whose "
                    "memory errors `nvidia-smi -q` shows.",
                )
        return (time.perf_counter() - began) / len(batches)


def alphabet(text: TextSettings) -> str:
    """Characters that, as tokens, make a vocabulary of the recipe's size."""
    count = text.vocab_size - SPECIAL_TOKENS if text.units == "subword" else LETTERS
    return "".join(chr(0x4E00 + number) for number in range(count))


def write_alphabet(text: TextSettings, folder: Path) -> None:
    build_tokenizer(TextSettings(units="char"), lambda: [[alphabet(text)]]).save(folder)


def build_learner(recipe: Recipe, prepare: Callable[[Path], None], group: Group) -> Learner:
    """`prepare` writes the task's files into a folder."""
    pulse.beat("building the model")
    precision = configure_numerics(recipe.trainer.train, group)
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder))
        torch.manual_seed(0)
        task = recipe.task_type(recipe.task, Path(folder))
    task.move_to(group.device)
    return Learner(ForwardPass(task, recipe.task.augment, 0, group.device, precision), recipe.trainer, group)


def measure(
    recipe: Recipe, prepare: Callable[[Path], None], workload: Workload, group: Group, passes: int, top: int
) -> dict[str, Any]:
    """The median of several passes over the workload, and the `top` lines of the profile of one more."""
    began, device, settings = time.perf_counter(), group.device, recipe.trainer.train
    on_gpu = device.type == "cuda"
    forget_peak_memory(device)
    learner = build_learner(recipe, prepare, group)
    with choose_kernels(learner.kernel_checks(), group, settings.plain_kernels) as kernels, pulse.on_device(on_gpu):
        capture_graphs(learner, workload, list(workload.batches), settings, group)
        workload.run(learner, 0)
        if learner.forward.precision == "fp16":
            learner.loss_scale.value.div_(LOSS_SCALE_MARGIN)
        start_up_seconds = time.perf_counter() - began
        seconds = statistics.median(workload.run(learner, number + 1) for number in range(passes))
        figures = {
            "device": torch.cuda.get_device_name(device)
            if on_gpu
            else f"CPU, {counted(torch.get_num_threads(), 'thread')}",
            "precision": learner.forward.precision,
            "backends": kernels,
            **learner.graph_counts(),
            "start_up_seconds": start_up_seconds,
            "step_ms": 1000 * seconds,
            "audio_seconds_per_second": (
                learner.per_step * statistics.mean(batch.seconds for batch in workload.batches.values()) / seconds
            ),
            # A replay allocates nothing, so the peak is that of start-up, where the graphs were recorded.
            **memory_figures(device),
        }
        return figures | _profile(workload, learner, on_gpu, top) if top else figures


def _profile(workload: Workload, learner: Learner, on_gpu: bool, top: int) -> dict[str, Any]:
    """For a mean step: the number of kernels (on a CPU, of operations), and the milliseconds of each kind."""
    try:
        with profile() as profiler:
            workload.run(learner, 0)
    except RuntimeError as error:  # Some containers forbid profiling, and the time is known by now.
        return {"profile_error": str(error), "profile_ms": {}}
    steps, microseconds = len(workload.batches), Counter[str]()
    events = [event for event in profiler.events() or () if (event.device_type == DeviceType.CUDA) == on_gpu]
    for event in events:
        microseconds[event.name] += event.device_time_total if on_gpu else event.self_cpu_time_total
    return {
        "kernels" if on_gpu else "operations": len(events) / steps,
        "busy_ms": microseconds.total() / 1000 / steps,
        "profile_ms": {name: total / 1000 / steps for name, total in microseconds.most_common(top)},
    }
