"""Training and scoring a language model."""

import json
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from descant import pulse
from descant.controls import Controls
from descant.data.batch import Batch
from descant.data.index import Index, Utterance
from descant.data.index.hold_out import MAX_UTTERANCES, MIN_CORPUS
from descant.errors import DescantError
from descant.files import read_yaml
from descant.formats import check_format
from descant.models.language_model import LstmLanguageModel
from descant.search.token_model import TokenModel
from descant.settings import validate
from descant.tasks.language_model.settings import SIZES, LanguageModelSettings, LstmSettings
from descant.tasks.task import Loss, Score, Task
from descant.text.tokenizer import announce_notation, build_tokenizer, count_units, load_tokenizer
from descant.text.units import BLANK_ID, SOS_EOS_ID, SPECIAL_PIECES

logger = logging.getLogger(__name__)

SIZES_FILE = "sizes.json"
SIZES_FORMAT = 1
UNKNOWN_SHARE = 0.05
"""Much text has a few characters that the recogniser cannot write. More than this suggests another case or script."""
_MAX_EXPONENT = 700


class SentenceScore(NamedTuple):
    loss: float
    """The negative log-likelihood of its tokens and its end."""
    tokens: int


class LanguageModel(Task):
    settings_type = LanguageModelSettings
    reads_audio = False
    model: LstmLanguageModel
    vocabulary_tensors = ("embedding.", "output_bias")

    @classmethod
    def hold_out(
        cls, settings: LanguageModelSettings, train: Index, dev: Index | None, share: float, rng: np.random.Generator
    ) -> np.ndarray:
        if dev is not None or not share or len(train) < MIN_CORPUS:
            return np.zeros(0, int)
        return np.sort(rng.choice(len(train), min(math.ceil(share * len(train)), MAX_UTTERANCES), replace=False))

    @classmethod
    def prepare(cls, settings: LanguageModelSettings, index: Index, folder: Path) -> None:
        if not settings.text.tokenizer:
            raise DescantError(
                "A language model needs the tokens of the recogniser that it is for.",
                "Add text.tokenizer=RECOGNISER: a run, a model's folder, a Hugging Face name or a tokenizer's file.",
            )
        tokenizer = build_tokenizer(settings.text, index.texts)
        tokenizer.warn_of_guessed_splits()
        announce_notation(tokenizer)
        tokenizer.save(folder)
        characters = sum(sum(map(len, texts)) for texts in index.texts())
        sizes = next(sizes for most, sizes in SIZES.items() if characters <= most).model_dump()
        sizes |= settings.model.model_dump(exclude_none=True)
        (folder / SIZES_FILE).write_text(json.dumps({"format": SIZES_FORMAT, **sizes}) + "\n")
        chosen = " ".join(f"model.{name}={value:g}" for name, value in sizes.items())
        logger.info("For %s characters of text, the network has %s.", f"{characters:,}", chosen)

    def __init__(self, settings: LanguageModelSettings, folder: Path) -> None:
        self.settings = settings
        self.tokenizer = load_tokenizer(folder).with_normalisation(settings.text.normalisation)
        self.vocabulary = f"{len(self.tokenizer)} tokens, fingerprint {self.tokenizer.vocabulary_fingerprint[:16]}"
        # An imported list of pieces may have an ordinary one in that place. No text encodes to the blank.
        has_end = self.tokenizer.pieces[SOS_EOS_ID] == SPECIAL_PIECES[SOS_EOS_ID]
        sizes = _read_sizes(folder / SIZES_FILE) | settings.model.model_dump(exclude_none=True)
        self.model = LstmLanguageModel(len(self.tokenizer), SOS_EOS_ID if has_end else BLANK_ID, **sizes)
        self.token_model: TokenModel = self.model

    def lacks(self, index: Index) -> str | None:
        tokenizer, counts = self.tokenizer, count_units(self.tokenizer, index.texts())
        lost = [each for each in counts if tokenizer.decode(tokenizer.encode(each)) != tokenizer.clean(each)]
        share = sum(counts[each] for each in lost) / max(1, sum(counts.values()))
        return (
            f"{share:.0%} of the text, such as {max(lost, key=counts.__getitem__)!r}" if share > UNKNOWN_SHARE else None
        )

    def targets(self, utterance: Utterance) -> Sequence[int]:
        return self.tokenizer.encode(utterance.text)

    def sizes(self, index: Index) -> np.ndarray:
        def count(texts: list[str]) -> np.ndarray:
            pulse.beat("counting tokens")
            return np.fromiter(map(len, self.tokenizer.encode_batch(texts)), np.int32, len(texts))

        name = f"sentence lengths {self.tokenizer.fingerprint}"
        return index.derived(name, lambda: np.concatenate(list(map(count, index.texts())))[:, None])

    def loss(self, batch: Batch, controls: Controls) -> Loss:
        losses = self.model(batch.tokens, batch.token_lengths)
        return Loss((losses * batch.weights).sum(), ((batch.token_lengths + 1) * batch.weights).sum())

    def predict(self, batch: Batch) -> list[SentenceScore]:
        losses = self.model(batch.tokens, batch.token_lengths)
        return list(map(SentenceScore, losses.tolist(), batch.token_lengths.tolist()))

    def score(self, utterances: Sequence[Utterance], predictions: Sequence[SentenceScore]) -> Score:
        """The perplexity is that of a token, and the end of a sentence counts as one."""
        if not (scored := [each for each in predictions if each.tokens]):
            raise DescantError("No sentence is left to score after normalisation.", "Check the text.* settings.")
        tokens = sum(each.tokens + 1 for each in scored)
        mean = math.fsum(each.loss for each in scored) / tokens
        return Score({"perplexity": math.exp(min(mean, _MAX_EXPONENT)), "sentences": len(scored), "tokens": tokens})


def _read_sizes(file: Path) -> dict:
    values = read_yaml(file)
    check_format(values.pop("format", None), SIZES_FORMAT, file)
    sizes = validate(LstmSettings, values, str(file)).model_dump()
    if None in sizes.values():
        raise DescantError(f"{file} is damaged.", "Copy it again from its run.")
    return sizes
