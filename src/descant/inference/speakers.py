"""What a speaker model can do."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from descant.data.audio import AudioError
from descant.data.audio.recording import InMemory, OnDisk, Recording, unless_failed
from descant.data.audio.voiceless import is_steady
from descant.data.index import Index, Utterance
from descant.data.trials import draw_trials, find_trials
from descant.errors import DescantError
from descant.inference.loaded import LoadedModel
from descant.inference.plda import PldaRequest, fit_plda
from descant.inference.prediction import in_groups
from descant.messages import counted, list_some
from descant.repeats import warn_of
from descant.scoring.detection import Tradeoff, check_both_kinds
from descant.scoring.plda import mean_embedding
from descant.scoring.reliability import one_session_each, too_few_trials
from descant.scoring.similarity import cosine_scores, normalised_scores, unit, voiceprint, voiceprints
from descant.scoring.trials import ScoredTrials
from descant.tasks.abilities import Embeds, Silent, TooShort

logger = logging.getLogger(__name__)

FALLBACK_THRESHOLD = 0.25
"""SpeechBrain's, for a model that was never validated here."""
STEADY = "it holds only a steady sound, such as noise or hum"
COHORT_TOP = 300
COHORT_RECORDINGS = 20
"""The most recordings of one speaker that are embedded for a cohort."""


@dataclass(frozen=True)
class Verification:
    """Whether one person speaks in two recordings."""

    score: float
    """The cosine of the two embeddings; 0 if either recording holds no voice."""
    same_speaker: bool
    """Whether the score is above the threshold."""
    threshold: float
    """The threshold that was used."""


def embed_each(
    model: LoadedModel, recordings: Iterable[Recording | AudioError], *, needs_voice: bool = False
) -> Iterator[np.ndarray | AudioError]:
    """In batches, each file once. For a decision that `needs_voice`, steady noise and hum are `Silent` too."""
    _embedder(model)
    for group in in_groups(recordings, lambda each: each.duration if isinstance(each, InMemory) else 0, model.device):
        keys = [each.utterance.source if isinstance(each, OnDisk) else place for place, each in enumerate(group)]
        distinct = dict(zip(keys, group, strict=True))
        results = dict(zip(distinct, model.predict_recordings(list(distinct.values())), strict=True))
        for key, each in zip(keys, group, strict=True):
            if isinstance(each, AudioError):
                yield each
                continue
            result, rate = _named(each.name, results[key]), model.sample_rate
            if needs_voice and not isinstance(result, AudioError) and is_steady(each.blocks(rate), rate):
                result = Silent(f"{each.name}: {STEADY}", "Give a recording of speech.")
            yield result


def embed_voices(model: LoadedModel, recordings: Iterable[Recording]) -> Iterator[np.ndarray | None]:
    """None, with a warning, for a recording that holds no voice."""
    for result in embed_each(model, recordings, needs_voice=True):
        if isinstance(result, Silent):
            warn_of(result.problem.partition(": ")[0], f"{result.problem}, so it matches no speaker.")
        yield None if isinstance(result, Silent) else unless_failed(result)


def verify(
    model: LoadedModel, first: object, second: object, threshold: float | None, sample_rate: float | None
) -> Verification | list[Verification]:
    """Two lists are compared in pairs. One recording is compared with each of a list."""
    if threshold is not None:
        check_threshold(threshold)
    sides = model.given(first, sample_rate, "first"), model.given(second, sample_rate, "second")
    left, right = (list(embed_voices(model, side.recordings())) for side in sides)
    left, right = left if sides[0].is_list else left * len(right), right if sides[1].is_list else right * len(left)
    if len(left) != len(right):
        raise DescantError(
            f"Cannot compare {counted(len(left), 'recording')} with {len(right)} in pairs.",
            "Give two lists of one length, or one recording and a list.",
        )
    if threshold is None and (threshold := model.facts.get("threshold")) is None:
        threshold = FALLBACK_THRESHOLD
        logger.warning(
            "This model has no threshold of its own, so %g is used, and the decision may well be wrong. "
            "`descant evaluate MODEL MANIFEST --false-accepts 1` sets a threshold on your data.",
            threshold,
        )
    found = [_compare(one, other, float(threshold)) for one, other in zip(left, right, strict=True)]
    return found if sides[0].is_list or sides[1].is_list else found[0]


