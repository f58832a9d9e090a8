"""What `train` tells its caller: events while it runs, and the run's metrics when it ends."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from descant.arguments import describe
from descant.errors import DescantError
from descant.settings import flatten
from descant.storage.checkpoints import Checkpoints
from descant.storage.layout import RunFolder
from descant.storage.metrics import read_metrics


@dataclass(frozen=True)
class Event:
    """What a callback of `train` gets: one logged step, or one validation."""

    step: int
    """The step that has just ended, counted from 1."""
    total_steps: int
    """The length of the run."""
    metrics: dict[str, float]
    """The numbers by name. A step has "loss", "lr", "epoch" and more. A validation has names such as "dev/wer"."""
    dev: dict[str, float]
    """The figures of a validation on the first dev set, such as "wer" or "eer". Empty for a logged step."""


Callback = Callable[[Event], object]


@dataclass(frozen=True, repr=False)
class TrainedRun:
    """The result of `train`. `load`, `report` and `init=` take it in place of a path."""

    path: Path
    """The run's folder."""
    finished: bool
    """False if a callback, `train.stop_at` or a signal paused the run. The same call then resumes it."""
    step: int = field(default=0, compare=False)
    """The last step that was trained."""
    total_steps: int = field(default=0, compare=False)
    """The length of the run."""
    history: list[dict[str, float]] = field(default_factory=list, compare=False)
    """For each logged or validated step since step 1: "step", and the names of `Event.metrics`."""
    best_step: int | None = field(default=None, compare=False)
    """The step with the best validation, or None if there was no validation."""
    best: dict[str, float] = field(default_factory=dict, compare=False)
    """The dev figures of that step, such as "wer"."""
    final: dict[str, float] = field(default_factory=dict, compare=False)
    """The dev figures of the last validation."""

    @property
    def metrics(self) -> dict[str, float]:
        """The latest value of each name in `history`."""
        return {name: value for row in self.history for name, value in row.items()}

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        facts = [f"{'finished' if self.finished else 'paused'} at step {self.step} of {self.total_steps}"]
        if (loss := self.metrics.get("loss")) is not None:
            facts.append(f"loss {loss:.4g}")
        facts += [f"best dev {name} {value:.2f} at step {self.best_step}" for name, value in self.best.items()][:1]
        return f"<TrainedRun {self.path}: {', '.join(facts)}>"


def read_run(run: RunFolder, finished: bool) -> TrainedRun:
    """From the run's files, so that a run which was resumed or was finished already has all its metrics."""
    if (state := Checkpoints(run).newest_state()) is None:
        return TrainedRun(run.path, finished)
    history: dict[int, dict[str, float]] = {}
    dev: dict[int | None, dict[str, float]] = {}
    for entry in read_metrics(run.metrics):
        if (step := entry["step"]) <= state.step and ("loss" in entry or "dev" in entry):
            history.setdefault(step, {}).update(_numbers(entry))
            dev |= {step: entry["dev"]} if "dev" in entry else {}
    best, final = dev.get(state.best_step, {}), next(reversed(dev.values()), {})
    return TrainedRun(
        run.path, finished, state.step, state.total_steps, list(history.values()), state.best_step, best, dict(final)
    )


class Callbacks:
    """Calls the user's functions. An exception in one pauses the run, and is kept until the ranks have ended."""

    def __init__(self, given: Callback | Iterable[Callback] | None) -> None:
        is_list = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping) and not callable(given)
        self.functions: list[Any] = [] if given is None else list(given) if is_list else [given]  # type: ignore[arg-type]
        self.error: BaseException | None = None
        for each in self.functions:
            _check_callback(each)

    def want_stop(self, told: Mapping[str, Any]) -> bool:
        if self.error is not None:
            return True
        event = Event(told["step"], told["total_steps"], _numbers(told["values"]), told["values"].get("dev", {}))
        try:
            answers = [function(event) for function in self.functions]
        except BaseException as error:  # KeyboardInterrupt too, which would otherwise end the ranks unsaved.
            self.error = error
            return True
        return any(map(_is_true, answers))


def _check_callback(function: Any) -> None:
    remedy = "Give functions that take one argument, such as callbacks=[lambda event: print(event.metrics)]."
    if not callable(function):
        raise DescantError(f"Cannot use {describe(function)} as a callback.", remedy)
    if inspect.iscoroutinefunction(function):
        raise DescantError("Cannot use an async function as a callback, since nothing would await it.", remedy)
    with suppress(ValueError):  # Some built-in functions have no signature.
        signature = inspect.signature(function, follow_wrapped=False)
        try:
            signature.bind(None)
        except TypeError:
            raise DescantError(f"Cannot use a function that takes {signature} as a callback.", remedy) from None


def _is_true(answer: Any) -> bool:
    """NumPy's and torch's too. Whatever else a logging call in a lambda returns must not stop the run."""
    return answer is True or (getattr(answer, "ndim", None) == 0 and answer.item() is True)


def _numbers(values: Mapping[str, Any]) -> dict[str, float]:
    """Under the names that TensorBoard shows."""
    return {name.replace(".", "/"): value for name, value in flatten(values).items() if isinstance(value, int | float)}
