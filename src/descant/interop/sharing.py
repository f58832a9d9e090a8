"""Choosing the files of a model that go to other people, and writing them as one file."""

import logging
from pathlib import Path
from typing import Any

from descant.errors import DescantError
from descant.files import to_yaml
from descant.messages import list_some
from descant.settings import flatten
from descant.storage import card
from descant.storage.integrity import check_listed_files, task_sub_folders, tensors_crc
from descant.storage.kinds import MODEL_IN_ONE_FILE
from descant.storage.layout import (
    BUILT_IN_FILES,
    CARD_FILE,
    FACTS_FILE,
    MODEL_FORMAT,
    OWN_FILES,
    SETTINGS_FILE,
    WEIGHTS_FILE,
)
from descant.storage.model_file import is_model_file, write_model_file
from descant.storage.outputs import Outputs
from descant.storage.summary import KINDS, read_settings, weights_crc

logger = logging.getLogger(__name__)

TRAINING_PATHS = ("augment.noise", "augment.rir", "scoring.trials", "text.tokenizer")
"""The settings that name files on the machine that trained. A model works without them."""
LICENCE_FILES = ("LICENSE", "LICENCE", "NOTICE")


def export_model_file(folder: Path, out: Path, overwrite: bool, given_as: Path | None = None) -> Path:
    Outputs(overwrite, files=[given_as], model=folder).check_file(out, MODEL_IN_ONE_FILE, makes_folders=True)
    settings, weights = read_settings(folder), folder / WEIGHTS_FILE
    check_listed_files(folder)
    if weights_crc(folder) != tensors_crc(weights):
        raise DescantError(f"{weights} is damaged: it does not match its checksum.", "Copy it again from its run.")
    files: dict[str, Path | bytes] = {WEIGHTS_FILE: weights, **_small_files(folder, settings.get("task") in KINDS)}
    files[SETTINGS_FILE] = to_yaml({"format": MODEL_FORMAT, **_without_paths(settings)}).encode()
    if card.is_replaceable(folder):
        files[CARD_FILE] = card.make_card(folder, card.find_training(folder)).encode()
    else:
        card.warn_if_outdated(folder)
    if "speakers.json" in files:
        logger.info("The file includes speakers.json, which has the names of the training speakers.")
    out.parent.mkdir(parents=True, exist_ok=True)
    write_model_file(out, files)
    return out


def _small_files(folder: Path, is_built_in: bool) -> dict[str, bytes]:
    """People keep error lists and reports beside a model. Only a user's own task may have files of any name."""
    from descant.tasks.task_files import TaskFiles

    held = sorted(path for path in folder.iterdir() if path.name[0] != "." and path.name not in OWN_FILES)
    sub_folders, left_out = task_sub_folders(folder), []
    for path in held:
        if path.is_dir():
            is_wanted = path.name in sub_folders
        else:
            is_known = path.name in BUILT_IN_FILES or path.stem.upper() in LICENCE_FILES
            is_wanted = is_known or not (is_built_in or is_model_file(path))
        left_out += [] if is_wanted else [path.name]
    if left_out:
        logger.info("Not included, as the model does not need them: %s.", list_some(left_out, 5))
    return dict(TaskFiles(folder, {*OWN_FILES, *left_out} - {FACTS_FILE}, sub_folders))


def _without_paths(settings: dict[str, Any]) -> dict[str, Any]:
    for section, name in (each.split(".") for each in TRAINING_PATHS):
        if isinstance(settings.get(section), dict) and settings[section].get(name):
            settings[section][name] = None
    paths = [name for name, value in flatten(settings).items() if isinstance(value, str) and value[:1] in ("/", "~")]
    if paths:
        logger.warning("The file includes the paths in these settings: %s.", list_some(paths, 5))
    return settings