def _compare(one: np.ndarray | None, other: np.ndarray | None, threshold: float) -> Verification:
    if one is None or other is None:
        return Verification(0.0, False, threshold)
    score = float(np.clip(unit(one) @ unit(other), -1, 1))
    return Verification(score, score > threshold, threshold)


def check_threshold(threshold: float) -> None:
    if not -1 <= threshold <= 1:
        raise DescantError(f"The threshold {threshold} is not a cosine.", "Give a number from -1 to 1.")


def score_trials(
    model: LoadedModel,
    manifest: str | Path,
    trials: str | Path | None,
    cohort: str | Path | None,
    top: int,
    plda: PldaRequest | None = None,
) -> ScoredTrials:
    task, utterances = _embedder(model), list(Index.open(Path(manifest)))
    found = find_trials(Path(trials), utterances) if trials else draw_trials(utterances)
    check_both_kinds(found.is_target)
    # Before the trials' recordings are embedded, so that a fault in the cohort does not wait for that.
    others = _embed_cohort(model, Path(cohort), top, mean_embedding if plda else voiceprint) if cohort else None
    rows = found.rows
    fitted = fit_plda(model, plda, {utterances[row].speaker for row in rows}) if plda else None
    embeddings = dict(zip(rows, model.predict_all([utterances[row] for row in rows], manifest), strict=True))
    if silent := [repr(utterances[row].id) for row, embedding in embeddings.items() if not embedding.any()]:
        logger.warning("Silence matches no recording. These are silent: %s.", list_some(silent, 5))
    vectors = voiceprints(found, embeddings)
    if fitted:
        scores = fitted.trial_scores(found, embeddings, others, top)
    elif others is None:
        scores = cosine_scores(vectors, found.pairs)
    else:
        scores = normalised_scores(vectors, found.pairs, others, top)
    tradeoff = Tradeoff.of(scores, found.is_target)
    figures = task.figures(tradeoff, len(scores))
    scored = ScoredTrials(found, scores, tradeoff, figures, too_few_trials(found, utterances))
    _report(model, scored, utterances, are_cosines=not (cohort or plda))
    return scored


def _report(model: LoadedModel, scored: ScoredTrials, utterances: Sequence[Utterance], are_cosines: bool) -> None:
    if scored.too_few:
        logger.warning("These trials are too few to rank models: %s.", scored.too_few)
    if reason := one_session_each(scored.trials, utterances):
        logger.warning("Expect more errors between sessions than these trials show: %s.", reason)
    if are_cosines and (threshold := model.facts.get("threshold")) is not None:
        rates = scored.errors_at(threshold).values()
        logger.info("The model's threshold of %.4f gives %.2f%% false accepts and %.2f%% misses.", threshold, *rates)


def _embed_cohort(
    model: LoadedModel, manifest: Path, top: int, combine: Callable[[list[np.ndarray]], np.ndarray]
) -> np.ndarray:
    """One vector for each speaker, and one for each utterance that has none."""
    index, groups = Index.open(manifest), defaultdict(list)
    names, codes = index.speakers()
    for row, code in enumerate(codes.tolist()):
        groups[names[code] or row].append(row)
    if min(len(groups), top) < 2:
        raise DescantError(
            f"The top {top} of the {counted(len(groups), 'speaker')} in {manifest} give no standard deviation to "
            "normalise the scores by.",
            "Give a cohort of many speakers, such as the training data, and a --top of 2 or more.",
        )
    if len(groups) < top:
        logger.info("The cohort has %d speakers, fewer than the top %d, so all of them count.", len(groups), top)
    chosen = [rows[:: math.ceil(len(rows) / COHORT_RECORDINGS)] for rows in groups.values()]
    embeddings = iter(model.predict_all([index[row] for rows in chosen for row in rows], manifest))
    return np.stack([combine([next(embeddings) for _ in rows]) for rows in chosen])


def _embedder(model: LoadedModel) -> Embeds:
    return model.offering(Embeds, "a speaker model")


def _named(name: str, result: Any) -> np.ndarray | AudioError:
    """A task's own refusal does not know what it is about."""
    if isinstance(result, TooShort):
        return AudioError(f"{name}: {result.problem}", result.remedy)
    if isinstance(result, np.ndarray) and not result.any():
        return Silent(f"{name}: it is silent", "Give a recording of speech.")
    return result
