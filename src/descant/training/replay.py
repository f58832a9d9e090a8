"""Running the micro-batch that stopped a run again."""

from dataclasses import dataclass
from pathlib import Path

import torch

from descant.data.batch import Batch
from descant.errors import DescantError
from descant.formats import check_format
from descant.storage.layout import FAILED_BATCH_FILE, RunFolder
from descant.storage.model_folder import StoredModel, read_tensors
from descant.tasks.task import Progress
from descant.training.nonfinite.diagnosis import Finding, diagnose
from descant.training.nonfinite.failure import FORMAT
from descant.training.startup.kernel_choice import Alone, choose_kernels
from descant.training.step.micro_batch import ForwardPass


@dataclass(frozen=True)
class Replay:
    step: int
    micro_batch: int
    finding: Finding | None


def replay(path: Path, device: torch.device, trust_task: bool) -> Replay:
    folder = RunFolder(path).failure
    if not folder.is_dir():
        raise DescantError(
            f"{path} holds no failed micro-batch.",
            "A micro-batch is kept only when a run stops because of non-finite values.",
        )
    tensors, notes = read_tensors(folder / FAILED_BATCH_FILE)
    check_format(notes.get("format"), FORMAT, folder / FAILED_BATCH_FILE)
    model = StoredModel.load(folder, trust_task=trust_task)
    model.task.move_to(device)
    model.task.model.train()
    augment, rate = model.settings.augment, model.settings.features.sample_rate
    forward = ForwardPass(model.task, augment, notes["seed"], device, notes["precision"], rate)
    batch, progress = Batch(**tensors, ids=tuple(notes["ids"])), Progress(**notes["progress"])  # type: ignore[arg-type]
    checks, used = forward.kernel_checks(), notes.get("kernels", {})
    with choose_kernels(checks, Alone(device), [check.name for check in checks if used.get(check.name) == "torch"]):
        finding = diagnose(forward, batch, progress, notes["micro_batch"], notes["loss_scale"])
    return Replay(progress.step, notes["micro_batch"], finding)
