"""Faults of the references that would make an error rate mislead: missing text, other case, punctuation."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from descant.data.utterance import Utterance
from descant.errors import DescantError
from descant.messages import counted, format_duration
from descant.scoring.error_rates import ErrorCounts, count_errors, count_word_errors
from descant.scoring.texts import comparable_texts
from descant.text.normalisation import Normalisation
from descant.text.units import Tokenizer

logger = logging.getLogger(__name__)

# A second figure is shown if it is lower by both of these.
NOTABLE_POINTS = 0.5
NOTABLE_SHARE = 0.05


def check_references(utterances: Sequence[Utterance], manifest: str | Path, tokenizer: Tokenizer) -> None:
    empty = [utterance for utterance in utterances if not tokenizer.clean(utterance.text)]
    if len(empty) == len(utterances):
        raise DescantError(
            f"{manifest} has no transcripts, so there is nothing to score against.",
            "Give each utterance its `text`. For the model's text alone, use `descant transcribe MODEL AUDIO...`.",
        )
    if empty:
        logger.warning(
            "%s empty (of %d; %s of audio), such as that of %r. Each word that the model writes there is an error.",
            counted(len(empty), "reference is", "references are"),
            len(utterances),
            format_duration(sum(utterance.duration for utterance in empty)),
            empty[0].id,
        )


def rates_if_normalised(
    utterances: Sequence[Utterance], texts: Sequence[str], tokenizer: Tokenizer, rates: Mapping[str, float]
) -> dict[str, float]:
    """The leading rate and `cer` without case and punctuation, with a notice, if those make much of `rates`."""
    if (name := next(iter(rates), None)) not in ("wer", "mer"):
        return {}
    pairs = comparable_texts(utterances, texts, tokenizer, quietly=True)

    def total(settings: Mapping[str, str], count: Callable[[str, str], ErrorCounts] = count_word_errors) -> ErrorCounts:
        apply = Normalisation.model_validate(settings).apply
        return sum((count(apply(reference), apply(hypothesis)) for reference, hypothesis in pairs), ErrorCounts())

    choices = {"case": "upper" if "".join(texts).isupper() else "lower", "punctuation": "remove"}
    apply = Normalisation.model_validate(choices).apply
    if all(apply(text) == text for pair in pairs for text in pair):
        return {}
    plain = getattr(total(choices), name)
    if rates[name] - plain < max(NOTABLE_POINTS, NOTABLE_SHARE * rates[name]):
        return {}
    alone = [key for key, value in choices.items() if getattr(total({key: value}), name) <= plain]
    causes = alone[:1] or list(choices)
    logger.warning(
        "The references and the model's text differ in %s: %s is %.2f as they are written, and %.2f without that. "
        "To score so, add %s.",
        " and ".join("letter case" if cause == "case" else cause for cause in causes),
        name,
        rates[name],
        plain,
        " ".join(f"text.{cause}={choices[cause]}" for cause in causes),
    )
    return {f"{name}_normalised": plain, "cer_normalised": total(choices, count_errors).cer}
