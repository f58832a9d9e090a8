"""Comparing two recognisers, or several runs."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from descant.arguments import AnyPath, checked, describe, user_path
from descant.errors import DescantError
from descant.recipes import Overrides, parse_overrides

if TYPE_CHECKING:
    from descant.api.trained import TrainedModel
    from descant.inference.guidance.knowledge import HotWordList


@checked
def compare(
    a: "AnyPath | TrainedModel",
    b: "AnyPath | TrainedModel",
    manifest: AnyPath,
    overrides: Overrides = (),
    *,
    device: str | None = None,
    trust_task: bool = False,
    hot_words: "HotWordList | None" = None,
    lm: AnyPath | None = None,
    lodr: AnyPath | None = None,
) -> dict[str, Any]:
    """Compare two recognisers: B's error rate minus A's in points, its 95% interval, and the changed utterances.

    A model that is given as a path is opened as by `load`, with `overrides`. A loaded model keeps its own settings.
    `hot_words`, `lm` and `lodr` apply to B alone.
    """
    # These import torch, which `train` leaves to its ranks.
    from descant.api import load
    from descant.api.evaluation import read_references
    from descant.api.trained import TrainedModel
    from descant.scoring.comparison import Decoded, compare_texts
    from descant.tasks.abilities import Transcribes

    models, tokenizers = [], []
    for given in a, b:
        if isinstance(given, str | os.PathLike):
            model = load(Path(given), overrides, device=device, trust_task=trust_task)
        elif isinstance(given, TrainedModel):
            model = given
        else:
            raise DescantError(f"Cannot compare {describe(given)}.", "Give a loaded model, or the path of a model.")
        if not isinstance(model.task, Transcribes):
            raise DescantError(
                f"`compare` takes two recognisers, and {model.folder} is a {type(model.task).__name__} model.",
                "Score each model with `descant evaluate`. Give two speaker models the same --trials.",
            )
        model.task.tokenizer.require_text()
        models.append(model)
        tokenizers.append(model.task.tokenizer)
    models[1] = models[1].with_search(hot_words=hot_words, lm=lm, lodr=lodr)
    path = user_path(manifest)
    utterances = read_references(models[0], path)
    first, second = (
        Decoded([each.text for each in model.predict_all(utterances, path)], tokenizer)
        for model, tokenizer in zip(models, tokenizers, strict=True)
    )
    return compare_texts(utterances, first, second, keep=parse_overrides(overrides).get("text", ()))


@checked
def report(runs: AnyPath | Sequence[AnyPath], out: AnyPath | None = None, *, overwrite: bool = False) -> Path:
    """Write one HTML page about a run, or about several side by side, and return its path.

    By default it is report.html: in the run, or for several runs in the current folder.
    """
    from descant.reports.run_report import write_report
    from descant.reports.runs_report import write_runs_report

    paths = [user_path(run) for run in ([runs] if isinstance(runs, str | os.PathLike) else runs)]
    if not paths:
        raise DescantError("There is no run to report on.", "Give at least one run.")
    file = None if out is None else user_path(out)
    return write_report(paths[0], file, overwrite) if len(paths) == 1 else write_runs_report(paths, file, overwrite)
