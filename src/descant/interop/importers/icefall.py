"""Checkpoints of icefall's Zipformers, today's and the older one, as descant models. The tensors keep their names."""

import logging
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from descant.errors import DescantError
from descant.interop.importers.base import Converted, Source
from descant.interop.importers.icefall_older import OlderSizes, is_older, translated
from descant.interop.importers.icefall_sizes import Sizes
from descant.messages import counted
from descant.text.tokenizer import PlaceholderTokenizer, Tokenizer, import_tokenizer

logger = logging.getLogger(__name__)

NETWORK = "icefall's Zipformer"
USUAL_FILES = "a pretrained.pt or an epoch-N.pt"
FILE_IN_FOLDER: str | None = None

_ICEFALL_ENCODER = re.compile(r"(encoder\.)?encoder_embed\.|encoder\.encoders\.\d+\.(encoder\.)?layers\.")
_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+")
# Only the training loss reads these, so a model without them still decodes.
_DISPENSABLE = ("simple_am_proj.", "simple_lm_proj.")
# icefall's attention decoder is not ours, though it goes by the same name.
_FOREIGN = "attention_decoder."


def recognises(source: Source) -> bool:
    """True for any of icefall's encoders, so that `convert` can name those that it refuses."""
    return any(map(_ICEFALL_ENCODER.match, _tensors(source.checkpoint)))


def convert(source: Source) -> Converted:
    tensors = _tensors(source.checkpoint)
    if older := is_older(tensors):
        tensors = translated(tensors)
    else:
        _refuse_other_networks(tensors)
    sizes = (OlderSizes if older else Sizes)(tensors, source.checkpoint, source.given("model"))
    return Converted(
        task="recognition",
        settings=sizes.settings(),
        tensors={name: tensor for name, tensor in tensors.items() if not name.startswith(_FOREIGN)},
        write_files=lambda folder: _tokenizer(source.tokens, sizes.vocab_size).save(folder),
        remedy="Leave out settings that contradict its shapes. Adapters, LoRA and other changed networks cannot be "
        "imported, nor can a run that diverged.",
        may_start_afresh=_DISPENSABLE,
        left_out=[name for name in tensors if name.startswith(_FOREIGN)],
    )


def _tensors(checkpoint: Mapping[Any, Any]) -> dict[str, Tensor]:
    """The state dict, from under "model" or from the top, without the prefixes of DDP and torch.compile."""
    state = checkpoint.get("model")
    entries = (state if isinstance(state, Mapping) else checkpoint).items()
    return {_WRAPPERS.sub("", str(name)): value for name, value in entries if isinstance(value, Tensor)}


def _refuse_other_networks(names: Collection[str]) -> None:
    if not any(".self_attn_weights." in name for name in names):
        raise DescantError(
            "This icefall checkpoint holds no Zipformer, but a Conformer, an LSTM or the like.",
            "Import a model from icefall's `zipformer` recipe, or from one of pruned_transducer_stateless7*.",
        )


def _tokenizer(tokens: Path | None, vocab_size: int) -> Tokenizer:
    if tokens is None:
        logger.warning("Without --tokens the model can encode and be fine-tuned, but cannot transcribe.")
        return PlaceholderTokenizer(vocab_size)
    tokenizer = import_tokenizer(tokens)
    if len(tokenizer) != vocab_size:
        raise DescantError(
            f"{tokens} has {counted(len(tokenizer), 'token')}, but the checkpoint was trained with {vocab_size}.",
            f"Give the tokens.txt or bpe.model that came with it, often in data/lang_bpe_{vocab_size}.",
        )
    tokenizer.warn_of_guessed_splits()
    return tokenizer
