"""Giving a loaded recogniser hot words, a language model or an n-best list, and tuning their weights."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from descant.api.evaluation import read_references, score_texts
from descant.arguments import AnyPath, user_path
from descant.errors import DescantError
from descant.inference.guidance import tuning
from descant.inference.guidance.knowledge import HotWordList, hot_word_file, read_hot_words
from descant.inference.guidance.language_models import LanguageModel, open_language_model
from descant.inference.guidance.tuning import Model
from descant.inference.transcription import recogniser
from descant.interop.importers.pretrained import imported
from descant.tasks.abilities import TakesGuide
from descant.text.hot_words import spell_hot_words

logger = logging.getLogger(__name__)


def with_search(
    model: Model, hot_words: HotWordList | None, lm: AnyPath | None, lodr: AnyPath | None, nbest: int | None
) -> Model:
    if hot_words is None and lm is None and lodr is None and nbest is None:
        return model
    if not isinstance(recogniser(model), TakesGuide):
        raise DescantError(
            f"The task {type(model.task).__name__} takes no hot words, language model or n-best list.",
            "Leave them out, or give the task the members of descant.tasks.abilities.TakesGuide.",
        )
    knowledge, files = model.knowledge, list(model.knowledge.files)
    if lodr is not None and lm is None and knowledge.lm is None:
        raise DescantError("--lodr corrects a language model, and there is none.", "Add --lm.")
    if hot_words is not None:
        phrases = read_hot_words(hot_words)
        if file := hot_word_file(hot_words):
            files.append(file)
            if not phrases:
                logger.warning("%s has no hot words in it.", file)
        knowledge = replace(knowledge, hot_words=spell_hot_words(phrases, model.vocabulary))

    def opened(file: AnyPath, units: str) -> LanguageModel:
        files.append(user_path(file))
        return open_language_model(imported(files[-1]), model.vocabulary, units, model.device, model.trust_task)

    if lm is not None:
        knowledge = replace(knowledge, lm=opened(lm, model.asked_search.lm_units))
    if lodr is not None:
        knowledge = replace(knowledge, lodr=opened(lodr, "auto"))
    return model.guided(replace(knowledge, files=tuple(files)), {} if nbest is None else {"nbest": nbest})


def tune(model: Model, manifest: str | Path) -> tuple[Model, dict[str, float]]:
    """The tuned model, and its weights by the names of their settings."""
    tokenizer, utterances = recogniser(model).tokenizer, read_references(model, manifest)

    def rate(texts: Sequence[str]) -> tuple[float, float]:
        rates = score_texts(utterances, texts, tokenizer)
        return next(iter(rates.values())), rates["cer"]

    tuned, weights = tuning.tune(model, utterances, manifest, rate)
    logger.info("To use the best weights, add: %s", tuning.as_settings(weights))
    return tuned, {f"search.{name}": value for name, value in weights.items()}
