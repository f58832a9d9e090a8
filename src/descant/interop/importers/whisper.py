"""Whisper, as `transformers` saves it."""

import logging
import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from descant.errors import DescantError
from descant.features import whisper_mel
from descant.interop.importers.base import Converted, Source
from descant.interop.importers.hub import CONFIG_FILE
from descant.interop.importers.whisper_tokens import Vocabulary
from descant.models.encoders.whisper import DETECT
from descant.text.whisper_languages import language_code

logger = logging.getLogger(__name__)

NETWORK = "Whisper"
USUAL_FILES = "Whisper's name or folder"
FILE_IN_FOLDER: str | None = None

_SIZES = {
    "dim": "d_model",
    "layers": "encoder_layers",
    "heads": "encoder_attention_heads",
    "feedforward_dim": "encoder_ffn_dim",
    "positions": "max_source_positions",
    "decoder_layers": "decoder_layers",
    "decoder_heads": "decoder_attention_heads",
    "decoder_feedforward_dim": "decoder_ffn_dim",
    "decoder_positions": "max_target_positions",
}
_FIXED: dict[str, dict[str, object]] = {
    CONFIG_FILE: {"activation_function": "gelu"},
    "preprocessor_config.json": {
        "sampling_rate": whisper_mel.SAMPLE_RATE,
        "n_fft": whisper_mel.FFT_SAMPLES,
        "hop_length": whisper_mel.HOP_SAMPLES,
    },
}
"""What all published models have in common, and descant has no setting for."""
_NAMES = {
    "decoder": "attention_decoder",
    "conv1": "first",
    "conv2": "second",
    "embed_tokens": "embedding",
    "layer_norm": "norm",
    "self_attn": "attention",
    "self_attn_layer_norm": "attention.norm",
    "encoder_attn": "cross",
    "encoder_attn_layer_norm": "cross.norm",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "output",
    "final_layer_norm": "feed_forward.norm",
    "fc1": "feed_forward.up",
    "fc2": "feed_forward.down",
}
_EMBEDDING, _OUTPUT = "attention_decoder.embedding.weight", "proj_out.weight"
_REMEDY = "Give a Whisper for transcription as `transformers` saves it, with any adapters merged."


def recognises(source: Source) -> bool:
    return source.beside(CONFIG_FILE).get("model_type") == "whisper"


def convert(source: Source) -> Converted:
    _refuse_other_networks(source)
    config = source.beside(CONFIG_FILE)
    generation = config | source.beside("generation_config.json")
    tensors = {_renamed(str(name)): each for name, each in source.checkpoint.items() if isinstance(each, Tensor)}
    embedding = _tied_embedding(tensors, source)
    vocabulary = Vocabulary(source.tokens or source.path.parent, len(embedding))
    languages = vocabulary.languages if generation.get("is_multilingual", vocabulary.is_multilingual) else []
    tensors[_EMBEDDING] = embedding[vocabulary.text_rows]
    tensors["attention_decoder.prompts"] = embedding[vocabulary.prompt_rows(languages)]
    whisper = {ours: config[theirs] for ours, theirs in _SIZES.items() if theirs in config} | {
        "languages": languages,
        "language": _language(generation, vocabulary) if languages else DETECT,
        "alignment_heads": _alignment_heads(generation),
        "suppressed": vocabulary.pieces(_listed(generation, "suppress_tokens")),
    }
    return Converted(
        task="recognition",
        settings={
            "features": {"mel_bins": config.get("num_mel_bins", 80)},
            "model": {"encoder": "whisper", "attention_decoder": "whisper", "whisper": whisper},
            "loss": {"transducer": 0, "attention": 1},
            "search": {"method": "greedy"},
        },
        tensors=tensors,
        write_files=vocabulary.tokenizer.save,
        remedy=f"Leave out settings that contradict its shapes. {_REMEDY}",
    )


def _refuse_other_networks(source: Source) -> None:
    for file, fixed in _FIXED.items():
        found = source.beside(file)
        for name, value in fixed.items():
            if found.get(name, value) != value:
                raise DescantError(
                    f"{source.path.with_name(file)} has {name}={found[name]}, and descant's Whisper has {value}.",
                    "Give a model whose network and features are those of OpenAI's.",
                )


def _renamed(name: str) -> str:
    name = re.sub(r"embed_positions\.weight$", "positions", name.removeprefix("model."))
    return ".".join(_NAMES.get(part, part) for part in name.split("."))


def _tied_embedding(tensors: dict[str, Tensor], source: Source) -> Tensor:
    """It is the output layer too, and a file may hold it under either name or both."""
    output = tensors.pop(_OUTPUT, None)
    if (embedding := tensors.get(_EMBEDDING, output)) is None or embedding.ndim != 2:
        raise DescantError(f"{source.path} has no decoder.", _REMEDY)
    if output is not None and not torch.equal(embedding, output):
        raise DescantError(f"The output layer in {source.path} is not tied to the embedding.", _REMEDY)
    return embedding


def _listed(generation: Mapping[str, Any], name: str) -> list[Any]:
    return values if isinstance(values := generation.get(name), list) else []


def _language(generation: Mapping[str, Any], vocabulary: Vocabulary) -> str:
    """The one that a fine-tuned model was saved with: by its code, by its English name, or as a forced token."""
    if not (stated := str(generation.get("language") or "").strip("<|>")):
        forced = _listed(generation, "forced_decoder_ids")
        return next((code for code in vocabulary.languages if [1, vocabulary.row(code)] in forced), DETECT)
    if (code := language_code(stated)) in vocabulary.languages:
        return code
    logger.warning(
        "The model was saved for the language %r, which its tokenizer does not list. The language is detected for "
        "each utterance, unless model.whisper.language or --language gives its code.",
        stated[:40],
    )
    return DETECT


def _alignment_heads(generation: Mapping[str, Any]) -> list[Any]:
    """A distilled model may list those of its teacher, which has more layers."""
    pairs, layers = _listed(generation, "alignment_heads"), generation.get("decoder_layers")
    fits = isinstance(layers, int) and all(
        isinstance(each, list) and each and each[0] in range(layers) for each in pairs
    )
    return pairs if fits else []
