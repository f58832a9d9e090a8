"""Capturing CUDA graphs at start-up: each is checked against the eager step, and all ranks decide alike."""

import logging
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor

from descant import controls, pulse, training
from descant.cluster.group import Group
from descant.controls import HostBranchError
from descant.data.batch import Batch
from descant.data.plan.shapes import Shape
from descant.device_errors import is_out_of_memory
from descant.errors import RunFailure
from descant.messages import counted
from descant.tasks.task import Progress
from descant.training.graphs.recorder import Recorder, recorder_for
from descant.training.graphs.replaying import CannotReplay, layout_of
from descant.training.recipe import TrainSettings
from descant.training.startup.memory import forget_peak_memory, largest_first, memory_figures
from descant.training.step.learner import Learner

logger = logging.getLogger(__name__)

# A replay runs the same kernels as the eager step. Outside exact mode some of those add in any order, mostly in the
# backward pass, and half precision magnifies that.
TOLERANCE = 1e-3
HALF_GRADIENT_TOLERANCE = 3e-2

Digest = dict[str, Tensor]


class Examples(Protocol):
    """What the graphs are recorded and checked on."""

    progress: Progress
    last_step: Progress

    def dummy_batch(self, shape: Shape) -> Batch: ...


def capture_graphs(
    learner: Learner, examples: Examples, shapes: Sequence[Shape], settings: TrainSettings, group: Group
) -> None:
    """All ranks call this before the first step. It leaves the weights and all other state as they were."""
    # Two recorders, so that either kind of graph can be dropped without the other.
    for_update, for_shapes = (recorder_for(group.device) if settings.graphs else None for _ in range(2))
    if for_update is None or for_shapes is None:
        return
    began = time.perf_counter()
    if problem := _first_problem(lambda: _record_update(learner, for_update), group):
        learner.run_update = learner.update
        for_update.release()  # This also raises a fault that has left the device unusable, ahead of a false promise.
        logger.warning("The optimiser runs eagerly, without a CUDA graph: %s.", problem)
    if problem := _first_problem(lambda: _record_shapes(learner, examples, shapes, settings.exact, for_shapes), group):
        learner.abandon_micro_batch()
        for_shapes.release()
        logger.warning(
            "The task runs eagerly, which is slower than CUDA graphs: %s. docs/speed.md says what a graph can hold, "
            "and train.graphs=false skips the attempt.",
            problem,
        )
    else:
        logger.info(
            "Captured and checked %s in %.0f s.",
            counted(len(learner.graphs), "CUDA graph"),
            time.perf_counter() - began,
        )
    if figures := memory_figures(group.device):
        logger.info(
            "Memory: {reserved_gib:.1f} GiB reserved, of which tensors use up to {peak_gib:.1f} GiB.".format(**figures)
        )


def _first_problem(attempt: Callable[[], None], group: Group) -> str | None:
    """Why the attempt failed, if it did on any rank. A fault that has nothing to do with graphs recurs in step 1."""
    problem = None
    try:
        attempt()
    except RunFailure:
        raise
    except Exception as error:
        problem = _explain(error)
    problems = group.gather(problem)
    return next((f"on rank {rank}, {found}" for rank, found in enumerate(problems) if found), None)


def _explain(error: BaseException) -> str:
    error = error.__context__ if "previous error during capture" in str(error) and error.__context__ else error
    if is_out_of_memory(error):
        return "the graphs do not fit the device's memory; a lower batch.seconds may help"
    if isinstance(error, CannotReplay | HostBranchError):
        cause = str(error)
    elif "synchronizing CUDA operation" in str(error):
        cause = "it makes the host wait for the device, as `.item()` does"
    else:
        cause = f"{type(error).__name__}: {next(iter(str(error).splitlines()), '')}"
    machinery = Path(torch.__file__).parent, Path(training.__file__).parent, Path(controls.__file__)
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not any(Path(frame.filename).is_relative_to(path) for path in machinery)]
    return f"{cause} ({own[-1].filename}, line {own[-1].lineno})" if own else cause


