"""The passes between training steps: fitting what a task calibrates, and scoring the dev data."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, cast

from descant import pulse
from descant.data.audio import AudioError
from descant.data.utterance import Utterance
from descant.device_errors import is_cuda_error
from descant.errors import DescantError
from descant.inference.prediction import BATCH_SECONDS, DoesNotFit, batch_rows, predict
from descant.inference.text_scoring import predict_text
from descant.tasks.abilities import Calibrates, PreparesValidation
from descant.tasks.task import Score, Task
from descant.training.logs.reporter import Reporter
from descant.training.run import Run
from descant.training.startup.numerics import untimed_convolutions
from descant.training.step.micro_batch import seed_globally
from descant.training.unreadable import skip_unreadable

logger = logging.getLogger(__name__)


class Validation:
    def __init__(self, run: Run, reporter: Reporter) -> None:
        self._run, self._reporter = run, reporter
        self._state, self._settings = run.state, run.recipe.trainer

    def is_due(self) -> bool:
        step, every = self._state.step, self._settings.train.validate_every or self._run.corpus.epoch_steps
        return bool(self._run.dev) and (step % every == 0 or step == self._state.total_steps)

    def calibrate_and_validate(self) -> bool:
        """Validates only if that is due. Tells whether these weights are the best so far."""
        was_pending = self._state.validation_pending
        self._calibrate()
        is_best = bool(self._run.dev) and (was_pending or self.is_due()) and self._validate()
        self._state.validation_pending = False
        return is_best

    def _calibrate(self) -> None:
        run, group, task = self._run, self._run.group, self._run.model.task
        if not isinstance(task, Calibrates) or not (utterances := run.calibration_utterances):
            return
        pulse.beat("calibrating")
        unreadable = list(self._state.unreadable)
        results = self._predict(task.measuring(), utterances, unreadable)
        # Training reports the recordings that cannot be read.
        measured = [(utterances[row], result) for row, result in results if not isinstance(result, AudioError)]
        with self._saving_on_failure(unreadable):
            fitted = task.calibrate(*zip(*measured, strict=True)) if group.leads and measured else {}
        run.learner.set_buffers(group.from_leader(lambda: fitted))

    def _validate(self) -> bool:
        state = self._state
        pulse.beat("validating")
        unreadable = list(state.unreadable)
        scores = {name: self._score(name, unreadable) for name in self._run.dev}
        score = next(iter(scores.values()))
        objective = float(next(iter(score.metrics.values())))
        is_best = math.isfinite(objective) and state.note_validation(objective)
        state.facts = {name: value for name, value in {**state.facts, **score.facts}.items() if value is not None}
        self._reporter.validation(scores, is_best)
        if state.validations_since_best >= (self._settings.train.early_stop or math.inf):
            state.stopped_early = True
            logger.info("Stopping early: the dev score has not improved since step %s.", state.best_step)
        elif self._settings.train.keep_best and state.step == state.total_steps and state.validations_since_best:
            state.stopped_early = True
            logger.info("The final model has the weights of step %s, which had the best dev score.", state.best_step)
        return is_best

    def _score(self, name: str, unreadable_before: list[str]) -> Score:
        group, dev, utterances = self._run.group, self._run.dev[name], list(self._run.dev_utterances[name])
        results = self._predict(self._run.model.task, utterances, unreadable_before)
        with self._saving_on_failure(unreadable_before):
            failed = {row: result for row, result in results if isinstance(result, AudioError)}
            skip_unreadable(
                self._run, self._reporter, [(utterances[row].id, error.problem) for row, error in failed.items()]
            )
            if not (scored := [(utterances[row], result) for row, result in results if row not in failed]):
                raise DescantError(
                    f"No dev utterance is readable in {dev.path}.", "`descant data check MANIFEST` says why."
                )
            score = self._run.model.task.score(*zip(*scored, strict=True)) if group.leads else None
            if score is not None:
                float(next(iter(score.metrics.values())))  # A task that gives no figure fails here, and not later.
        return cast(Score, group.from_leader(lambda: score))

    @contextmanager
    def _saving_on_failure(self, unreadable_before: list[str]) -> Iterator[None]:
        """For a block without collectives. If it fails on any rank, all save, so that only the validation is lost."""
        group, error = self._run.group, None
        try:
            yield
        except Exception as caught:
            if is_cuda_error(caught):  # The weights cannot be read from that device any more.
                raise
            error = caught
        if not any(group.gather(error is not None)):
            return
        self._state.validation_pending, self._state.unreadable = True, unreadable_before
        try:
            self._run.save()
            logger.warning("Validation has failed. Step %d is saved; resuming validates it again.", self._state.step)
        finally:
            if error:
                raise error
        group.gather(None)  # The rank that failed never joins, and its report ends this one.

    def _predict(
        self, task: Task, utterances: Sequence[Utterance], unreadable_before: list[str]
    ) -> list[tuple[int, Any]]:
        """(position, result), from all ranks. The batches are the same on any number of ranks."""
        with self._saving_on_failure(unreadable_before):
            own = self._predict_own_share(task, utterances)
        return sorted((row, result) for theirs in self._run.group.gather(own) for row, result in theirs.items())

    def _predict_own_share(self, task: Task, utterances: Sequence[Utterance]) -> dict[int, Any]:
        run, group, device = self._run, self._run.group, self._run.group.device
        batches = batch_rows(utterances, min(self._state.batch_seconds, BATCH_SECONDS[device.type]))
        share, longest = batches[group.rank :: group.size], self._state.facts["longest_seconds"]
        rate = run.recipe.task.features.sample_rate
        alter = task.validation_audio if isinstance(task, PreparesValidation) else None

        def seed(rows: list[int]) -> None:
            seed_globally(device, "validation", self._settings.seed, rows[0])

        def attempt() -> dict[int, Any]:
            with run.learner.delivered_weights(), untimed_convolutions():
                if not task.reads_audio:
                    return predict_text(task, utterances, device, slice(group.rank, None, group.size))
                return dict(predict(task, utterances, share, rate, device, seed, longest, alter))

        with pulse.on_device(group.card is not None):
            if run.learner.graphs.leave_room():
                with suppress(DoesNotFit):
                    return attempt()
            with run.learner.graphs.set_aside():
                return attempt()
