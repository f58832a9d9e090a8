"""The files that say what a run is, and where it stands."""

import json
import logging
from datetime import UTC, datetime
from typing import Any

from descant.data.writing import as_manifest_line
from descant.errors import DescantError
from descant.files import to_yaml, write_atomically
from descant.kernels.agreement import Choice
from descant.storage.checkpoints import Checkpoints
from descant.storage.layout import RUN_FORMAT, RunFolder
from descant.storage.state import RunState
from descant.training.run import Run
from descant.training.startup.memory import memory_figures

logger = logging.getLogger(__name__)


def last_state(folder: RunFolder) -> RunState | None:
    """None if there is nothing to resume."""
    checkpoints = Checkpoints(folder)
    if (step := checkpoints.newest_good()) is not None:
        return RunState.read(checkpoints.path(step))
    if folder.model.exists():
        raise DescantError(
            f"{folder.path} holds a finished model, but no checkpoint to resume from.",
            f"Choose another --out; `--init {folder.path}` starts from that model.",
        )
    return None


def record_start(run: Run, cluster: dict[str, Any], facts: dict[str, Any]) -> None:
    folder, step = run.folder, run.state.step
    record = folder.read_record() if step and folder.record.exists() else {}
    start = {"time": datetime.now(UTC).isoformat(timespec="seconds"), "after_step": step, **cluster}
    start |= {"kernels": run.kernels, **run.learner.graph_counts()}
    if run.recipe.trainer.train.exact and record.get("starts"):
        _warn_of_other_kernels(record["starts"][-1].get("kernels", {}), run.kernels)
    record |= {
        "format": record.get("format", RUN_FORMAT),
        **facts,
        "plan": run.corpus.summary(),
        "train_hours": _train_hours(run),
        "starts": [*record.get("starts", ()), start],
    }
    write_atomically(folder.record, json.dumps(record, indent=1))
    write_atomically(folder.config, to_yaml(run.recipe.with_batch_seconds(run.state.batch_seconds).values()))
    if not step:
        write_atomically(folder.excluded, "".join(json.dumps(left) + "\n" for left in run.corpus.exclusions()))
        if held_out := run.corpus.held_out():
            lines = (as_manifest_line(each) if each.source else {"text": each.text} for each in held_out)
            write_atomically(folder.held_out, "".join(json.dumps(line) + "\n" for line in lines))
    run.checkpoints.set_aside_after(step)


def _train_hours(run: Run) -> float:
    durations = run.corpus.index.durations
    return float(durations.sum() - durations[run.corpus.planner.excluded.rows].sum()) / 3600


def record_graphs(run: Run) -> None:
    record = run.folder.read_record()
    record["starts"][-1] |= run.learner.graph_counts() | memory_figures(run.group.device)
    write_atomically(run.folder.record, json.dumps(record, indent=1))


def _warn_of_other_kernels(before: Choice, now: Choice) -> None:
    # speed.fused=false leaves kernels out of the record. Earlier releases recorded none at all.
    pairs = {name: (before.get(name, "torch"), now.get(name, "torch")) for name in before | now if before}
    if changed := [f"{name} ({was}, now {backend})" for name, (was, backend) in pairs.items() if was != backend]:
        logger.warning(
            "The earlier steps used other kernels: %s. They round differently, so the weights will not be "
            "bit-identical to those of a run that was never paused.",
            ", ".join(changed),
        )
