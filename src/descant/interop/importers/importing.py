"""Storing another toolkit's checkpoint as a model: all that follows an importer's translation."""

import logging
import tempfile
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from descant.errors import DescantError
from descant.files import updating_folder
from descant.interop.importers import hub
from descant.interop.importers.base import Converted, Importer, Source
from descant.interop.importers.pickles import read_checkpoint
from descant.interop.importers.table import IMPORTERS
from descant.messages import counted, list_some
from descant.settings import flatten, unused_settings, validate
from descant.storage.fit import Fit
from descant.storage.kinds import IMPORTED_MODEL
from descant.storage.layout import FACTS_FILE, SETTINGS_FILE, WEIGHTS_FILE, read_json
from descant.storage.model_folder import StoredModel
from descant.storage.outputs import Outputs
from descant.tasks.speaker.task import SPEAKERS_FILE
from descant.tasks.task import find_task
from descant.text.units import FORM_FILE, MERGES_FILE, MODEL_FILE, TABLE_FILE

logger = logging.getLogger(__name__)

MODEL_FILES = (WEIGHTS_FILE, SETTINGS_FILE, FACTS_FILE, TABLE_FILE, MODEL_FILE, FORM_FILE, MERGES_FILE, SPEAKERS_FILE)


def import_checkpoint(
    path: Path, out: Path, tokens: Path | None, overrides: Mapping[str, Any], overwrite: bool = False
) -> None:
    inside = (path / importer.FILE_IN_FOLDER for importer in IMPORTERS if importer.FILE_IN_FOLDER)
    path = next(filter(Path.is_file, inside), None) or (hub.find_weights(path) if hub.is_pretrained(path) else path)
    Outputs(overwrite, files=[path, tokens]).check_folder(out, IMPORTED_MODEL, MODEL_FILES)
    if "text.tokenizer" in flatten(overrides):
        raise DescantError("text.tokenizer does not apply: a checkpoint keeps its ids.", "Give that file as --tokens.")
    source = Source(path, _read(path), tokens, overrides)
    importer = _importer_of(source)
    converted = importer.convert(source)
    model = _build(converted, overrides)
    _load(model.task.model, converted, importer.NETWORK)
    with updating_folder(out, outdated=MODEL_FILES, last=WEIGHTS_FILE) as folder:
        model.save(folder)
    logger.info("Imported %s parameters.", f"{sum(each.numel() for each in model.task.model.parameters()):,}")


def _read(path: Path) -> dict[Any, Any]:
    """A checkpoint, or all the shards that a list of them names."""
    if not path.name.endswith(hub.SHARD_LIST):
        return read_checkpoint(path)
    places = read_json(path).get("weight_map")
    if not isinstance(places, dict) or any(Path(str(name)).name != name for name in places.values()):
        raise DescantError(f"{path} does not list the files beside it under `weight_map`.", "Download it again.")
    shards = (read_checkpoint(path.parent / name) for name in sorted(set(places.values())))
    return {name: tensor for shard in shards for name, tensor in shard.items()}


def _importer_of(source: Source) -> Importer:
    for importer in IMPORTERS:
        if importer.recognises(source):
            return importer
    hub.check_type(source.path.parent, source.path)
    raise DescantError(
        f"{source.path} holds neither {' nor '.join(importer.NETWORK for importer in IMPORTERS)}, "
        f"but {list_some([repr(name)[:60] for name in source.checkpoint], 4) or 'nothing'}.",
        f"Give {', or '.join(dict.fromkeys(importer.USUAL_FILES for importer in IMPORTERS))}.",
    )


def _build(converted: Converted, overrides: Mapping[str, Any]) -> StoredModel:
    task_type = find_task(converted.task)
    values = _overlaid(converted.settings, overrides)
    settings = validate(task_type.settings_type, values, "the checkpoint and the command")
    for name, reason in unused_settings(settings).items():
        if name in flatten(overrides):
            logger.warning("%s has no effect: %s.", name, reason)
    with tempfile.TemporaryDirectory() as scratch, torch.random.fork_rng(devices=[]):
        converted.write_files(Path(scratch))
        torch.default_generator.manual_seed(0)  # For whatever starts afresh.
        return StoredModel.build(converted.task, task_type, settings, Path(scratch))


def _overlaid(inferred: Any, given: Any) -> Any:
    if not (isinstance(inferred, Mapping) and isinstance(given, Mapping)):
        return given
    return {**inferred, **{name: _overlaid(inferred.get(name), value) for name, value in given.items()}}


def _load(network: torch.nn.Module, converted: Converted, name_of_network: str) -> None:
    """Whole parts may be left out. Anything else that does not fit would change what the model computes."""
    wanted = network.state_dict()
    fit = Fit.of(converted.tensors, wanted, finite=True)
    parts = set(map(_part, fit.shared))
    replace(
        fit,
        missing=[name for name in fit.missing if not name.startswith(converted.may_start_afresh)],
        surplus=[name for name in fit.surplus if _part(name) in parts],
    ).require(f"The checkpoint does not fit {name_of_network}:", converted.remedy)
    network.load_state_dict({name: converted.tensors[name] for name in fit.shared}, strict=False)
    for part, count in Counter(map(_part, [*fit.surplus, *converted.left_out])).items():
        logger.warning("Left out %s (%s), which the imported model does not use.", part, counted(count, "tensor"))
    if afresh := dict.fromkeys(_part(name) for name in fit.missing if wanted[name].numel()):
        logger.warning(
            "The checkpoint lacks %s, which only training uses; fine-tuning starts these parts from random weights.",
            ", ".join(afresh),
        )


def _part(name: str) -> str:
    return name.partition(".")[0]
