"""A learner's tensors in a checkpoint.

The flat buffer and the optimiser's state are laid out in the order in which the task builds its parameters. That order
is stored with them, so that each part finds its parameter again if the task's code has been rearranged.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from descant import pulse
from descant.storage.fit import Fit
from descant.storage.layout import STATE_TENSORS_FILE
from descant.storage.model_folder import read_tensors, read_weights, write_tensors
from descant.training.adapters import adapted_weights
from descant.training.optim.flat import BLOCK
from descant.training.step.learner import Learner

logger = logging.getLogger(__name__)

ORDER = "parameters"
"""The key of the names in the file's notes. Their shapes are those in the weights file."""


def save_learner(learner: Learner, checkpoint: Path) -> None:
    write_tensors(checkpoint / STATE_TENSORS_FILE, stored_state(learner), {ORDER: learner.flat.names})


def stored_state(learner: Learner) -> dict[str, Tensor]:
    """The live tensors that a checkpoint holds beside its model."""
    return learner.state() | {f"unmerged.{name}": each for name, each in adapted_weights(learner.model).items()}


def learning_parameters(checkpoint: Path) -> list[str]:
    return read_tensors(checkpoint / STATE_TENSORS_FILE)[1].get(ORDER, [])


@torch.no_grad()
def restore_learner(learner: Learner, checkpoint: Path) -> None:
    """Through the host, so that it does not matter which device saved it."""
    pulse.beat("loading the checkpoint")
    stored, notes = read_tensors(checkpoint / STATE_TENSORS_FILE)
    weights, _ = read_weights(checkpoint)
    live, flat = stored_state(learner), learner.flat
    # Checkpoints of format 1 did not average the buffers, so their mean starts from the latest values.
    stored = {f"average.{name}": stored[name] for name in stored if f"average.{name}" in live} | stored
    refusal = (
        f"The checkpoint {checkpoint} does not fit the model:",
        "Restore the task's code as it was, or start a new run with another --out.",
    )
    Fit.of(weights, learner.model.state_dict()).require(*refusal)
    sizes = {name: each.numel() for name, each in learner.model.named_parameters() if each.numel()}
    if ORDER in notes:
        order = notes[ORDER]
    else:
        replace(Fit.of(stored, live), unusable=()).require(*refusal)
        order = _order_by_content(stored, weights, list(sizes))
    if order is None:
        logger.warning(
            "%s does not name its parameters, and their order cannot be told from their values. "
            "The run resumes correctly only if the task builds the parameters in the same order as before.",
            checkpoint,
        )
        order = list(sizes)
    # Earlier releases kept frozen parameters in the flat buffer too.
    learning = [name for name in order if name not in learner.frozen]
    # Equal state dicts do not vouch for this: a buffer may have become a parameter, or a tie have changed.
    Fit.of(*(dict.fromkeys(names, torch.empty(0)) for names in (learning, flat.names))).require(*refusal)
    if learning != flat.names:
        logger.info("The task builds its parameters in another order than before. Each is restored by its name.")
    if order != flat.names:
        stored |= _rearranged(stored, {name: sizes[name] for name in order}, learner)
    Fit.of(stored, live).require(*refusal)
    for name, parameter in learner.frozen.items():
        parameter.copy_(weights[name])
    for name, tensor in live.items():
        tensor.copy_(stored[name])
    learner.buffers.begin_step()


def _rearranged(stored: Mapping[str, Tensor], sizes: Mapping[str, int], learner: Learner) -> dict[str, Tensor]:
    """Those of `stored` that are laid out for parameters of these `sizes`, in the layout that the learner has."""
    place = {name: number for number, name in enumerate(sizes)}
    counts = [math.ceil(size / BLOCK) for size in sizes.values()]
    former_blocks = torch.arange(sum(counts)).split(counts)
    tensors = torch.tensor([place[name] for name in learner.flat.names])
    blocks = torch.cat([former_blocks[number] for number in tensors])
    rows = dict.fromkeys(learner.state_by_block(), blocks) | dict.fromkeys(learner.state_by_tensor(), tensors)
    return {name: stored[name][index] for name, index in rows.items() if name in stored}


def _order_by_content(
    stored: Mapping[str, Tensor], weights: Mapping[str, Tensor], names: list[str]
) -> list[str] | None:
    """For formats 1 and 2, whose weights file holds by name what one of the flat buffers holds in order.

    Parameters with the very same values cannot be told apart, and keep their present order among themselves.
    """
    if not weights.keys() >= set(names):
        return None
    delivered = _as_blocks(stored["average.mean" if stored["average.count"] else "parameters.values"])
    blocks = {name: _as_blocks(weights[name]) for name in names}
    if torch.equal(torch.cat(list(blocks.values())), delivered):
        return names
    by_first_block = defaultdict(list)
    # The longest first, since a short constant tensor also matches the start of a long one.
    for name in sorted(names, key=lambda name: -len(blocks[name])):
        by_first_block[blocks[name][0].numpy().tobytes()].append(name)
    order, rest = [], delivered
    while len(rest):
        candidates = by_first_block[rest[0].numpy().tobytes()]
        found = next((name for name in candidates if torch.equal(blocks[name], rest[: len(blocks[name])])), None)
        if found is None:
            return None
        candidates.remove(found)
        order.append(found)
        rest = rest[len(blocks[found]) :]
    return order


def _as_blocks(tensor: Tensor) -> Tensor:
    """(blocks, BLOCK). Adding zero gives all zeros one sign, which those in the gaps need not have."""
    return functional.pad(tensor.flatten(), (0, -tensor.numel() % BLOCK)).view(-1, BLOCK) + 0.0
