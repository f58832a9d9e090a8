"""Where things lie in the folders of a run, a checkpoint and a model."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from descant.errors import DescantError
from descant.formats import check_format

WEIGHTS_FILE = "weights.safetensors"
SETTINGS_FILE = "settings.yaml"
FACTS_FILE = "model-facts.json"
CARD_FILE = "README.md"
MODEL_FORMAT = 1
# A checkpoint is a model with these files added.
STATE_TENSORS_FILE = "state.safetensors"
STATE_FILE = "state.json"
CHECKSUMS_FILE = "checksums.json"
# So is a saved failure, with this one.
FAILED_BATCH_FILE = "batch.safetensors"
OWN_FILES = (WEIGHTS_FILE, SETTINGS_FILE, FACTS_FILE, STATE_TENSORS_FILE, STATE_FILE, CHECKSUMS_FILE, FAILED_BATCH_FILE)
"""Whatever else such a folder holds is its task's."""
BUILT_IN_FILES = (
    *(WEIGHTS_FILE, SETTINGS_FILE, FACTS_FILE, CARD_FILE, "tokens.txt", "tokenizer.json", "sentencepiece.model"),
    *("merges.txt", "training-words.json", "speakers.json", "sizes.json"),
)
"""All that a model of a built-in task may consist of. Only these are exported in one file, or fetched by a name."""
# Weights mean something only together with these sections of the settings, so their file records them.
BOUND_SECTIONS = ("model", "features")
EVENTS_PREFIX = "events.out.tfevents."
LOCK_FILE = ".lock"
RUN_FORMAT = 2
"""A run of format 1 keeps that number and its meaning: it holds no data out, and --init leaves its recipe as it is."""


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def record(self) -> Path:
        """The data, the plan, and the versions and hardware of each start."""
        return self.path / "run.json"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def log(self) -> Path:
        """Not train.log, to which users often send the command's output themselves."""
        return self.path / "descant.log"

    @property
    def excluded(self) -> Path:
        return self.path / "excluded.jsonl"

    @property
    def held_out(self) -> Path:
        return self.path / "held_out.jsonl"

    @property
    def worst(self) -> Path:
        return self.path / "worst_dev.json"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def failure(self) -> Path:
        return self.path / "failure"

    @property
    def prepared(self) -> Path:
        """Where rank 0 hands the task's files to the other ranks."""
        return self.path / ".prepared"

    @property
    def data_rows(self) -> Path:
        """A digest of each row of the data, by which a change is told from a move."""
        return self.path / "data_rows"

    @property
    def names(self) -> list[str]:
        """Of all that training writes here, apart from TensorBoard's files and hidden ones."""
        files = (self.config, self.record, self.metrics, self.log, self.excluded, self.held_out, self.worst)
        return [path.name for path in (*files, self.checkpoints, self.model, self.failure, self.data_rows)]

    @classmethod
    def of_model(cls, folder: Path) -> "RunFolder | None":
        """The run that has this as its `model/`. Either may be reached through a link."""
        runs = (cls(path.parent) for path in (folder.absolute(), folder.resolve()) if path == cls(path.parent).model)
        return next((run for run in runs if run.model.exists() and run.checkpoints.exists()), None)

    def owns(self, name: str) -> bool:
        return name in self.names or name.startswith(EVENTS_PREFIX) or name == LOCK_FILE

    def is_run(self) -> bool:
        """Other programs write a run.json too. Checkpoints vouch for one that is damaged."""
        if not self.record.is_file():
            return False
        with suppress(DescantError):
            if read_json(self.record).keys() >= {"format", "plan", "starts"}:
                return True
        return any(self.checkpoints.glob(f"step-*/{STATE_TENSORS_FILE}"))

    def read_record(self) -> dict[str, Any]:
        if not self.record.is_file():
            raise DescantError(
                f"{self.path} is not a run: it has no run.json.",
                "Give the folder that was the --out of `descant train`.",
            )
        record = read_json(self.record)
        check_format(record.get("format"), RUN_FORMAT, self.record)
        return record


def is_model(folder: Path) -> bool:
    return (folder / SETTINGS_FILE).is_file() and (folder / WEIGHTS_FILE).is_file()


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise DescantError(f"{path} is missing or damaged: {error}.", "Restore it from a copy.") from None
