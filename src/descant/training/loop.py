"""The training loop. Whatever it decides follows from state that all ranks share, so they always decide alike."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any, cast

from descant import pulse
from descant.cluster.signals import on_stop_signal
from descant.data.audio import AudioError
from descant.data.batch import Batch
from descant.data.loader import Loaded, Problem
from descant.data.plan import Step
from descant.data.utterance import Utterance
from descant.device_errors import is_cuda_error, is_out_of_memory
from descant.errors import DescantError
from descant.inference.prediction import BATCH_SECONDS, DoesNotFit, batch_rows, predict
from descant.inference.text_scoring import predict_text
from descant.messages import counted
from descant.tasks.abilities import PreparesValidation
from descant.tasks.task import Progress, Score
from descant.training.logs.reporter import Reporter
from descant.training.nonfinite.failure import explain_failure
from descant.training.optim.schedule import rate_factor
from descant.training.run import Run
from descant.training.startup.memory import MemoryCheck
from descant.training.startup.numerics import untimed_convolutions
from descant.training.step.learner import Outcome, Votes
from descant.training.step.loss_scale import COLLAPSED
from descant.training.step.micro_batch import seed_globally

logger = logging.getLogger(__name__)


class Loop:
    def __init__(self, run: Run, memory: MemoryCheck, reporter: Reporter) -> None:
        self._run, self._memory, self._reporter = run, memory, reporter
        self._state, self._settings = run.state, run.recipe.trainer
        self._epoch_steps = run.corpus.epoch_steps
        self._signalled = False
        self._saved_at = time.monotonic()

    def train(self) -> None:
        """Until the run is finished or is to pause. Either way its last step is saved."""
        run, state = self._run, self._state
        last = min(state.total_steps, self._settings.train.stop_at or state.total_steps)
        steps = run.loader.steps(state.step, last, run.learner.own_micro_batches)
        with closing(steps), on_stop_signal(self._note_signal):
            if state.validation_pending:
                self._validate()
                run.save()
                if state.stopped_early or self._reporter.stop_asked:
                    return
            for number in range(state.step + 1, last + 1):
                pulse.begin_step(number)
                began = time.perf_counter()
                _, planned, loaded = next(steps)
                votes = self._step(number, planned, loaded, waited_seconds=time.perf_counter() - began).votes
                is_best = self._validation_due() and self._validate()
                ending = number == last or votes.stop or state.stopped_early or self._reporter.stop_asked
                if ending or number == self._epoch_steps:
                    self._reporter.log_summary()
                if ending or is_best or votes.save or number % self._settings.checkpoint.every_steps == 0:
                    run.save()
                    self._saved_at = time.monotonic()
                if ending:
                    return

    def _note_signal(self, number: int) -> None:
        self._signalled = True

    def _step(self, number: int, planned: Step, loaded: Sequence[Loaded], waited_seconds: float) -> Outcome:
        run, state, settings = self._run, self._state, self._settings
        batches = [each.batch for each in loaded]
        problems = [problem for each in loaded for problem in each.problems]
        progress = Progress(number, state.total_steps, state.batch_seconds * settings.batch.per_step)
        epochs = run.corpus.epochs_before(number)
        lr = settings.optimiser.lr * rate_factor(settings.schedule, number, epochs, state.total_steps)
        save_due = time.monotonic() - self._saved_at > 60 * settings.checkpoint.every_minutes
        stop = self._signalled or self._reporter.write_failure is not None
        outcome = self._learn(planned, batches, progress, lr, Votes(stop, save_due, bool(problems)))
        state.step = number
        self._reporter.step(planned, outcome, waited_seconds)
        if outcome.votes.unreadable:
            self._skip_unreadable([problem for theirs in run.group.gather(problems) for problem in theirs])
        if not outcome.finite:
            state.skipped_in_a_row += 1
            if state.skipped_in_a_row >= min(settings.train.patience, state.total_steps) or (
                outcome.loss_scale <= COLLAPSED
            ):
                run.learner.graphs.release()
                raise explain_failure(run, planned, batches, progress, outcome.loss_scale)
        elif outcome.count:
            state.skipped_in_a_row, state.last_loss = 0, outcome.loss
            state.first_loss = outcome.loss if state.first_loss is None else state.first_loss
            if number % settings.train.log_every == 0 or number in (1, state.total_steps):
                self._reporter.log(planned, batches, outcome, lr)
                run.learner.check_ranks_agree(number)
        return outcome

    def _learn(
        self, planned: Step, batches: Sequence[Batch | None], progress: Progress, lr: float, votes: Votes
    ) -> Outcome:
        try:
            with pulse.on_device(self._run.group.card is not None):
                return self._run.learner.step(planned, batches, progress, lr, votes, self._run.loader.upcoming())
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
        # Outside the handler, whose traceback would keep the failed step's memory.
        self._run.learner.abandon_micro_batch()
        raise self._memory.explain(planned.shape, f"in step {progress.step}")

    def _skip_unreadable(self, problems: Sequence[Problem]) -> None:
        known = self._state.unreadable
        allowance = self._run.unreadable_allowance
        for name, reason in problems:
            if name not in known:
                known.append(name)
                self._reporter.unreadable(name, reason)
                if len(known) > allowance:
                    raise DescantError(
                        f"{counted(len(known), 'recording is', 'recordings are')} unreadable, and the limit is "
                        f"{allowance} (train.max_unreadable, or half of the utterances). The latest is {name!r}: "
                        f"{reason}",
                        "`descant data check MANIFEST --json` lists them all. Restore them and repeat the command.",
                    )

    def _validation_due(self) -> bool:
        step, every = self._state.step, self._settings.train.validate_every or self._epoch_steps
        return bool(self._run.dev) and (step % every == 0 or step == self._state.total_steps)

    def _validate(self) -> bool:
        """Whether these weights are the best so far. The batches are the same on any number of ranks."""
        state = self._state
        pulse.beat("validating")
        unreadable = list(state.unreadable)
        scores = {name: self._score(name, unreadable) for name in self._run.dev}
        score = next(iter(scores.values()))
        state.validation_pending = False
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
        with self._saving_on_failure(unreadable_before):
            own = self._predict_own_share(utterances)
        results = sorted((row, result) for theirs in group.gather(own) for row, result in theirs.items())
        with self._saving_on_failure(unreadable_before):
            failed = {row: result for row, result in results if isinstance(result, AudioError)}
            self._skip_unreadable([(utterances[row].id, error.problem) for row, error in failed.items()])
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

    def _predict_own_share(self, utterances: Sequence[Utterance]) -> dict[int, Any]:
        run, group, device = self._run, self._run.group, self._run.group.device
        batches = batch_rows(utterances, min(self._state.batch_seconds, BATCH_SECONDS[device.type]))
        share, longest = batches[group.rank :: group.size], self._state.facts["longest_seconds"]
        rate = run.recipe.task.features.sample_rate
        alter = task.validation_audio if isinstance(task := run.model.task, PreparesValidation) else None

        def seed(rows: list[int]) -> None:
            seed_globally(device, "validation", self._settings.seed, rows[0])

        def attempt() -> dict[int, Any]:
            with run.learner.delivered_weights(), untimed_convolutions():
                if not run.model.task.reads_audio:
                    return predict_text(run.model.task, utterances, device, slice(group.rank, None, group.size))
                return dict(predict(run.model.task, utterances, share, rate, device, seed, longest, alter))

        with pulse.on_device(group.card is not None):
            if run.learner.graphs.leave_room():
                with suppress(DoesNotFit):
                    return attempt()
            with run.learner.graphs.set_aside():
                return attempt()
