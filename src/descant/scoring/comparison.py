"""Two recognisers on the same utterances: one normalisation for both, and the paired difference of their errors."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from descant.data.utterance import Utterance
from descant.errors import DescantError
from descant.scoring.analysis import COUNTS_OF_RATE, Analysis
from descant.scoring.intervals import Bootstrap
from descant.scoring.texts import comparable_texts
from descant.text.normalisation import Normalisation
from descant.text.units import Tokenizer

logger = logging.getLogger(__name__)

_IGNORING = {"case": "lower", "punctuation": "remove"}


class Decoded(NamedTuple):
    """One model's hypotheses."""

    texts: Sequence[str]
    tokenizer: Tokenizer


def compare_texts(
    utterances: Sequence[Utterance], a: Decoded, b: Decoded, keep: Collection[str] = ()
) -> dict[str, Any]:
    """Differences are B minus A, in points. `keep` names which of "case" and "punctuation" must not be ignored."""
    own = [comparable_texts(utterances, *each, quietly=True) for each in (a, b)]
    if ignored := [name for name in _unequal_styles(own) if name not in keep]:
        logger.info(
            "Ignoring %s, which the two models and the references do not all write alike.", " and ".join(ignored)
        )
    clean = _both_normalisations([a.tokenizer, b.tokenizer], {name: _IGNORING[name] for name in ignored})
    sides = [[(clean(reference), clean(hypothesis)) for reference, hypothesis in pairs] for pairs in own]
    if a.tokenizer.form.normalisation.replacements != b.tokenizer.form.normalisation.replacements:
        logger.info("The models have different text.replacements. Both lists are applied to all texts.")
    rows = _rows_with_one_reference(utterances, *sides)
    first, second = (Analysis.of([utterances[row] for row in rows], [pairs[row] for row in rows]) for pairs in sides)
    return _differences(first, second) | {
        "utterances": len(rows),
        "left_out": len(utterances) - len(rows),
        "ignored": ignored,
        "a": first.figures(),
        "b": second.figures(),
        **_changes(first, second),
    }


def _both_normalisations(tokenizers: Sequence[Tokenizer], choices: Mapping[str, Any]) -> Callable[[str], str]:
    """With the `choices` inside each, so that one model's replacements match the other model's capitals.

    Their order does not depend on which model is named first.
    """
    first, second = (
        each.with_notation("plain").with_normalisation(
            Normalisation.model_construct(**each.form.normalisation.model_dump() | dict(choices))
        )
        for each in sorted(tokenizers, key=lambda each: each.fingerprint)
    )
    # A byte-level vocabulary may turn text into capitals after its normalisation.
    finish = Normalisation.model_validate(choices).apply
    return lambda text: finish(second.clean(first.clean(text)))


def _unequal_styles(sides: Sequence[Sequence[tuple[str, str]]]) -> list[str]:
    """A model that was trained on capitals, or without punctuation, has no setting that says so. Its text shows it."""
    texts = [" ".join(filter(None, column)) for pairs in sides for column in zip(*pairs, strict=True)]
    unpunctuated = Normalisation(punctuation="remove").apply
    styles: dict[str, set[object]] = {
        "case": {(text == text.lower(), text == text.upper()) for text in texts if text},
        "punctuation": {text == unpunctuated(text) for text in texts if text},
    }
    return [name for name, found in styles.items() if len(found) > 1]


def _rows_with_one_reference(
    utterances: Sequence[Utterance], a: Sequence[tuple[str, str]], b: Sequence[tuple[str, str]]
) -> list[int]:
    """Models that read KsponSpeech's notation in different ways are asked for different words."""
    rows = [row for row in range(len(utterances)) if a[row][0] == b[row][0]]
    if len(rows) < len(utterances):
        row = min(set(range(len(utterances))).difference(rows))
        example = f"{utterances[row].id!r} is {a[row][0][:80]!r} for A and {b[row][0][:80]!r} for B"
        if not rows:
            raise DescantError(
                f"The two models read every reference differently: {example}.",
                "Write the references as plain text, or give both models the same text.replacements.",
            )
        logger.warning(
            "Leaving out %d of the %d utterances, whose references the two models read differently: %s.",
            len(utterances) - len(rows),
            len(utterances),
            example,
        )
    return rows


def _differences(a: Analysis, b: Analysis) -> dict[str, Any]:
    rates = list(dict.fromkeys([a.metric, *COUNTS_OF_RATE]))
    errors, sizes = map(np.hstack, zip(a.errors_and_sizes(rates), b.errors_and_sizes(rates), strict=True))
    drawn, before, after = Bootstrap.of(a.utterances, errors, sizes), a.rates(), b.rates()
    found = {rate: {"difference": after[rate] - before[rate]} for rate in rates}
    if drawn:
        of_a, of_b = np.hsplit(drawn.rates, 2)
        for rate, values in zip(rates, (of_b - of_a).T, strict=True):
            low, high = drawn.interval(values)
            found[rate] |= {"low": low, "high": high, "probability_of_improvement": float((values < 0).mean())}
    resampled = {f"resampled_{drawn.unit}": drawn.units} if drawn else {}
    return {"metric": a.metric, **found[a.metric], **resampled, "rates": found}


def _changes(a: Analysis, b: Analysis) -> dict[str, Any]:
    pairs = [(old, new) for old, new in zip(a.rows, b.rows, strict=True) if old.hypothesis != new.hypothesis]
    pairs.sort(key=lambda pair: -abs(pair[1].errors - pair[0].errors))
    return {
        "improved": sum(new.errors < old.errors for old, new in pairs),
        "worsened": sum(new.errors > old.errors for old, new in pairs),
        "changed": [
            {
                "id": old.utterance.id,
                "reference": old.reference,
                "a": old.hypothesis,
                "b": new.hypothesis,
                "errors_a": old.errors,
                "errors_b": new.errors,
            }
            for old, new in pairs
        ],
    }
