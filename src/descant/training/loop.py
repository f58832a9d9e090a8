"""The training loop. Whatever it decides follows from state that all ranks share, so they always decide alike."""

import time
from collections.abc import Sequence
from contextlib import closing

from descant import pulse
from descant.cluster.signals import on_stop_signal
from descant.data.batch import Batch
from descant.data.loader import Loaded
from descant.data.plan import Step
from descant.device_errors import is_out_of_memory
from descant.tasks.task import Progress
from descant.training.logs.reporter import Reporter
from descant.training.nonfinite.failure import explain_failure
from descant.training.optim.schedule import rate_factor
from descant.training.run import Run
from descant.training.startup.memory import MemoryCheck
from descant.training.step.learner import Outcome, Votes
from descant.training.step.loss_scale import COLLAPSED
from descant.training.unreadable import skip_unreadable
from descant.training.validation import Validation


class Loop:
    def __init__(self, run: Run, memory: MemoryCheck, reporter: Reporter) -> None:
        self._run, self._memory, self._reporter = run, memory, reporter
        self._state, self._settings = run.state, run.recipe.trainer
        self._epoch_steps = run.corpus.epoch_steps
        self._validation = Validation(run, reporter)
        self._signalled = False
        self._saved_at = time.monotonic()

    def train(self) -> None:
        """Until the run is finished or is to pause. Either way its last step is saved."""
        run, state = self._run, self._state
        last = min(state.total_steps, self._settings.train.stop_at or state.total_steps)
        steps = run.loader.steps(state.step, last, run.learner.own_micro_batches)
        with closing(steps), on_stop_signal(self._note_signal):
            if state.validation_pending:
                self._validation.calibrate_and_validate()
                run.save()
                if state.stopped_early or self._reporter.stop_asked:
                    return
            for number in range(state.step + 1, last + 1):
                pulse.begin_step(number)
                began = time.perf_counter()
                _, planned, loaded = next(steps)
                votes = self._step(number, planned, loaded, waited_seconds=time.perf_counter() - began).votes
                # A signal gets no calibration, since a scheduler leaves only seconds for the checkpoint.
                is_due = number == last or self._reporter.stop_asked or self._validation.is_due()
                is_best = is_due and self._validation.calibrate_and_validate()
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
            skip_unreadable(run, self._reporter, [each for theirs in run.group.gather(problems) for each in theirs])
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
