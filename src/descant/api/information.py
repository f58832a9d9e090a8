"""`descant info`: what a model, a run or a preset is."""

import logging
import os
import re
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from descant import recipes
from descant.arguments import AnyPath, checked, user_path
from descant.errors import DescantError
from descant.files import read_yaml
from descant.interop.importers import hub
from descant.interop.importers.pretrained import imported
from descant.messages import callers_level, messages_at
from descant.storage.card import find_training
from descant.storage.checkpoints import Checkpoints, find_model
from descant.storage.layout import FACTS_FILE, SETTINGS_FILE, RunFolder, is_model, read_json
from descant.storage.summary import describe_model, describe_settings, read_settings, run_of
from descant.textfiles import GZIP_ERRORS, as_text
from descant.user_code import classes_named_in

logger = logging.getLogger(__name__)

ARPA_HEADER_LINES = 200


def presets() -> list[dict[str, str]]:
    """The name, the kind and a line of description of each preset."""
    return [
        {
            "name": name,
            "kind": describe_settings(recipes.resolve(name))["kind"],
            "description": _comments(recipes.PRESETS / f"{name}.yaml").partition("\n")[0],
        }
        for name in recipes.preset_names()
    ]


@checked
def info(name: AnyPath) -> dict[str, Any]:
    """Describe a model, a run, a preset, a YAML recipe or an ARPA file: its kind, size, figures and `settings`.

    It never imports a user's task or encoder.
    """
    text, path = os.fspath(name), user_path(name)
    with messages_at(callers_level()):
        if isinstance(name, str) and name in recipes.preset_names():
            if path.is_dir():
                logger.info("This is the preset %s. For the folder of that name, write ./%s.", name, name)
            return {"name": text, **_of_recipe(name, recipes.PRESETS / f"{name}.yaml")}
        if path.name == SETTINGS_FILE and is_model(path.parent):
            path = path.parent
        if path.suffix in (".yaml", ".yml") and path.is_file():
            return {"name": text, **_of_recipe(str(path.absolute()), path)}
        if not text or not (path.exists() or hub.is_name(path)):
            raise DescantError(
                f"{text!r} is neither a preset nor a path that exists.{recipes.suggest_preset(text)}",
                "Check the path. `descant info` alone lists the presets.",
            )
        stored = imported(path)
        return {"name": text, **(_of_arpa(stored) if stored.is_file() else _of_model(stored))}


def _of_model(path: Path) -> dict[str, Any]:
    run: RunFolder | None = RunFolder(path)
    if run and run.is_run() and not (is_model(run.model) or Checkpoints(run).steps()):
        settings = read_yaml(run.config)
        return describe_settings(settings) | {"run": {"state": "no checkpoint yet"}, "settings": settings}
    folder = find_model(path)
    facts, settings, training = describe_model(folder), read_settings(folder), find_training(folder)
    if (folder / FACTS_FILE).is_file():
        stored = read_json(folder / FACTS_FILE)
        facts |= {name: stored[name] for name in ("threshold",) if isinstance(stored.get(name), int | float)}
    facts["training"] = training and training.model_dump()
    if run := run_of(folder):
        facts["run"] = _of_run(run)
        # The model's own settings come last, since people edit those of the search.
        settings = (read_yaml(run.config) if run.config.is_file() else {}) | settings
    return facts | {"settings": settings}


def _of_run(run: RunFolder) -> dict[str, Any]:
    if not (state := Checkpoints(run).newest_state()):
        return {"state": "no checkpoint left"}
    early = state.stopped_early and state.step < state.total_steps
    return {
        "state": "stopped early" if early else "finished" if state.finished else "not finished",
        **{name: getattr(state, name) for name in ("step", "total_steps", "best_step", "best_score")},
    }


def _of_recipe(recipe: str, file: Path) -> dict[str, Any]:
    layers = recipes.Layers.read(recipe)
    settings, size = layers.values(), dict[str, Any]()
    if classes := classes_named_in(settings):
        logger.info("Defaults and size are not shown, since they need the code of %s.", ", ".join(classes.values()))
    else:
        from descant.api.sizes import size_of  # These import torch.
        from descant.training.recipe import Recipe

        checked = Recipe.check(settings, f"the recipe {recipe}")
        settings, size = checked.values(), {} if layers.starts_from else size_of(checked)
    facts = describe_settings(settings) | {"parameters": None} | size
    return facts | {"description": _comments(file), "starts_from": layers.starts_from, "settings": settings}


def _comments(file: Path) -> str:
    """Those at the top of a recipe."""
    with file.open("rb") as raw:
        lines = takewhile(lambda line: line.startswith("#"), (line.lstrip("\ufeff") for line in as_text(raw)))
        return "\n".join(line.removeprefix("#").removeprefix(" ").rstrip() for line in lines)


def _of_arpa(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as raw, as_text(raw) as text:
            head = "".join(islice(iter(lambda: text.readline(1000), ""), ARPA_HEADER_LINES))
    except (OSError, UnicodeError, *GZIP_ERRORS):
        head = ""
    counts = re.findall(r"(?m)^\s*ngram\s+\d+\s*=\s*(\d{1,18})\s*$", head.partition("\\data\\")[2])
    if not counts:
        raise DescantError(
            f"{path} is not a model, a YAML recipe or an ARPA file.",
            "Give a run, a model's folder or a .descant file. `descant import` converts other toolkits' checkpoints.",
        )
    return {"kind": "n-gram language model", "ngrams": list(map(int, counts)), "file_bytes": path.stat().st_size}
