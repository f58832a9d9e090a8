"""The settings of an icefall Zipformer, from its tensors' shapes and the options that a training checkpoint records."""

import logging
import math
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor

from descant.errors import DescantError

logger = logging.getLogger(__name__)

PUBLISHED_HEAD_DIMS = {"query_head_dim": 32, "value_head_dim": 12, "pos_head_dim": 4}
PUBLISHED_CTC_WEIGHT = 0.2
_OPTION_OF_SETTING = {
    "heads": "num_heads",
    "unmasked_dims": "encoder_unmasked_dim",
    "chunk_frames": "chunk_size",
    "left_frames": "left_context_frames",
} | {name: name for name in PUBLISHED_HEAD_DIMS}
_LAYER = re.compile(r"encoder\.encoders\.(\d+)\.(?:encoder\.)?layers\.(\d+)\.")


class StackSizes(ABC):
    """Reads sizes off a state dict. What shapes cannot tell comes from the user's `given` model settings, or else
    from the checkpoint's `options`, or else from the published models."""

    front_output: ClassVar[str]
    front_last_conv: ClassVar[str]

    def __init__(self, tensors: Mapping[str, Tensor], options: Mapping[str, Any], given: Mapping[str, Any]) -> None:
        self._tensors, self._options, self._given = tensors, options, given
        self._layers = {(int(found[1]), int(found[2])): found[0] for found in map(_LAYER.match, tensors) if found}
        self._stacks = range(len({stack for stack, _ in self._layers}))
        self.has_transducer = any(name.startswith("joiner.") for name in tensors)
        self.has_ctc = any(name.startswith("ctc_output.") for name in tensors)
        if not (self.has_transducer or self.has_ctc):
            raise DescantError(
                "The checkpoint has a Zipformer, but neither a transducer nor a CTC head.",
                "Import a speech recogniser; models for other tasks are not supported.",
            )
        self.vocab_size = self._size("joiner.output_linear.weight" if self.has_transducer else "ctc_output.1.weight", 0)

    def settings(self) -> dict[str, dict[str, Any]]:
        """The sections of the recognition task's settings that the checkpoint decides."""
        ctc_weight = self._ctc_weight_beside_transducer() if self.has_transducer else 1.0
        # The front end keeps a quarter of the bins, so its width leaves four counts open; 80 is the round one.
        bins = 4 * self._size(self.front_output, 1) // self._size(self.front_last_conv, 0) + 4
        return {
            "model": self._model() | self._transducer(),
            "features": {"mel_bins": (numbers_in(self._options.get("feature_dim")) or [bins])[0]},
            "loss": {"transducer": float(self.has_transducer), "ctc": ctc_weight * self.has_ctc},
        }

    def _ctc_weight_beside_transducer(self) -> float:
        recorded = self._options.get("ctc_loss_scale")
        return recorded if isinstance(recorded, float) and 0 < recorded < math.inf else PUBLISHED_CTC_WEIGHT

    @abstractmethod
    def _model(self) -> dict[str, Any]:
        """The encoder's part of that section."""

    def _transducer(self) -> dict[str, int]:
        if not self.has_transducer:
            return {}
        return {
            "decoder_dim": self._size("decoder.embedding.weight", 1),
            "joiner_dim": self._size("joiner.output_linear.weight", 1),
            "context_size": self._size("decoder.conv.weight", 2) if "decoder.conv.weight" in self._tensors else 1,
        }

    def _layer_counts(self) -> list[int]:
        return [sum(stack == each for each, _ in self._layers) for stack in self._stacks]

    def _per_stack(self, name: str, axis: int) -> list[int]:
        prefixes = (self._layers.get((stack, 0), f"encoder.encoders.{stack}.layers.0.") for stack in self._stacks)
        return [self._size(prefix + name, axis) for prefix in prefixes]

    def _size(self, name: str, axis: int) -> int:
        tensor = self._tensors.get(name)
        if tensor is None or tensor.ndim <= axis or not tensor.numel():
            raise DescantError(
                f"The checkpoint's {name} is {'missing' if tensor is None else f'shaped {tuple(tensor.shape)}'}.",
                "Import a whole model from one of icefall's Zipformer recipes, as training or export.py saved it.",
            )
        return tensor.shape[axis]


