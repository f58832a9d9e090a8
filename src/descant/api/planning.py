"""What a recipe would make of a manifest, without training."""

import logging
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch.nn.modules.module import register_module_parameter_registration_hook

from descant import recipes
from descant.api import as_paths
from descant.api.language_model import check_init, with_recognisers_text
from descant.arguments import AnyPath, user_path
from descant.errors import DescantError
from descant.files import read_yaml
from descant.interop.importers.pretrained import imported
from descant.storage.checkpoints import find_model
from descant.storage.layout import SETTINGS_FILE
from descant.tasks.task import Task
from descant.training.fine_tuning import keep_vocabulary
from descant.training.manifests import RunData, open_parts, weighted
from descant.training.recipe import Recipe, warn_of_missing_recordings
from descant.training.sources import check_sources
from descant.training.text_corpus import corpus_of

logger = logging.getLogger(__name__)

UNWEIGHED_BYTES = 2**30


def plan(
    recipe: str | Path,
    overrides: recipes.Overrides = (),
    *,
    train: AnyPath | Sequence[AnyPath],
    weights: Sequence[float] = (),
    init: AnyPath | None = None,
) -> dict[str, Any]:
    """Reads no audio, apart from the headers of files whose duration the manifest does not give.

    It plans for all of the data, as a run with a dev manifest does. `init` gives its network and its tokens.
    """
    named = None if init is None else user_path(init)
    source = named and find_model(imported(named))
    stored = read_yaml(source / SETTINGS_FILE) if source else None
    layers = recipes.Layers.read(recipe, overrides, with_init=stored is not None)
    if layers.starts_from and not source:
        logger.warning("Training needs --init, such as %s. Give it here too, for an exact plan.", layers.starts_from)
    check_init(values := layers.values(stored), stored, named)
    checked = Recipe.check(with_recognisers_text(values, layers.command().given), f"the recipe {recipe}")
    checked.warn_of_unused(*layers.given())
    warn_of_missing_recordings(layers.missing_recordings())
    parts = open_parts([Path(path) for path in as_paths(train)], weights, checked.task_type.reads_audio)
    check_sources(checked.text, parts, (), weights)
    index, notes = weighted(parts, weights)
    with tempfile.TemporaryDirectory() as folder:
        trainer = checked.trainer
        if not keep_vocabulary(source, trainer.task, trainer.finetune, index, Path(folder), checked.text, str(named)):
            checked.task_type.prepare(checked.task, index, Path(folder))
        task = _build_task(checked, Path(folder))
    corpus = corpus_of(checked, task, RunData(index, None, None, None, notes=tuple(notes)), task.sizes(index))
    corpus.announce()
    corpus.warn_of_stated_epochs(layers.command().given)
    return corpus.summary()


class _LargeModel(Exception):
    pass


def _build_task(recipe: Recipe, folder: Path) -> Task:
    """Weighing a model first takes seconds of imports, so that is done only for one that turns out to be large."""
    size = 0

    def count(module: torch.nn.Module, name: str, parameter: torch.nn.Parameter) -> None:
        nonlocal size
        size += parameter.nbytes  # Not yet filled, and so not yet in memory.
        if size > UNWEIGHED_BYTES:
            raise _LargeModel

    with suppress(_LargeModel, MemoryError, RuntimeError), register_module_parameter_registration_hook(count):
        return recipe.task_type(recipe.task, folder)
    _refuse_if_too_large(recipe, folder)
    return recipe.task_type(recipe.task, folder)


def _refuse_if_too_large(recipe: Recipe, folder: Path) -> None:
    """By a model without storage. The system may grant any amount, and kill the process when that is filled."""
    try:
        with torch.device("meta"):
            parameters = list(recipe.task_type(recipe.task, folder).model.parameters())
    except Exception:  # The task may need real values. Any other fault comes again when it is built for use.
        return
    needed, memory = sum(each.nbytes for each in parameters), os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > memory:
        raise DescantError(
            f"The model has {sum(each.numel() for each in parameters):,} parameters. They take "
            f"{needed / 2**30:,.0f} GiB of memory, and this machine has {memory / 2**30:,.0f} GiB.",
            "Check the sizes among the model.* settings.",
        )
