"""The Python interface. The command line is a thin layer over it.

Whatever needs NumPy is imported late, so that `train` refuses a bad setting at once.
"""

import importlib
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from descant import recipes
from descant.api.data import Data, as_manifests, data_sets
from descant.api.runs import Callback, Callbacks, read_run
from descant.api.runs import TrainedRun as TrainedRun
from descant.arguments import AnyPath, checked, user_path
from descant.cluster.devices import DeviceRequest, parse_gpus
from descant.cluster.launch import before_launch, launch
from descant.errors import DescantError
from descant.files import read_yaml
from descant.messages import callers_level, messages_at
from descant.recipes import Overrides, RecipeSource
from descant.storage.beginning import Beginning
from descant.storage.checkpoints import Checkpoints, find_model
from descant.storage.layout import SETTINGS_FILE, RunFolder
from descant.storage.origin import began_from, model_to_inherit_from
from descant.user_code import classes_named_in

if TYPE_CHECKING:
    import torch

    from descant.api.comparison import compare as compare
    from descant.api.comparison import report as report
    from descant.api.downloading import download as download
    from descant.api.information import info as info
    from descant.api.information import presets as presets
    from descant.api.labelling import label as label
    from descant.api.ngrams import estimate_lm as estimate_lm
    from descant.api.trained import TrainedModel
    from descant.inference.guidance.knowledge import HotWordList


