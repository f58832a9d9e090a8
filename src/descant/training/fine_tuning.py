"""Starting a run from another model's weights."""

import logging
from pathlib import Path

from descant.errors import DescantError
from descant.messages import list_some
from descant.settings import differences
from descant.training.checkpoints import find_model
from descant.training.model_folder import Model, read_weights

logger = logging.getLogger(__name__)

NAMED_TENSORS = 20


def initialise_from(source: Path, model: Model) -> dict[str, list[str]]:
    """Copy what still applies. Returns the names of the tensors kept, reset, and left unused in the source."""
    weights, bound = read_weights(find_model(source))
    own = model.task.model.state_dict()
    conflicts = differences(bound, model.bound_settings())
    afresh = model.task.vocabulary_tensors if conflicts.pop("vocabulary", None) else ()
    kept = [name for name in own if name in weights and not name.startswith(afresh)]
    misfits = [name for name in kept if weights[name].shape != own[name].shape]
    if misfits or not kept or any(name.startswith("features.") for name in conflicts):
        lines = list(conflicts.values()) or [
            f"  {name}: was {tuple(weights[name].shape)}, is now {tuple(own[name].shape)}"
            for name in misfits[:NAMED_TENSORS]
        ]
        raise DescantError(
            f"The weights of {source} do not fit this recipe:\n" + ("\n".join(lines) or "  they share no tensor"),
            "Use the recipe that trained them; a run records it in config.yaml.",
        )
    model.task.model.load_state_dict({name: weights[name] for name in kept}, strict=False)
    reset = [name for name in own if name not in kept]
    unused = [name for name in weights if name not in own]
    parts = ", ".join(dict.fromkeys(name.partition(".")[0] for name in kept))
    logger.info("Kept %d tensors from %s, in: %s.", len(kept), source, parts)
    for label, names in (("Reset, for the new vocabulary" if afresh else "Reset", reset), ("Not used", unused)):
        if names:
            logger.info("%s: %s.", label, list_some(names))
    return {"kept": kept, "reset": reset, "unused": unused}
