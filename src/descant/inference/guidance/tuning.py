"""Choosing the weights of hot words and language models on a dev set, from one pass of the encoder."""

import hashlib
import logging
import shutil
import tempfile
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import safetensors.torch
from torch import Tensor

from descant.data.batch import Batch
from descant.data.index import Utterance
from descant.errors import DescantError
from descant.files import explain_write_errors
from descant.inference.loaded import LoadedModel
from descant.tasks.abilities import TakesGuide

logger = logging.getLogger(__name__)

CANDIDATES = {
    "lm_weight": (0.0, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0, 1.4, 2.0),
    "lm_bonus": (-1.0, 0.0, 1.0, 2.0, 3.0, 5.0),
    "lodr_weight": (0.0, 0.25, 0.5, 0.75, 1.0),
    "hot_word_weight": (0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0),
}
ROUNDS = 3

Encode = Callable[[Batch], tuple[Tensor, Tensor]]
Model = TypeVar("Model", bound=LoadedModel)
Weights = dict[str, float]
Rate = Callable[[Sequence[str]], tuple[float, ...]]


def tune(model: Model, utterances: Sequence[Utterance], source: str | Path, rate: Rate) -> tuple[Model, Weights]:
    """The weights whose texts `rate` lowest, and the model with them.

    One weight is varied at a time, and a tie changes nothing.
    """
    unused = model.knowledge.settings_not_in_use()
    if not (names := [name for name in CANDIDATES if f"search.{name}" not in unused]):
        raise DescantError("There are no weights to tune.", "Add --lm or --hot-words.")
    remembering = encoding_once(model)
    start = model.knowledge.with_defaults(model.asked_search)
    best, rates = {name: getattr(start, name) for name in names}, dict[tuple[float, ...], tuple[float, ...]]()

    def rate_of(weights: Weights) -> tuple[float, ...]:
        if (key := tuple(weights.values())) not in rates:
            predictions = remembering.guided(model.knowledge, weights).predict_all(utterances, source)
            rates[key] = rate([each.text for each in predictions])
            logger.info("%s  error rate %.2f", as_settings(weights), rates[key][0])
        return rates[key]

    for _ in range(ROUNDS):
        for name in names:
            best = min([best, *(best | {name: value} for value in CANDIDATES[name])], key=rate_of)
    return model.guided(model.knowledge, best), best


def as_settings(weights: Weights) -> str:
    return " ".join(f"search.{name}={value:g}" for name, value in weights.items())


def encoding_once(model: Model) -> Model:
    """The same model, which remembers the encoder's output for each batch, as do those that are made from it."""
    if "encode_batch" in vars(model.task):
        return model
    remembering = model.guided(model.knowledge, {})
    vars(remembering.task)["encode_batch"] = _once(model.offering(TakesGuide, "a recogniser").encode_batch)
    return remembering


def _once(encode: Encode) -> Encode:
    """On disk, since the output for a dev set of hours has gigabytes."""
    folder = Path(tempfile.mkdtemp(prefix="descant-tune-"))

    def remembered(batch: Batch) -> tuple[Tensor, Tensor]:
        content = b"".join(part.cpu().numpy().tobytes() for part in (batch.lengths, batch.audio))
        file = folder / hashlib.blake2b(content, digest_size=16).hexdigest()
        if not file.exists():
            encoded, frames = encode(batch)
            with explain_write_errors(file):
                file.write_bytes(safetensors.torch.save({"encoded": encoded.contiguous(), "frames": frames.clone()}))
        stored = safetensors.torch.load_file(file, str(batch.audio.device))
        return stored["encoded"], stored["frames"]

    weakref.finalize(remembered, shutil.rmtree, folder, ignore_errors=True)
    return remembered
