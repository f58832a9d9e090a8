"""Tells the user and the run's files what happens. All ranks call it alike; rank 0 writes."""

import json
import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from descant.cluster.wire import Answer
from descant.data.batch import Batch
from descant.data.plan import Step
from descant.errors import RunFailure
from descant.files import write_atomically
from descant.messages import counted, list_some
from descant.repeats import show_counts, warn_of
from descant.tasks.task import Score
from descant.training.logs.journal import Journal
from descant.training.logs.meter import Meter
from descant.training.nonfinite.failure import has_diverged
from descant.training.run import Run
from descant.training.step.learner import Outcome

logger = logging.getLogger(__name__)

SLOW_READER_PERCENT = 20


class Reporter:
    def __init__(self, run: Run, ask_caller: Answer | None = None) -> None:
        self._ask_caller = ask_caller
        self.stop_asked = False
        """Whether a callback has asked to pause. The same on all ranks."""
        self._run, self._state = run, run.state
        self._journal = Journal(run.folder, run.state.step, run.state.total_steps) if run.group.leads else None
        self._meter = Meter(run.corpus.lengths, run.corpus.sample_rate, run.corpus.throughput_key)
        self._first_step = run.state.step + 1
        self._warned: set[str] = set()
        self.write_failure: RunFailure | None = None
        """Kept for the loop, which tries to save before it is raised."""

    def step(self, planned: Step, outcome: Outcome, waited_seconds: float) -> None:
        self._meter.count(planned, waited_seconds)
        if not outcome.finite:
            step = self._state.step
            warn_of(f"step {step}", f"Step {step} is skipped on all ranks: its loss or gradient is not finite.")
            self._write(skipped="non-finite loss or gradient", loss_scale=outcome.loss_scale)
        elif self._journal:
            unit = self._run.corpus.throughput_unit
            self._journal.show(self._state.step, outcome.loss, self._meter.audio_seconds_per_second, unit)

    def log(self, planned: Step, batches: Sequence[Batch | None], outcome: Outcome, lr: float) -> None:
        run, state = self._run, self._state
        figures, epoch = self._meter.take(run.group), run.corpus.epochs_before(state.step) + 1
        parts: Counter[str] = Counter()
        for theirs in run.group.gather({name: float(part) / outcome.count for name, part in outcome.parts.items()}):
            parts.update(theirs)
        if run.recipe.trainer.train.log_utterances:
            ids = run.group.gather([list(batch.ids) if batch else [] for batch in batches])
            size = run.group.size
            figures["utterances"] = [ids[j % size][j // size] for j in range(len(planned.micro_batches))]
        values = dict(
            loss=outcome.loss,
            parts=dict(parts),
            epoch=epoch,
            lr=lr,
            gradient_norm=outcome.gradient_norm,
            clipping=outcome.clipping,
            loss_scale=outcome.loss_scale,
            **figures,
        )
        self._write(**values)
        waiting = figures["waiting_percent"]
        slowest = waiting.index(max(waiting))
        left = timedelta(seconds=round((state.total_steps - state.step) * figures["step_seconds"]))
        logger.info(
            f"step {state.step}/{state.total_steps}  epoch {epoch}  loss {outcome.loss:.4f}  lr {lr:.3g}  "
            f"{figures[run.corpus.throughput_key]:,.0f} {run.corpus.throughput_unit}  "
            f"padding {figures['padding_percent']:.0f}%  "
            f"waiting {waiting[slowest]:.0f}% (rank {slowest})  {left} left"
        )
        # The first step always waits, since nothing could be read ahead of it.
        if waiting[slowest] > SLOW_READER_PERCENT and state.step > self._first_step and run.corpus.index.has_audio:
            self._warn_once(
                f"reader {slowest}",
                f"Rank {slowest} on {run.group.hosts[slowest]} spends {waiting[slowest]:.0f}% of its time waiting for "
                "audio, which holds up the other ranks too. Raise loader.workers or loader.cache_mb, use faster "
                "storage, or "
                "decode once with `descant data pack MANIFEST --out FOLDER` and resume with --train FOLDER.",
            )
        if has_diverged(state.first_loss, outcome.loss):
            self._warn_once(
                "divergence",
                f"The loss has risen from {state.first_loss:.3g} at the start to {outcome.loss:.3g}. "
                "If the loss stays high, lower optimiser.lr.",
            )
        self._call_back(values)

    def unreadable(self, name: str, reason: str) -> None:
        warn_of(repr(name), f"Skipping {name!r}: {reason}", reason)
        self._write(unreadable=name, reason=reason)

    def validation(self, scores: Mapping[str, Score], is_best: bool) -> None:
        """The first of the scores is the one that decides."""
        show_counts()
        first, several = next(iter(scores.values())), len(scores) > 1
        for place, (label, score) in enumerate(scores.items()):
            figures = "  ".join(f"{name} {round(value, 2):g}" for name, value in score.metrics.items())
            best = "  (best so far)" if is_best and not place else ""
            logger.info("step %d  dev%s  %s%s", self._state.step, f" {label}" if several else "", figures, best)
        each = {"dev_sets": {label: score.metrics for label, score in scores.items()}} if several else {}
        self._write(dev=first.metrics, **each)
        if self._journal:
            with self._keeping_failure():
                worst = {"step": self._state.step, "utterances": first.worst}
                write_atomically(self._run.folder.worst, json.dumps(worst))
        self._call_back({"dev": first.metrics, **each})

    def log_summary(self) -> None:
        """What shows only after a while: which audio had to be converted, and which parameters learn nothing."""
        show_counts()
        run, rate = self._run, self._run.recipe.task.features.sample_rate
        formats = sum(run.group.gather(run.loader.formats), Counter())
        if set(formats) - {(rate, 1)}:
            counts = "; ".join(
                f"{count:,} at {hz} Hz with {counted(channels, 'channel')}"
                for (hz, channels), count in sorted(formats.items())
            )
            self._warn_once(
                "formats", f"Audio is resampled to {rate} Hz and mixed down to mono. Recordings read so far: {counts}."
            )
        if unused := run.learner.optimiser.never_had_gradient():
            self._warn_once(
                "unused",
                f"{counted(len(unused), 'parameter has', 'parameters have')} had no gradient so far: "
                f"{list_some(unused)}.",
            )
            self._write(never_had_gradient=unused)

    def close(self) -> None:
        if self._journal:
            self._journal.close()

    def _call_back(self, values: dict[str, Any]) -> None:
        """Every rank waits for the answer, so that the run stops at this very step on any number of ranks."""
        told = {"step": self._state.step, "total_steps": self._state.total_steps, "values": values}
        self.stop_asked |= self._run.group.from_leader(lambda: bool(self._ask_caller and self._ask_caller(told)))

    def _write(self, **values: Any) -> None:
        if self._journal:
            with self._keeping_failure():
                self._journal.write(self._state.step, **values)

    @contextmanager
    def _keeping_failure(self) -> Iterator[None]:
        try:
            yield
        except RunFailure as failure:
            self.write_failure = self.write_failure or failure

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            logger.warning("%s", message)
