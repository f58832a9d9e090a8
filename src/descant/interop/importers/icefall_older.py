"""What sets the checkpoints of icefall's older Zipformer (`pruned_transducer_stateless7*`) apart from today's."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from torch import Tensor

from descant.errors import DescantError
from descant.interop.importers.icefall_sizes import StackSizes, numbers_in
from descant.models.encoders.zipformer1.settings import POSITION_DIM
from descant.search.chunks import NO_LIMIT
from descant.settings import Settings, validate

PUBLISHED_UNMASKED_DIM = 256
MOST_CHUNK_SIZES = 512


class _Stated(Settings):
    causal: bool | None


def is_older(names: Collection[str]) -> bool:
    return any(name.endswith(".pooling.proj.weight") for name in names)


def translated(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Without the Balancers' counts of steps, and with the pointwise convolutions as matrices."""
    if any(name.startswith("lconv.") for name in tensors):
        raise DescantError(
            "This checkpoint is of icefall's recipe that skips blank frames, whose transducer gets a different input.",
            "Import a model from pruned_transducer_stateless7, or from its _ctc, _bbpe or _streaming recipe.",
        )
    own = {
        name: tensor.squeeze(2) if ".pointwise_conv" in name and tensor.ndim == 3 else tensor
        for name, tensor in tensors.items()
        if not name.endswith(".count")
    }
    if "decoder.embedding.weight" in own and "decoder.conv.weight" not in own:
        # That decoder ends in a ReLU even if it is only a table, where descant's has none.
        own["decoder.embedding.weight"] = own["decoder.embedding.weight"].relu()
    return own


class OlderSizes(StackSizes):
    front_output, front_last_conv = "encoder.encoder_embed.out.weight", "encoder.encoder_embed.conv.6.weight"

    def settings(self) -> dict[str, dict[str, Any]]:
        chunk = [frames // 2 for frames in numbers_in(self._options.get("decode_chunk_len"))]
        return super().settings() | ({"search": {"chunk_frames": chunk[0]}} if chunk and self._causal() else {})

    def _model(self) -> dict[str, Any]:
        dims, factors = self._per_stack("pooling.proj.weight", 0), [self._factor(stack) for stack in self._stacks]
        unmasked = numbers_in(self._options.get("encoder_unmasked_dims"))
        sizes = {
            "front_channels": [self._size(f"encoder.encoder_embed.conv.{number}.weight", 0) for number in "036"],
            "downsampling": factors,
            "layers": self._layer_counts(),
            "dims": dims,
            "unmasked_dims": unmasked or [min(dim, PUBLISHED_UNMASKED_DIM) for dim in dims],
            "attention_dims": [2 * rows for rows in self._per_stack("self_attn.in_proj2.weight", 0)],
            "feedforward_dims": self._per_stack("feed_forward1.in_proj.weight", 0),
            "heads": [rows // POSITION_DIM for rows in self._per_stack("self_attn.linear_pos.weight", 0)],
            "kernels": self._per_stack("conv_module1.depthwise_conv.weight", 2),
        }
        chunks = self._chunks(math.lcm(2, *factors))
        return {"encoder": "zipformer1", "causal": self._causal(), "zipformer1": sizes | chunks}

    def _factor(self, stack: int) -> int:
        name = f"encoder.encoders.{stack}.upsample.bias"
        return self._size(name, 0) if name in self._tensors else 1

    def _causal(self) -> bool:
        """Both kinds have the same tensors, and the wrong one would run without an error."""
        stated = validate(_Stated, {"causal": self._given.get("causal")}, "the command", "model.").causal
        recorded = "short_chunk_size" in self._options if "encoder_dims" in self._options else stated
        if recorded is None:
            raise DescantError(
                "This is icefall's older Zipformer, and the file does not say whether it was trained for streaming.",
                "Add model.causal=true if its recipe has `streaming` in its name, or else model.causal=false. "
                "The wrong value gives wrong text.",
            )
        if stated not in (None, recorded):
            raise DescantError(
                f"The checkpoint records that it was {'' if recorded else 'not '}trained for streaming.",
                "Leave out model.causal.",
            )
        return recorded

    def _chunks(self, multiple: int) -> dict[str, Any]:
        """icefall draws any size up to the short one, or a quarter of the time none."""
        chunks: dict[str, Any] = {}
        if longest := numbers_in(self._options.get("short_chunk_size")):
            sizes = range(multiple, max(longest[0], multiple) + 1, multiple)[:MOST_CHUNK_SIZES]
            chunks["chunk_frames"] = [*sizes, *[NO_LIMIT] * math.ceil(len(sizes) / 3)]
        if left := numbers_in(self._options.get("num_left_chunks")):
            chunks["left_chunks"] = max(left[0], NO_LIMIT)
        return chunks
