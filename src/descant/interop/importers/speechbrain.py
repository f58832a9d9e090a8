"""SpeechBrain's ECAPA-TDNN, from its bare state dict, and what the importers of its speaker models share."""

import logging
import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from descant.errors import DescantError
from descant.interop.importers.base import Converted, Source
from descant.tasks.speaker.task import write_speakers

logger = logging.getLogger(__name__)

NETWORK = "SpeechBrain's ECAPA-TDNN"
FILE_IN_FOLDER: str | None = "embedding_model.ckpt"
USUAL_FILES = f"an {FILE_IN_FOLDER}"

Renames = tuple[tuple[str, Any], ...]
"""Patterns and their replacements, applied in turn, from SpeechBrain's names to ours."""

_RENAMES: Renames = (
    (r"^blocks\.0\.", "first."),
    (r"^blocks\.(\d+)\.", lambda found: f"blocks.{int(found[1]) - 1}."),
    (r"res2net_block\.blocks", "res2"),
    (r"se_block\.conv1\.conv", "squeeze"),
    (r"se_block\.conv2\.conv", "excite"),
    (r"shortcut\.conv", "shortcut"),
    (r"^mfa\.", "join."),
    (r"^asp\.tdnn\.", "attention."),
    (r"^asp\.conv\.conv", "energies"),
    (r"^asp_bn\.norm", "pooled_norm"),
    (r"^fc\.conv", "output"),
    (r"(conv|norm)\.\1", r"\1"),
)


def recognises(source: Source) -> bool:
    return "join.conv.weight" in renamed(source.checkpoint)


def convert(source: Source) -> Converted:
    weights = renamed(source.checkpoint)
    settings = _infer_sizes(weights)
    if "dilations" not in source.given("model"):
        dilations = ",".join(map(str, settings["model"]["dilations"]))
        logger.info("A checkpoint does not record its dilations. Assuming the recipe's: model.dilations=%s.", dilations)
    return speaker_model(source, weights, settings)


def speaker_model(source: Source, weights: Mapping[str, Tensor], settings: Mapping[str, Any]) -> Converted:
    if source.tokens:
        raise DescantError("A speaker model has no tokens.", "Leave out --tokens.")
    return Converted(
        task="speaker",
        settings=settings,
        tensors={f"encoder.{name}": tensor for name, tensor in weights.items()},
        write_files=lambda folder: write_speakers(folder, []),
        remedy="Leave the sizes to be read from the file. Grouped convolutions and changed layers cannot be imported. "
        "Of a run that diverged, import an earlier checkpoint.",
        may_start_afresh=("classifier.",),
    )


def renamed(checkpoint: Mapping[str, Any], renames: Renames = _RENAMES) -> dict[str, Tensor]:
    weights = {}
    for name, tensor in checkpoint.items():
        if isinstance(name, str) and isinstance(tensor, Tensor):
            name = name.removeprefix("module.")
            for pattern, replacement in renames:
                name = re.sub(pattern, replacement, name)
            weights[name] = tensor
    return weights


def weight_shape(weights: Mapping[str, Tensor], layer: str, axes: int, network: str) -> tuple[int, ...]:
    if (weight := weights.get(f"{layer}.weight")) is None or weight.ndim != axes or not weight.numel():
        kind = "linear layer" if axes == 2 else "convolution"
        raise DescantError(f"This {network} lacks the {kind} {layer}.", f"Give a whole {FILE_IN_FOLDER}.")
    return tuple(weight.shape)


def _infer_sizes(weights: Mapping[str, Tensor]) -> dict[str, dict[str, Any]]:
    def shape(layer: str) -> tuple[int, ...]:
        """(outputs, inputs, kernel)."""
        return weight_shape(weights, layer, 3, "ECAPA-TDNN")

    def count(pattern: str) -> int:
        return sum(re.fullmatch(pattern, name) is not None for name in weights)

    blocks = [f"blocks.{number}" for number in range(count(r"blocks\.\d+\.tdnn1\.conv\.weight"))]
    first, join, attention = shape("first.conv"), shape("join.conv"), shape("attention.conv")
    model = {
        "channels": [first[0], *(shape(f"{block}.tdnn1.conv")[0] for block in blocks), join[0]],
        "kernels": [first[2], *(shape(f"{block}.res2.0.conv")[2] for block in blocks), join[2]],
        "dilations": [*range(1, len(blocks) + 2), 1],
        "res2_groups": 1 + count(r"blocks\.0\.res2\.\d+\.conv\.weight"),
        "squeeze_dim": shape("blocks.0.squeeze")[0],
        "attention_dim": attention[0],
        "global_context": attention[1] != join[0],
        "embedding_dim": shape("output")[0],
    }
    return {"model": model, "features": {"mel_bins": first[1]}}