def _record_shapes(
    learner: Learner, examples: Examples, shapes: Sequence[Shape], exact: bool, recorder: Recorder
) -> None:
    """Every eager run comes before the first recording, so that the two never need memory at the same time."""
    graphs, forward = learner.graphs, learner.forward
    shapes = largest_first(shapes, forward.task.widest_frames)

    def run(number: int, progress: Progress) -> Digest:
        pulse.beat("checking the CUDA graphs")
        for tensor in learner.sums.values():
            tensor.zero_()
        parts = learner.add_micro_batch(examples.dummy_batch(shapes[number]), progress, number)
        return _digest(learner.sums | {f"{name} part of the loss": part for name, part in parts.items()})

    recorder.release()
    with recorder.warming_up():
        run(0, examples.progress)
        graphs.rehearse(examples.dummy_batch(shapes[0]), forward.draw(examples.progress, 0), recorder)
        # Checked at another step than they are recorded at, which shows a schedule that bypasses the controls.
        expected = [run(number, examples.last_step) for number in range(len(shapes))]
    layouts = [
        layout_of(examples.dummy_batch(shape), forward.draw(examples.progress, n)) for n, shape in enumerate(shapes)
    ]
    recorder.release()
    # What is reported is then the graphs' need, without the workspaces that cuDNN took while it timed its algorithms.
    forget_peak_memory(forward.device)
    graphs.record(layouts, recorder)
    tolerance = 0 if exact else TOLERANCE
    gradient_tolerance = tolerance if exact or forward.precision == "fp32" else HALF_GRADIENT_TOLERANCE
    for number, eager in enumerate(expected):
        _compare(run(number, examples.last_step), eager, tolerance, gradient_tolerance)


@torch.no_grad()
def _record_update(learner: Learner, recorder: Recorder) -> None:
    pulse.beat("capturing the optimiser")
    state = {name: tensor for name, tensor in learner.state().items() if not name.startswith("average.")}
    saved = {name: tensor.clone() for name, tensor in state.items()}

    def restore() -> None:
        for name, tensor in state.items():
            tensor.copy_(saved[name])

    def run(update: Callable[[], Tensor]) -> Digest:
        restore()
        learner.lr.fill_(0.01)
        for tensor in learner.sums.values():
            tensor.fill_(2)
        learner.sums["gradient"].copy_(learner.flat.values).mul_(1000).sin_()
        return _digest({"report": update()} | state)

    try:
        with recorder.warming_up():
            eager = run(learner.update)
        replay = recorder.record(learner.update)
        _compare(run(replay), eager, 0, 0)
        learner.run_update = replay
    finally:
        restore()


def _digest(tensors: Mapping[str, Tensor]) -> Digest:
    """Copies on the host, in which each row of a flat buffer has shrunk to its sum and its norm."""

    def shrink(tensor: Tensor) -> Tensor:
        return torch.stack([tensor.sum(1), torch.linalg.vector_norm(tensor, dim=1)]) if tensor.ndim == 2 else tensor

    return {name: shrink(tensor.float()).to("cpu", copy=True) for name, tensor in tensors.items()}


def _compare(replayed: Digest, eager: Digest, tolerance: float, gradient_tolerance: float) -> None:
    if replayed.keys() != eager.keys():
        raise CannotReplay("its loss does not always have the same parts")
    for name, expected in eager.items():
        found, wanted = (tensor.nan_to_num(0, 0, 0).double() for tensor in (replayed[name], expected))
        error, size = float((found - wanted).norm()), float(wanted.norm())
        if not torch.equal(replayed[name].isfinite(), expected.isfinite()):
            raise CannotReplay(f"a replay's {name} is not finite in the same places as the eager step's")
        if error > size * (gradient_tolerance if name == "gradient" else tolerance):
            raise CannotReplay(f"a replay's {name} differs from the eager step's by {error:.3g} in {size:.3g}")
