"""What a speaker model can do."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from descant.api.loaded import Audio, LoadedModel, open_file
from descant.data.audio import AudioError
from descant.data.index import Index, Utterance
from descant.data.trials import Trials, draw_trials, find_trials
from descant.errors import DescantError
from descant.scoring.detection import Tradeoff, check_both_kinds
from descant.scoring.similarity import cosine_scores, normalised_scores, unit
from descant.tasks.prediction import EMBEDDED_PIECE_SECONDS, MAX_SECONDS, embed_in_pieces, predict_waveforms
from descant.tasks.speaker import Speaker, TooShort, sides, voiceprint
from descant.training.layout import CHECKSUMS_FILE
from descant.training.model_folder import write_facts

logger = logging.getLogger(__name__)

FALLBACK_THRESHOLD = 0.25
"""SpeechBrain's, for a model that was never validated here."""
COHORT_TOP = 300
COHORT_RECORDINGS = 20
"""The most recordings of one speaker that are embedded for a cohort."""


@dataclass(frozen=True)
class Verification:
    score: float
    """The cosine of the two embeddings."""
    same_speaker: bool
    threshold: float


@dataclass(frozen=True)
class ScoredTrials:
    trials: Trials
    scores: np.ndarray
    tradeoff: Tradeoff
    figures: dict[str, float]
    """`eer` in percent, `min_dcf` and `trials`."""


class Verifying(LoadedModel):
    def embed(self, audio: Audio, sample_rate: int | None = None) -> np.ndarray:
        """A file, or mono samples in [-1, 1] or as int16, to a float32 vector that is not scaled to length 1."""
        if isinstance(audio, np.ndarray | Tensor):
            waveform = self._waveform(audio, sample_rate)
            if len(waveform) > MAX_SECONDS * self.sample_rate:
                size = EMBEDDED_PIECE_SECONDS * self.sample_rate
                return embed_in_pieces(
                    self._speaker(), np.split(waveform, range(size, len(waveform), size)), self.device
                )
            result = _named("The audio", predict_waveforms(self._speaker(), [waveform], self.device)[0])
        else:
            (result,) = self.embed_files([audio])
        if isinstance(result, AudioError):
            raise result
        return result

    def embed_files(self, paths: Sequence[str | Path]) -> list[np.ndarray | AudioError]:
        """In batches, each file once. One that cannot be used has its error in its place."""
        self._speaker()
        opened = {path: open_file(path) for path in paths}
        readable = {path: each for path, each in opened.items() if isinstance(each, Utterance)}
        results = opened | dict(zip(readable, self._predict(list(readable.values())), strict=True))
        return [_named(str(path), results[path]) for path in paths]

    def verify(self, first: Audio, second: Audio, threshold: float | None = None) -> Verification:
        """Whether one person speaks in both, by `threshold` or else the one that was chosen on the dev data."""
        if threshold is not None and not -1 <= threshold <= 1:
            raise DescantError(f"The threshold {threshold} is not a cosine.", "Give a number from -1 to 1.")
        score = float(np.clip(unit(self.embed(first)) @ unit(self.embed(second)), -1, 1))
        if threshold is None and (threshold := self.facts.get("threshold")) is None:
            threshold = FALLBACK_THRESHOLD
            logger.warning(
                "This model has no threshold of its own, so %g is used. "
                "`descant evaluate MODEL MANIFEST --store-threshold` chooses one on your data.",
                threshold,
            )
        return Verification(score, score > threshold, threshold)

    def score_trials(
        self,
        manifest: str | Path,
        trials: str | Path | None = None,
        cohort: str | Path | None = None,
        top: int = COHORT_TOP,
    ) -> ScoredTrials:
        """Score a list of trials, or trials drawn from the manifest, embedding each recording once.

        Scores are cosines. With a manifest of other speakers as the `cohort`, they are adaptively s-normalised.
        """
        task, utterances = self._speaker(), list(Index.open(Path(manifest)))
        found = find_trials(Path(trials), utterances) if trials else draw_trials(utterances)
        check_both_kinds(found.is_target)
        # Before the trials' recordings are embedded, so that a fault in the cohort does not wait for that.
        others = self._embed_cohort(Path(cohort), top) if cohort else None
        rows = found.rows
        vectors = sides(
            found, dict(zip(rows, self._predict_all([utterances[row] for row in rows], manifest), strict=True))
        )
        if others is None:
            scores = cosine_scores(vectors, found.pairs)
        else:
            scores = normalised_scores(vectors, found.pairs, others, top)
        tradeoff = Tradeoff.of(scores, found.is_target)
        return ScoredTrials(found, scores, tradeoff, task.figures(tradeoff, len(scores)))

    def store_threshold(self, threshold: float) -> None:
        """Make it the model's own, on disk too."""
        if (self.folder / CHECKSUMS_FILE).exists():
            raise DescantError(f"{self.folder} is a checkpoint, which must not change.", "Finish the run first.")
        self.facts["threshold"] = threshold
        write_facts(self.folder, self.facts)
        logger.info("Stored the threshold %.4f in %s.", threshold, self.folder)

    def _embed_cohort(self, manifest: Path, top: int) -> np.ndarray:
        """One vector for each speaker, and one for each utterance that has none."""
        index, groups = Index.open(manifest), defaultdict(list)
        names, codes = index.speakers()
        for row, code in enumerate(codes.tolist()):
            groups[names[code] or row].append(row)
        if min(len(groups), top) < 2:
            raise DescantError(
                f"The top {top} of the {len(groups)} speaker(s) in {manifest} have no deviation to normalise by.",
                "Give a cohort of many speakers, such as the training data, and a --top of 2 or more.",
            )
        if len(groups) < top:
            logger.info("The cohort has %d speakers, fewer than the top %d, so all of them count.", len(groups), top)
        chosen = [rows[:: math.ceil(len(rows) / COHORT_RECORDINGS)] for rows in groups.values()]
        embeddings = iter(self._predict_all([index[row] for rows in chosen for row in rows], manifest))
        return np.stack([voiceprint([next(embeddings) for _ in rows]) for rows in chosen])

    def _speaker(self) -> Speaker:
        return self._task_as(Speaker, "a speaker model")


def _named(name: str, result: Any) -> np.ndarray | AudioError:
    """A task's own refusal does not know what it is about."""
    if isinstance(result, TooShort):
        return AudioError(f"{name}: {result.problem}", result.remedy)
    return result
