"""When non-finite values persist: explain them, and keep the micro-batch so that it can be replayed."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict

from descant.data.batch import Batch
from descant.data.plan import Step
from descant.errors import RunFailure
from descant.files import atomic_folder
from descant.messages import counted, list_some
from descant.storage.layout import FAILED_BATCH_FILE
from descant.storage.model_folder import write_tensors
from descant.tasks.task import Progress
from descant.training.nonfinite.diagnosis import Finding, diagnose
from descant.training.run import Run
from descant.user_code import classes_named_in

FORMAT = 1
# Training has diverged once the loss is this many times that of the untrained model.
DIVERGED = 2.0


def has_diverged(first_loss: float | None, loss: float | None) -> bool:
    return first_loss is not None and loss is not None and loss > DIVERGED * first_loss > 0


def describe(finding: Finding) -> str:
    return f"First non-finite value: in {finding.where}.\nUtterances: {list_some(list(map(repr, finding.utterances)))}"


def explain_failure(
    run: Run, planned: Step, batches: Sequence[Batch | None], progress: Progress, loss_scale: float
) -> RunFailure:
    """All ranks call this after the same rejected step, each with its own batches."""
    forward, own = run.learner.forward, {}
    for number, batch in zip(run.learner.own_micro_batches, batches, strict=True):
        if batch and (finding := diagnose(forward, batch, progress, number, loss_scale)):
            own[number] = finding
            break
    findings = {number: finding for theirs in run.group.gather(own) for number, finding in theirs.items()}
    skipped = run.state.skipped_in_a_row
    lines = [
        f"Training stopped at step {progress.step}, after {counted(skipped, 'step')} in a row with non-finite values."
    ]
    if forward.precision == "fp16":
        lines.append(f"The loss scale has fallen to {loss_scale:g}.")
    remedy = "No micro-batch fails when it is run again, so suspect the hardware: `nvidia-smi -q` shows memory errors."
    if findings:
        number = min(findings)
        cause, remedy = _cause(run, findings[number])
        lines += [f"Micro-batch {number}, on rank {number % run.group.size}.", describe(findings[number]), cause]
        run.group.from_leader(lambda: _keep(run, planned, progress, number, loss_scale))
        trust = " --trust-task" if classes_named_in(run.recipe.values()) else ""
        remedy += (
            f" `descant replay {shlex.quote(str(run.folder.path))}{trust}` repeats the micro-batch in one process."
        )
    saved = run.group.from_leader(run.checkpoints.steps)
    lines.append(f"Last good checkpoint: {run.checkpoints.path(saved[0]) if saved else 'none yet'}")
    return RunFailure("\n".join(lines), remedy)


def _cause(run: Run, finding: Finding) -> tuple[str, str]:
    first = run.state.first_loss
    for loss in (finding.fp32_loss, run.state.last_loss):
        if has_diverged(first, loss):
            return (
                f"Cause: divergence. The loss has risen from {first:.3g} at the start to {loss:.3g}.",
                "Lower optimiser.lr or lengthen schedule.warmup_steps, in a new run.",
            )
    if finding.fp32_loss is not None:
        return (
            f"Cause: overflow in {run.learner.forward.precision}. The same micro-batch is finite in fp32.",
            "Keep that module in fp32, or start a run with a wider train.precision and --init from this one.",
        )
    return (
        "Cause: this module or these utterances. It happens in fp32, and the loss had not been rising.",
        "Listen to the utterances and check that module.",
    )


def _keep(run: Run, planned: Step, progress: Progress, number: int, loss_scale: float) -> None:
    if (batch := run.loader.load(planned, number).batch) is None:
        return
    notes = {
        "format": FORMAT,
        "progress": asdict(progress),
        "micro_batch": number,
        "seed": run.learner.forward.seed,
        "precision": run.learner.forward.precision,
        "loss_scale": loss_scale,
        "ids": batch.ids,
        "kernels": run.kernels,
    }
    with atomic_folder(run.folder.failure) as folder:
        run.model.save(folder)
        write_tensors(folder / FAILED_BATCH_FILE, batch.tensors(), notes)
