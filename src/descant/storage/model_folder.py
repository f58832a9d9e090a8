"""A stored model: `weights.safetensors`, `settings.yaml`, and the task's own files, such as a tokenizer."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from descant.errors import DescantError
from descant.files import read_yaml, to_yaml, write_atomically
from descant.formats import check_format
from descant.settings import differences, flatten, validate
from descant.storage.card import has_card
from descant.storage.fit import Fit
from descant.storage.integrity import (
    CRC_KEY,
    SUB_FOLDERS_KEY,
    check_against_run,
    check_listed_files,
    task_sub_folders,
    tensors_crc,
    write_with_crc,
)
from descant.storage.layout import (
    BOUND_SECTIONS,
    CARD_FILE,
    FACTS_FILE,
    MODEL_FORMAT,
    OWN_FILES,
    SETTINGS_FILE,
    WEIGHTS_FILE,
    read_json,
)
from descant.storage.model_file import SUFFIX
from descant.tasks.task import Task, TaskSettings, find_task
from descant.tasks.task_files import FOLDER_MARK, TaskFiles, write_task_files
from descant.user_code import refuse_untrusted

FORMAT = MODEL_FORMAT


@dataclass(frozen=True)
class StoredModel:
    task_name: str
    settings: TaskSettings
    task: Task
    files: Mapping[str, bytes]
    """What the task's `prepare` wrote."""
    facts: Mapping[str, float] = field(default_factory=dict)
    """What training found: `longest_seconds` of an utterance, and whatever the task's `score` adds."""

    @classmethod
    def build(cls, task_name: str, task_type: type[Task], settings: TaskSettings, folder: Path) -> "StoredModel":
        """With fresh weights, from the task's files in `folder`."""
        files = dict(TaskFiles(folder, OWN_FILES))
        return cls(task_name, settings, task_type(settings, folder), files)

    @classmethod
    def load(cls, folder: Path, *, trust_task: bool = False, changes: Mapping[str, Any] | None = None) -> "StoredModel":
        """On the CPU, wherever it was saved from. `changes` overrides settings, section by section."""
        values = read_yaml(folder / SETTINGS_FILE)
        check_format(values.pop("format", None), FORMAT, folder / SETTINGS_FILE)
        if not trust_task:
            refuse_untrusted(values, folder)
        name = str(values.pop("task", ""))
        task_type = find_task(name)
        settings = validate(task_type.settings_type, values, str(folder / SETTINGS_FILE))
        if changes:
            settings = _changed(settings, changes, name)
        with torch.random.fork_rng(devices=[]):
            task = task_type(settings, folder)
        weights, bound = read_weights(folder)
        # A card and a model file belong to these weights, and must not travel to a model that is fine-tuned from them.
        own_files = [*OWN_FILES, *[CARD_FILE] * has_card(folder), *(file.name for file in folder.glob(f"*{SUFFIX}"))]
        model = cls(name, settings, task, TaskFiles(folder, own_files, task_sub_folders(folder)))
        if conflicts := differences(bound, model.bound_settings()):
            raise DescantError(
                f"The weights in {folder} were trained with other settings or another tokenizer:\n"
                + "\n".join(conflicts.values()),
                "Restore the files that were stored with them. To change the vocabulary, fine-tune with --init.",
            )
        Fit.of(weights, model.task.model.state_dict()).require(
            f"The weights in {folder} do not fit its {SETTINGS_FILE}:",
            "Restore the settings that were stored with them, and the task's code as it was.",
        )
        model.task.model.load_state_dict(weights)
        return replace(model, facts=_read_facts(folder))

    def save(self, folder: Path) -> None:
        write_task_files(folder, self.files)
        values = {"format": FORMAT, "task": self.task_name, **self.settings.model_dump(mode="json")}
        (folder / SETTINGS_FILE).write_text(to_yaml(values), encoding="utf-8")
        if self.facts:
            write_facts(folder, self.facts)
        sub_folders = sorted({name.partition(FOLDER_MARK)[0] for name in self.files if FOLDER_MARK in name})
        more = {SUB_FOLDERS_KEY: FOLDER_MARK.join(sub_folders)} if sub_folders else {}
        write_tensors(folder / WEIGHTS_FILE, self.task.model.state_dict(), self.bound_settings(), more)

    def bound_settings(self) -> dict[str, Any]:
        sections = self.settings.model_dump(mode="json", include=set(BOUND_SECTIONS))
        return flatten(sections) | {"vocabulary": self.task.vocabulary}


def _changed(settings: TaskSettings, changes: Mapping[str, Any], task_name: str) -> TaskSettings:
    values = settings.model_dump()
    for section, given in changes.items():
        if section in values:
            values[section] |= given
        elif given:
            raise DescantError(
                f"{', '.join(flatten({section: given}))} does not apply to a model of the task {task_name}.",
                "Leave it out. --search, --beam, --head, the chunks, search.* and text.* are for recognisers.",
            )
    return validate(type(settings), values, "the command")


def write_facts(folder: Path, facts: Mapping[str, float]) -> None:
    write_atomically(folder / FACTS_FILE, json.dumps({"format": FORMAT, **facts}, indent=1))


def _read_facts(folder: Path) -> dict[str, float]:
    if not (path := folder / FACTS_FILE).exists():
        return {}
    facts = read_json(path)
    check_format(facts.pop("format", None), FORMAT, path)
    if odd := [name for name, value in facts.items() if not (isinstance(value, int | float) and math.isfinite(value))]:
        raise DescantError(f"{odd[0]} in {path} is not a number.", "Correct it, or copy the file again from its run.")
    return facts


def read_weights(folder: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The state dict, and the settings that it is bound to."""
    check_listed_files(folder)
    return read_tensors(folder / WEIGHTS_FILE)


def write_tensors(
    path: Path,
    tensors: Mapping[str, Tensor],
    notes: Mapping[str, Any] | None = None,
    metadata: Mapping[str, str] | None = None,
) -> None:
    copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    write_with_crc(path, safetensors.torch.save(copies, {"descant": json.dumps(notes or {})}), metadata or {})


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if CRC_KEY in metadata and metadata[CRC_KEY] != tensors_crc(path):
                raise ValueError("its tensors do not match their checksum")
            if CRC_KEY not in metadata and path.name == WEIGHTS_FILE:
                check_against_run(path.parent)
            notes = json.loads(metadata.get("descant", "{}"))
            return {name: file.get_tensor(name) for name in file.keys()}, dict(notes)  # noqa: SIM118
    except (OSError, SafetensorError, ValueError, TypeError) as error:
        raise DescantError(f"{path} is missing or damaged: {error}.", "Copy it again from its run.") from None
