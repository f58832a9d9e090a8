"""What a speaker model can do."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from descant.data.audio import AudioError, read_blocks, resample, whole_file
from descant.data.audio.samples import checked_rate, checked_samples
from descant.data.audio.voiceless import is_steady
from descant.data.index import Index, Utterance
from descant.data.trials import draw_trials, find_trials
from descant.errors import DescantError
from descant.inference.loaded import Audio, LoadedModel, open_file
from descant.inference.plda import PldaRequest, fit_plda
from descant.messages import counted, list_some
from descant.scoring.detection import Tradeoff, check_both_kinds
from descant.scoring.plda import mean_embedding
from descant.scoring.reliability import one_session_each, too_few_trials
from descant.scoring.similarity import cosine_scores, normalised_scores, unit, voiceprint, voiceprints
from descant.scoring.trials import ScoredTrials
from descant.tasks.abilities import Embeds, Silent, TooShort

logger = logging.getLogger(__name__)

FALLBACK_THRESHOLD = 0.25
"""SpeechBrain's, for a model that was never validated here."""
COHORT_TOP = 300
COHORT_RECORDINGS = 20
"""The most recordings of one speaker that are embedded for a cohort."""


@dataclass(frozen=True)
class Verification:
    score: float
    """The cosine of the two embeddings; 0 if either recording holds no voice."""
    same_speaker: bool
    threshold: float


def embed(model: LoadedModel, audio: Audio, sample_rate: int | None) -> np.ndarray:
    if not isinstance(audio, str | PathLike):
        _embedder(model)
        result = _named("The audio", model.predict_samples(audio, sample_rate))
    else:
        (result,) = embed_files(model, [audio])
    if isinstance(result, AudioError):
        raise result
    return result


def embed_files(model: LoadedModel, paths: Sequence[str | Path]) -> list[np.ndarray | AudioError]:
    _embedder(model)
    opened = {path: open_file(path) for path in paths}
    readable = {path: each for path, each in opened.items() if isinstance(each, Utterance)}
    results = opened | dict(zip(readable, model.predict(list(readable.values())), strict=True))
    return [_named(str(path), results[path]) for path in paths]


def embed_voice(model: LoadedModel, audio: Audio, sample_rate: int | None) -> np.ndarray:
    """As `embed`, for a decision about who speaks: steady noise and hum raise `Silent` too."""
    embedding = embed(model, audio, sample_rate)
    if isinstance(audio, str | PathLike):
        name, rate, blocks = str(audio), model.sample_rate, read_blocks(whole_file(audio), model.sample_rate)
    else:
        name, rate = "The audio", model.sample_rate
        blocks = iter(model.in_blocks(resample(checked_samples(audio), checked_rate(sample_rate or rate), rate)))
    if is_steady(blocks, rate):
        raise Silent(f"{name}: it holds only a steady sound, such as noise or hum", "Give a recording of speech.")
    return embedding


def verify(
    model: LoadedModel, first: Audio, second: Audio, threshold: float | None, sample_rate: int | None
) -> Verification:
    if threshold is not None:
        check_threshold(threshold)
    voices = []
    for audio in first, second:
        try:
            voices.append(unit(embed_voice(model, audio, sample_rate)))
        except Silent as error:
            logger.warning("%s, so it matches no speaker.", error.problem)
    if threshold is None and (threshold := model.facts.get("threshold")) is None:
        threshold = FALLBACK_THRESHOLD
        logger.warning(
            "This model has no threshold of its own, so %g is used, and the decision may well be wrong. "
            "`descant evaluate MODEL MANIFEST --false-accepts 1` sets a threshold on your data.",
            threshold,
        )
    if len(voices) < 2:
        return Verification(0.0, False, threshold)
    score = float(np.clip(voices[0] @ voices[1], -1, 1))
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