_HOMES = {
    "compare": "comparison",
    "report": "comparison",
    "download": "downloading",
    "info": "information",
    "presets": "information",
    "label": "labelling",
    "estimate_lm": "ngrams",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


@checked
def train(
    recipe: RecipeSource,
    overrides: Overrides = (),
    *,
    train: Data | Iterable[Data],
    out: AnyPath,
    dev: Data | Iterable[Data] | None = None,
    init: AnyPath | None = None,
    callbacks: Callback | Iterable[Callback] | None = None,
    gpus: str | int | Sequence[int] | None = None,
    cpu_procs: int | None = None,
    port: int | None = None,
    ranks_per_gpu: int = 1,
    weights: Sequence[float] = (),
    trials: AnyPath | None = None,
    overwrite: bool = False,
    accept_changes: bool = False,
) -> TrainedRun:
    """Train a model in the folder `out`, or resume the run that is there.

    `recipe` is a preset's name, a YAML file, or a dict with what such a file holds. `overrides` are words such as
    "train.epochs=10", or a dict such as {"train.epochs": 10}. `init` is a model or a Hugging Face name to fine-tune.

    `train` and `dev` are each a manifest, a list of rows, a table or a Hugging Face data set, or a list of these.
    `weights` say how often an epoch passes through each set of training data. Every dev set is scored, and the first
    decides which weights are the best. Without `dev`, some training data is held out. A speaker model is validated on
    `trials` if they are given.

    Each of the `callbacks` gets an `Event` for every logged step and every validation, in the calling process. If a
    callback returns True or raises an exception, the run is saved and paused. The exception is then raised here.

    `gpus` are nvidia-smi's numbers, each with `ranks_per_gpu` processes, and `cpu_procs` is a number of CPU processes.
    The default is all visible GPUs, or else the CPU. The processes meet at `port`, by default a free one.
    `accept_changes` resumes a run whose data was corrected. `overwrite` starts a run over files of the same names.
    """
    request = DeviceRequest(parse_gpus(gpus), cpu_procs, port, ranks_per_gpu)
    with before_launch(request):
        listeners, train_sets = Callbacks(callbacks), as_paths(data_sets(train, "train"))
        dev_sets = [] if dev is None else data_sets(dev, "dev")
        source = "the recipe" if isinstance(recipe, Mapping) else f"the recipe {recipe}"
        overrides = overrides if isinstance(overrides, Mapping) else recipes.parse_overrides(overrides)
        layers = recipes.Layers.read(recipe, overrides, with_init=init is not None)
        layers.check(source)
        from descant.storage.outputs import Outputs

        reads_audio = layers.values().get("task") != "language_model"
        first, *more = (_checked("train", path) for path in as_manifests(train_sets, "train", reads_audio))
        dev_sets = [_checked("dev", path) for path in as_manifests(dev_sets, "dev", reads_audio)]
        run = RunFolder(Path(_checked("out", out)))
        files = [None if isinstance(recipe, Mapping) else recipe, trials, first, *more, *dev_sets]
        Outputs(overwrite, files=[Path(each) for each in files if each]).check_run(run.path)
        if init is not None and not os.fspath(init):
            _checked("init", init)
        with messages_at(callers_level()):
            named = None if init is None else user_path(init)
            init = model_to_inherit_from(run, named and _stored_form(named, run), named)
        arguments: dict[str, Any] = {"dev": dev_sets, "init": init and str(init), "out": str(run.path)}
        arguments |= {"accept_changes": accept_changes, "init_as_given": named and str(named)}
        arguments |= {"train": first, "more_train": more, "weights": list(weights), "source": source}
        if trials is not None:
            scoring = {"scoring": {"trials": _checked("trials", trials)}}
            overrides = recipes.merge(recipes.parse_overrides(overrides), scoring)
        arguments |= _resolve(recipe, overrides, run, arguments["init"], named)
        if trials is not None and arguments["recipe"].get("task", "recognition") == "recognition":
            raise DescantError("--trials does not apply to a recogniser.", "Leave it out, or train a speaker model.")
        if "torch" in sys.modules and not classes_named_in(arguments["recipe"]):
            from descant.training.recipe import Recipe

            Recipe.check(arguments["recipe"], source)  # New ranks would first import torch again.
    with messages_at(callers_level()):
        answer = listeners.want_stop if listeners.functions else None
        finished = launch("descant.training.job:train", arguments, request, answer)
    if listeners.error is not None:
        raise listeners.error
    return read_run(run, bool(finished))


def _stored_form(init: Path, run: RunFolder) -> Path | None:
    """None for the pretrained model that the run has begun from, so that resuming needs no network."""
    from descant.interop.importers import hub
    from descant.interop.importers.pretrained import imported

    return None if hub.is_pretrained(init) and began_from(run) == str(init) else imported(init)


def as_paths(manifests: AnyPath | Sequence[AnyPath]) -> list[AnyPath]:
    if not (paths := [manifests] if isinstance(manifests, str | os.PathLike) else list(manifests)):
        raise DescantError("There is no training data.", "Give at least one manifest.")
    return paths


def _checked(option: str, given: AnyPath) -> str:
    path = given and str(user_path(given))
    if not path or (option != "out" and not Path(path).exists()):
        raise DescantError(f"--{option} {path!r} does not exist.", "Check the path.")
    return str(path)


def _resolve(
    recipe: RecipeSource, overrides: Overrides, run: RunFolder, init: str | None, named: Path | None = None
) -> dict[str, Any]:
    """The recipe's values, what to warn of, and the command that a new run records."""
    from descant.api.language_model import check_init, with_recognisers_text

    if Checkpoints(run).steps() and run.record.is_file() and run.read_record()["format"] == 1:
        init = None
    stored = read_yaml(find_model(Path(init)) / SETTINGS_FILE) if init else None
    layers, beginning = recipes.Layers.read(recipe, overrides, with_init=stored is not None), Beginning.of(run)
    if layers.starts_from and not (init or beginning):
        called = "This recipe" if isinstance(recipe, Mapping) else f"The recipe {recipe}"
        raise DescantError(
            f"{called} fine-tunes a pretrained model, and none was given.",
            f"Add --init {layers.starts_from}, or another model of its kind.",
        )
    values = layers.values(stored, beginning)
    if not beginning:  # A run that is resumed has its own copy of the tokens, so the recogniser may be gone.
        check_init(values, stored, named)
        values = with_recognisers_text(values, layers.command().given)
    return {
        "recipe": values,
        "given": list(layers.given()),
        # A run that is resumed can no longer take them up.
        "missing_recordings": {} if beginning else layers.missing_recordings(),
        "command": asdict(layers.command()),
    }


@checked
def import_checkpoint(
    checkpoint: AnyPath,
    overrides: Overrides = (),
    *,
    out: AnyPath,
    tokens: AnyPath | None = None,
    overwrite: bool = False,
) -> Path:
    """Store a Hugging Face model, by its name or folder, or icefall's or SpeechBrain's checkpoint, as a model.

    `overrides` give the settings that the files do not record, and `tokens` is the file of an icefall model's tokens.
    Returns the folder `out`. Writing into a folder that holds other files needs `overwrite`.
    """
    from descant.interop.importers import importing

    folder, given = Path(_checked("out", out)), None if tokens is None else Path(_checked("tokens", tokens))
    with messages_at(callers_level()):
        importing.import_checkpoint(user_path(checkpoint), folder, given, recipes.parse_overrides(overrides), overwrite)
    return folder


@checked
def load(
    model: AnyPath,
    overrides: Overrides = (),
    *,
    device: "str | torch.device | None" = None,
    trust_task: bool = False,
    hot_words: "HotWordList | None" = None,
    lm: AnyPath | None = None,
    lodr: AnyPath | None = None,
) -> "TrainedModel":
    """Open a model folder, a checkpoint, a run, or a Hugging Face name or folder that `import_checkpoint` takes.

    The model is put on `device`, or else the first visible GPU, or else the CPU.
    `overrides` may change the `search` settings, and how `text` is normalised for scoring. A model of a user's own
    task needs `trust_task`, unless that task's module is already imported. `TrainedModel.with_search` describes
    `hot_words`, `lm` and `lodr`.
    """
    from descant.api.trained import TrainedModel  # Imports torch, which `train` leaves to its ranks.

    loaded = TrainedModel(user_path(model), recipes.parse_overrides(overrides), device, trust_task)
    loaded = loaded.with_search(hot_words=hot_words, lm=lm, lodr=lodr)
    loaded.warn_of_idle_overrides()
    return loaded
