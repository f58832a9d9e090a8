"""Starting a run from another model's weights."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import Field
from torch import Tensor, nn

from descant.data.index import Index
from descant.errors import DescantError
from descant.files import read_yaml
from descant.messages import counted, list_some
from descant.settings import Names, Settings, differences
from descant.storage.checkpoints import find_model
from descant.storage.fit import Fit
from descant.storage.layout import SETTINGS_FILE
from descant.storage.model_folder import StoredModel, read_weights
from descant.tasks.task_files import write_task_files
from descant.text.imported import PieceListTokenizer
from descant.text.reading import load_tokenizer
from descant.text.settings import TextSettings
from descant.text.units import TABLE_FILE, Tokenizer

logger = logging.getLogger(__name__)

_INHERIT = "Leave model.* and features.* out of the recipe and the command; they then come from that model."


class FineTuningSettings(Settings):
    vocabulary: Literal["auto", "same", "new"] = "auto"
    """With --init, keep the initial model's tokens or speakers (`same`), or make new ones (`new`). `auto` keeps them if
    they cover the training data."""
    freeze: Names = ()
    """Parts of the model to freeze, given as prefixes of tensor names, such as `encoder`."""
    adapter_rank: int = Field(0, ge=0, le=1024)
    """Rank of LoRA adapters on the linear layers. Above 0, the weights from --init are frozen."""

    @property
    def freezes(self) -> bool:
        return bool(self.freeze or self.adapter_rank)


def keep_vocabulary(
    source: Path | None,
    task: str,
    settings: FineTuningSettings,
    index: Index,
    folder: Path,
    text: TextSettings | None,
    as_given: str | None = None,
) -> bool:
    """Copy the task's files from the model at `source` into `folder`, and say so, unless new ones are called for.

    The transcripts are held against the vocabulary as the new run's `text` normalises them.
    """
    if source is None or settings.vocabulary == "new":
        return False
    stored, named = find_model(source), as_given or source
    if (other := read_yaml(stored / SETTINGS_FILE).get("task")) != task:
        missing: str | None = f"what a {task} model needs, since its task is {other}"
    else:
        changes = {"text": text.normalisation.model_dump()} if text else None
        # The recipe names its classes too, so they have been imported.
        model = StoredModel.load(stored, changes=changes)
        missing = model.task.lacks(index)
    if missing and settings.vocabulary == "same":
        raise DescantError(
            f"The vocabulary of {named} cannot be kept: it lacks {missing}.",
            "Write the data as the model's was written (see text.case), or set finetune.vocabulary=new.",
        )
    if missing:
        logger.info("Making a new vocabulary, as the vocabulary of %s lacks %s.", named, missing)
        return False
    write_task_files(folder, model.files)
    logger.info("Keeping the vocabulary of %s; finetune.vocabulary=new would make another.", named)
    if isinstance(tokenizer := getattr(model.task, "tokenizer", None), Tokenizer):
        tokenizer.warn_of_guessed_splits()
    return True


def freeze(model: nn.Module, parts: Sequence[str], untrained: Collection[str]) -> None:
    """`encoder` stands for `encoder.*` and `encoder_*`, and so includes the front end."""
    parameters = dict(model.named_parameters())
    for part in parts:
        names = [name for name in parameters if f"{name}.".startswith((f"{part}.", f"{part}_"))]
        if not names:
            raise DescantError(f"The model has no part {part!r} to freeze.", f"Its parts are {_parts_of(parameters)}.")
        if random := [name for name in names if name in untrained]:
            raise DescantError(
                f"Freezing {part} would leave {list_some(random, 5)} at random values.",
                "Freeze only parts that --init provides and that a new vocabulary does not reset.",
            )
        for name in names:
            parameters[name].requires_grad_(False)
    if parts:
        if not (learning := [name for name, parameter in parameters.items() if parameter.requires_grad]):
            raise DescantError("finetune.freeze leaves nothing to learn.", "Freeze fewer parts.")
        logger.info("Frozen: %s. Trained: %s.", ", ".join(parts), _parts_of(learning))


def freeze_for_adapters(model: nn.Module, untrained: Collection[str]) -> list[str]:
    """Freeze all that has been trained, and name the linear layers that this freezes, which get the adapters.

    A weight that two layers share gets none, since its change would be merged into both.
    """
    uses: Counter[Tensor] = Counter(parameter for _, parameter in model.named_parameters(remove_duplicate=False))
    trained = {parameter for name, parameter in model.named_parameters() if name not in untrained}
    layers = [
        name
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear)
        and layer.weight in trained
        and layer.weight.requires_grad
        and uses[layer.weight] == 1
    ]
    if not layers:
        raise DescantError(
            "finetune.adapter_rank finds no trained linear layer to adapt.",
            "Give a model with --init, and freeze fewer of its parts. A network of convolutions, such as ECAPA-TDNN, "
            "has no such layer: set finetune.adapter_rank=0, and use finetune.freeze.",
        )
    for parameter in trained:
        parameter.requires_grad_(False)
    logger.info(
        "Adapting %s, in: %s. The weights from --init stay frozen.",
        counted(len(layers), "linear layer"),
        _parts_of(layers),
    )
    return layers


def _parts_of(names: Collection[str]) -> str:
    return ", ".join(dict.fromkeys(name.partition(".")[0] for name in names))


def _by_part(names: Sequence[str], kept: Collection[str]) -> list[str]:
    """A part of which nothing is kept is named once, as `part.*`."""
    partly_kept = {name.partition(".")[0] for name in kept}
    parts = {name: name.partition(".")[0] for name in names}
    return list(dict.fromkeys(name if part in {name, *partly_kept} else f"{part}.*" for name, part in parts.items()))


def _lists_the_pieces_of(stored: Path, model: StoredModel) -> bool:
    """A list of subwords and the SentencePiece model that it came from split words differently, but share their ids."""
    if not isinstance(own := getattr(model.task, "tokenizer", None), Tokenizer) or not (stored / TABLE_FILE).is_file():
        return False
    return isinstance(listed := load_tokenizer(stored), PieceListTokenizer) and listed.pieces == own.pieces


def initialise_from(source: Path, model: StoredModel, as_given: str | None = None) -> dict[str, list[str]]:
    """Copy what still applies. Returns the names of the tensors kept, reset, and left unused in the source."""
    stored, named = find_model(source), as_given or source
    weights, bound = read_weights(stored)
    own = model.task.model.state_dict()
    conflicts = differences(bound, model.bound_settings())
    other_ids = conflicts.pop("vocabulary", None) and not _lists_the_pieces_of(stored, model)
    afresh = model.task.vocabulary_tensors if other_ids else ()
    fit = Fit.of(weights, {name: tensor for name, tensor in own.items() if not name.startswith(afresh)})
    kept, problem = list(fit.shared), f"The weights of {named} do not fit this recipe:"
    # The settings that differ say more than the shapes that follow from them.
    if conflicts and (fit.unusable or not kept or any(name.startswith("features.") for name in conflicts)):
        raise DescantError("\n".join([problem, *conflicts.values()]), _INHERIT)
    if not kept:
        raise DescantError(f"{problem}\n  they share no tensor", _INHERIT)
    replace(fit, missing=(), surplus=()).require(problem, _INHERIT)
    model.task.model.load_state_dict({name: weights[name] for name in kept}, strict=False)
    reset = [name for name in own if name not in kept]
    unused = [name for name in weights if name not in own]
    logger.info("Kept %s from %s, in: %s.", counted(len(kept), "tensor"), named, _parts_of(kept))
    if of_vocabulary := [name for name in reset if name.startswith(afresh)]:
        logger.info("Reset, for the new vocabulary: %s.", list_some(of_vocabulary))
    for label, names in (("Reset", [name for name in reset if name not in of_vocabulary]), ("Not used", unused)):
        if names:
            logger.info("%s: %s.", label, list_some(_by_part(names, kept)))
    return {"kept": kept, "reset": reset, "unused": unused}
