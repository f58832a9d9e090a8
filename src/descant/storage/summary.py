"""What a stored model is and how it was trained, from its files alone. This imports neither torch nor its task."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field
from safetensors import SafetensorError, safe_open

from descant.errors import DescantError
from descant.files import read_yaml
from descant.formats import check_format
from descant.search.settings import HEAD_NAMES
from descant.settings import flatten
from descant.storage.beginning import RECORD_KEY
from descant.storage.checkpoints import Checkpoints
from descant.storage.integrity import CRC_KEY, tensors_crc
from descant.storage.layout import MODEL_FORMAT, SETTINGS_FILE, WEIGHTS_FILE, RunFolder
from descant.storage.metrics import read_metrics
from descant.text.token_table import read_token_table
from descant.text.units import TABLE_FILE

KINDS = {"recognition": "speech recogniser", "speaker": "speaker model", "language_model": "language model"}
_DEFAULT_ENCODERS = {"recognition": "zipformer", "speaker": "ecapa", "language_model": "lstm"}
_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")

Figure = int | Annotated[float, Field(allow_inf_nan=False)]


class Training(BaseModel):
    """What may be published about a model's training: no path, no file name, no host and no time."""

    step: int
    """That of the weights."""
    preset: str | None = None
    fine_tuned: bool = False
    base_model: str | None = None
    """Only if it is a name on Hugging Face."""
    data: dict[str, Figure] = {}
    """The utterances and hours, or the sentences and tokens, of one epoch."""
    dev: dict[str, Figure] = {}
    dev_step: int | None = None
    """Before `step` if the weights themselves were not validated."""
    held_out: bool = False
    """Whether the dev set was taken from the training data."""


def read_settings(folder: Path) -> dict[str, Any]:
    values = read_yaml(folder / SETTINGS_FILE)
    check_format(values.pop("format", None), MODEL_FORMAT, folder / SETTINGS_FILE)
    return values


def describe_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Of a recipe or a model. The settings of a user's own task may mean anything, so only its name is given."""
    flat = flatten(settings)
    task = str(flat.get("task", "recognition"))
    if task not in KINDS:
        return {"kind": "custom model", "task": task}
    facts = {"kind": KINDS[task], "task": task, "network": str(flat.get("model.encoder", _DEFAULT_ENCODERS[task]))}
    more: dict[str, Any] = {}
    if task == "recognition":
        more["heads"] = [head for head in HEAD_NAMES if flat.get(f"loss.{head}")]
        more["streaming"] = any(flat.get(name) for name in ("model.causal", f"model.{facts['network']}.causal"))
    if task != "language_model":
        more["sample_rate"] = flat.get("features.sample_rate")
    return facts | more


def describe_model(folder: Path) -> dict[str, Any]:
    facts = describe_settings(read_settings(folder))
    shapes, _ = _header(folder)
    facts["parameters"] = sum(math.prod(shape) for name, shape in shapes.items() if not name.endswith(_STATISTICS))
    facts["weights_bytes"] = (folder / WEIGHTS_FILE).stat().st_size
    if facts["task"] in KINDS and (folder / TABLE_FILE).is_file():
        facts["tokens"] = len(read_token_table(folder / TABLE_FILE))
    return facts


def weights_crc(folder: Path) -> str:
    """Tells one model's weights from another's. The first release did not store it."""
    return _header(folder)[1].get(CRC_KEY) or tensors_crc(folder / WEIGHTS_FILE)


def _header(folder: Path) -> tuple[dict[str, list[int]], dict[str, str]]:
    path = folder / WEIGHTS_FILE
    try:
        with safe_open(path, "numpy") as file:
            return {name: file.get_slice(name).get_shape() for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except (OSError, SafetensorError) as error:
        raise DescantError(f"{path} is missing or damaged: {error}.", "Copy it again from its run.") from None


def run_of(folder: Path) -> RunFolder | None:
    """The run that has this folder as its `model/` or as a checkpoint."""
    above = RunFolder(folder.resolve().parent.parent)
    run = above if folder.resolve().parent == above.checkpoints else RunFolder.of_model(folder)
    return run if run and run.is_run() else None


def training_in_run(folder: Path) -> Training | None:
    """None if the model lies in no run, or if no checkpoint of that run has its weights any more."""
    if not (run := run_of(folder)):
        return None
    checkpoints, crc = Checkpoints(run), weights_crc(folder)
    likely = [checkpoints.delivered_step()]
    if folder.resolve().parent == run.checkpoints.resolve():
        likely = [step for step in checkpoints.steps() if checkpoints.path(step).name == folder.resolve().name]
    for step in filter(None, [*likely, *checkpoints.steps()]):
        with suppress(DescantError):  # A checkpoint may be damaged, or be deleted while training goes on.
            if weights_crc(checkpoints.path(step)) == crc:
                return training_until(run, step)
    return None


def training_until(run: RunFolder, step: int) -> Training:
    with suppress(DescantError, AttributeError, TypeError, ValueError):  # The model is usable without run.json.
        record = run.read_record()
        plan, init = record.get("plan", {}), record.get("init") or {}
        data = {name: plan.get(name) for name in ("utterances", "sentences", "tokens")}
        scored = [entry for entry in read_metrics(run.metrics) if entry["step"] <= step and entry.get("dev")][-1:]
        return Training(
            step=step,
            preset=record.get(RECORD_KEY, {}).get("command", {}).get("preset"),
            fine_tuned=bool(init),
            base_model=init.get("hugging_face"),
            data=_figures(data | {"hours": record.get("train_hours") or None}),
            dev=_figures(scored[0]["dev"]) if scored else {},
            dev_step=scored[0]["step"] if scored else None,
            held_out=bool(scored) and not record.get("dev"),
        )
    return Training(step=step)


def _figures(values: dict[str, Any]) -> dict[str, Figure]:
    numbers = {name: value for name, value in values.items() if isinstance(value, int | float)}
    return {name: round(value, 4) for name, value in numbers.items() if math.isfinite(value)}
