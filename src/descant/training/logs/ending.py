"""The last lines of a finished run: the final model's score, and the commands to try next."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path

from descant.messages import command_line, counted
from descant.storage.layout import RunFolder, is_model
from descant.storage.metrics import read_metrics
from descant.tasks.abilities import Embeds, ModelsText, Transcribes
from descant.training.run import Run
from descant.user_code import classes_named_in

logger = logging.getLogger(__name__)

_FORMS = {"wer": "WER {:.2f}%", "cer": "CER {:.2f}%", "eer": "EER {:.2f}%", "min_dcf": "minDCF {:.3f}"}


def announce_end(run: Run) -> None:
    logger.info("Finished after %s. The model is in %s.", counted(run.state.step, "step"), run.folder.model)
    for line in _scores(run):
        logger.info("%s", line)
    logger.info("Next:\n  %s\n  %s", _first_use(run), command_line("report", run.folder.path))


def _scores(run: Run) -> Iterator[str]:
    """From the run's records, so that repeating a finished command shows them too."""
    step = run.checkpoints.delivered_step(run.state)
    found = [entry for entry in read_metrics(run.folder.metrics) if entry["step"] == step and entry.get("dev")]
    if not found:
        yield f"The final model has no dev score. `{command_line('evaluate', run.folder.model, 'MANIFEST')}` gives one."
        return
    for name, metrics in found[-1].get("dev_sets", {"the dev data": found[-1]["dev"]}).items():
        yield f"Final score on {name} (step {step}): {_figures(metrics)}."


def _figures(metrics: Mapping[str, float]) -> str:
    """The figure that decides, and any other that has a usual name. The rest are sizes and details."""
    return ", ".join(
        _FORMS[name].format(value) if name in _FORMS else f"{name} {value:.2f}"
        for place, (name, value) in enumerate(metrics.items())
        if not place or name in _FORMS
    )


def _first_use(run: Run) -> str:
    task, model = run.model.task, run.folder.model
    trust = ["--trust-task"] if classes_named_in(run.recipe.values()) else []
    if isinstance(task, Transcribes):
        return command_line("transcribe", model, _recordings(run)[0], *trust)
    if isinstance(task, Embeds) and not trust:  # `verify` takes only built-in models.
        return command_line("verify", model, *_recordings(run))
    if isinstance(task, ModelsText):
        return command_line("transcribe", _recogniser(run), "AUDIO", "--lm", model, *trust)
    dev = next(iter(run.dev.values()), None)
    held_out = run.folder.held_out
    manifest = held_out if held_out.is_file() else Path(dev.path) if dev else "MANIFEST"
    return command_line("evaluate", model, manifest, *trust)


def _recordings(run: Run) -> list[Path | str]:
    """Two of the user's own, so that the command runs as it is. Audio inside a pack or an archive has no path."""
    index = next(iter(run.dev.values()), run.corpus.index)
    paths = (Path(index[row].source) for row in (0, len(index) - 1))
    return [path if path.is_file() else "AUDIO" for path in paths]


def _recogniser(run: Run) -> Path | str:
    """The one whose tokens a language model has, unless those came from a tokenizer's file."""
    named = Path(run.recipe.values().get("text", {}).get("tokenizer") or "RECOGNISER")
    return named if is_model(named) or RunFolder(named).is_run() else "RECOGNISER"