class Sizes(StackSizes):
    """Of today's Zipformer."""

    front_output, front_last_conv = "encoder_embed.out.weight", "encoder_embed.conv.7.weight"

    @property
    def causal(self) -> bool:
        return any(".causal_conv." in name for name in self._tensors)

    def _model(self) -> dict[str, Any]:
        return self._encoder() | self._attention() | self._chunks()

    def _encoder(self) -> dict[str, Any]:
        dims = self._per_stack("norm.bias", 0)
        depthwise = "depthwise_conv.chunkwise_conv" if self.causal else "depthwise_conv"
        downsamplers = (self._tensors.get(f"encoder.encoders.{stack}.downsample.bias") for stack in self._stacks)
        return {
            "causal": self.causal,
            "front_channels": [self._size(f"encoder_embed.conv.{number}.weight", 0) for number in "047"],
            "downsampling": [1 if bias is None else bias.numel() for bias in downsamplers],
            "layers": self._layer_counts(),
            "dims": dims,
            "unmasked_dims": self._stated(self._recorded(), "unmasked_dims") or list(map(_published_unmasked, dims)),
            "feedforward_dims": self._per_stack("feed_forward2.in_proj.weight", 0),
            "kernels": self._per_stack(f"conv_module1.{depthwise}.weight", 2),
            "pos_dim": self._per_stack("self_attn_weights.linear_pos.weight", 1)[0],
        }

    def _attention(self) -> dict[str, list[int]]:
        """Shapes give only the heads times each head's width."""
        positions = self._per_stack("self_attn_weights.linear_pos.weight", 0)
        projected = self._per_stack("self_attn_weights.in_proj.weight", 0)
        totals = {
            "query_head_dim": [(whole - part) // 2 for whole, part in zip(projected, positions, strict=True)],
            "value_head_dim": self._per_stack("self_attn1.in_proj.weight", 0),
            "pos_head_dim": positions,
        }
        heads = self._stated_heads(self._given, totals) or self._stated_heads(self._recorded(), totals)
        guessed, heads = not heads, heads or _likeliest_heads(totals)
        if any(
            count < 1 or total % count for each in totals.values() for total, count in zip(each, heads, strict=True)
        ):
            source = "The file does not say how many attention heads it has, and the usual sizes do not fit"
            raise DescantError(
                f"{source if guessed else f'These numbers of attention heads do not fit: {heads}'}. Each stack's must "
                f"divide its widths of queries, values and positions: {', '.join(map(str, totals.values()))}.",
                "Give icefall's --num-heads, one number for each stack, as in model.heads=[4,4,4,8,4,4].",
            )
        widths = {name: _quotients(each, heads) for name, each in totals.items()}
        if guessed and any(set(widths[name]) != {width} for name, width in PUBLISHED_HEAD_DIMS.items()):
            logger.warning(
                "The file does not say how many attention heads it has, and its sizes are not the published ones. "
                "Assuming model.heads=%s; if icefall's --num-heads was different, import again with that value.",
                str(heads).replace(" ", ""),
            )
        return {"heads": heads, **widths}

    def _stated_heads(self, stated: Mapping[str, Any], totals: dict[str, list[int]]) -> list[int]:
        implied = (_quotients(totals[name], widths) for name in totals if (widths := self._stated(stated, name)))
        return self._stated(stated, "heads") or next(implied, [])

    def _chunks(self) -> dict[str, list[int]]:
        recorded = {name: numbers_in(self._recorded()[name]) for name in ("chunk_frames", "left_frames")}
        return {name: choices for name, choices in recorded.items() if choices and self.causal}

    def _recorded(self) -> dict[str, Any]:
        return {name: self._options.get(option) for name, option in _OPTION_OF_SETTING.items()}

    def _stated(self, stated: Mapping[str, Any], name: str) -> list[int]:
        """A positive number for each stack, or nothing. One number serves all stacks."""
        numbers = numbers_in(stated.get(name))
        if numbers and (len(numbers) not in (1, len(self._stacks)) or min(numbers) < 1):
            raise DescantError(
                f"model.{name} is {numbers}, and the checkpoint has {len(self._stacks)} stacks.",
                "Give one positive number for each stack.",
            )
        return numbers * len(self._stacks) if len(numbers) == 1 else numbers


def _published_unmasked(dim: int) -> int:
    """As in the published models, whose stacks have 192 or 256, 384 or 512, and 768 channels."""
    return min(dim, 192 if dim <= 256 else 256 if dim <= 512 else 320)


def _likeliest_heads(totals: dict[str, list[int]]) -> list[int]:
    """For each stack, the number that most of the published widths imply; among equals, that of the queries."""
    heads = []
    for stack_totals in zip(*totals.values(), strict=True):
        pairs = zip(stack_totals, PUBLISHED_HEAD_DIMS.values(), strict=True)
        implied = [0 if total % width else total // width for total, width in pairs]
        heads.append(Counter(implied).most_common(1)[0][0] or implied[0])
    return heads


def _quotients(totals: list[int], divisors: list[int]) -> list[int]:
    return [total // divisor for total, divisor in zip(totals, divisors, strict=True)]


def numbers_in(value: Any) -> list[int]:
    """From a number, a list of them or icefall's "2,2,3"; nothing from anything else."""
    parts = value.split(",") if isinstance(value, str) else value if isinstance(value, list | tuple) else [value]
    try:
        return [int(part) for part in parts]
    except (TypeError, ValueError, OverflowError):
        return []
