"""Giving a language model the tokens and the normalisation of its recogniser."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from descant.arguments import user_path
from descant.errors import DescantError
from descant.files import read_yaml
from descant.interop.importers.pretrained import imported
from descant.storage.checkpoints import find_model
from descant.storage.layout import SETTINGS_FILE, RunFolder, is_model
from descant.storage.model_file import is_model_file
from descant.text.normalisation import NORMALISATION_SETTINGS
from descant.text.reading import load_tokenizer
from descant.text.units import TABLE_FILE
from descant.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

TASK = "language_model"


def with_recognisers_text(values: dict[str, Any], given: Collection[str]) -> dict[str, Any]:
    """The recipe with `text.tokenizer` as a model's folder, and that model's normalisation unless it is `given`."""
    text = values.get("text")
    if not isinstance(text, dict) or not isinstance(text.get("tokenizer"), str | Path):
        return values
    named = user_path(text["tokenizer"])
    if values.get("task") != TASK:
        return values | {"text": text | {"tokenizer": str(imported(named))}} if is_model_file(named) else values
    path = imported(named)
    if not path.exists():
        raise DescantError(f"text.tokenizer names {named}, which does not exist.", "Check the path.")
    if not (is_model(path) or RunFolder(path).is_run()):
        return values | {"text": text | {"tokenizer": str(path)}}
    if not ((folder := find_model(path)) / TABLE_FILE).is_file():
        raise DescantError(f"The model {named} has no tokens.", "Set text.tokenizer to a recogniser.")
    stored = read_yaml(folder / SETTINGS_FILE).get("text") or {}
    own = {name.split(".")[1] for name in given if name.startswith("text.")}
    inherited = {name: stored[name] for name in NORMALISATION_SETTINGS if name in stored and name not in own}
    # A recogniser whose transcripts came without case or punctuation has no setting that says so.
    vocabulary = Vocabulary(load_tokenizer(folder))
    for name, value in ("case", vocabulary.case), ("punctuation", None if vocabulary.has_punctuation else "remove"):
        if value and name not in own and inherited.get(name, "keep") == "keep":
            logger.info("The text is read with text.%s=%s, to suit the tokens of %s.", name, value, named)
            inherited[name] = value
    return values | {"text": text | inherited | {"tokenizer": str(folder)}}


def check_init(values: Mapping[str, Any], init: Mapping[str, Any] | None, named: object) -> None:
    if init and values.get("task") == TASK != init.get("task"):
        raise DescantError(
            f"--init gives the initial weights, and {named} is not a language model.",
            f"To train a language model for a recogniser, write text.tokenizer={named} in place of --init.",
        )
