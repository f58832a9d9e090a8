"""Scores of pairs of embeddings: the cosine, and adaptive s-norm (Matějka et al., 2017)."""

from collections.abc import Sequence

import numpy as np

from descant.data.trials import Trials

# Work is done in pieces of about this many numbers, which bounds the memory.
_PIECE = 1 << 22
# A cohort of identical voices has no spread.
_MIN_DEVIATION = 1e-6


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scaled to length 1 along the last axis; a zero vector stays."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)


def voiceprints(trials: Trials, embeddings: dict[int, np.ndarray]) -> np.ndarray:
    """(names, D), from embeddings by row."""
    return np.stack([voiceprint([embeddings[row] for row in rows]) for rows in trials.members])


def voiceprint(embeddings: Sequence[np.ndarray]) -> np.ndarray:
    """One speaker's embeddings as one, in which each counts alike."""
    return embeddings[0] if len(embeddings) == 1 else unit(np.stack(embeddings)).mean(0)


def cosine_scores(embeddings: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """For `pairs` (trials, 2) of rows of `embeddings` (E, D)."""
    vectors = unit(embeddings)
    return pair_products(vectors, vectors, pairs)


def pair_products(left: np.ndarray, right: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """For each of `pairs` (trials, 2), its first row of `left` times its second row of `right`."""
    step = _PIECE // left.shape[1]
    pieces = (pairs[first : first + step] for first in range(0, len(pairs), step))
    return np.concatenate([np.einsum("nd,nd->n", left[piece[:, 0]], right[piece[:, 1]]) for piece in pieces])


def normalised_scores(embeddings: np.ndarray, pairs: np.ndarray, cohort: np.ndarray, top: int) -> np.ndarray:
    """Each cosine in deviations above the `top` highest that either side has with the `cohort` (K, D), averaged."""
    return s_norm(cosine_scores(embeddings, pairs), pairs, unit(embeddings), unit(cohort), top)


def s_norm(scores: np.ndarray, pairs: np.ndarray, vectors: np.ndarray, cohort: np.ndarray, top: int) -> np.ndarray:
    """The same for any `scores`, where a side's scores with the cohort are the products of `vectors` and `cohort`."""
    means, deviations = _cohort_statistics(vectors, cohort, min(top, len(cohort)))
    return ((scores[:, None] - means[pairs]) / deviations[pairs]).mean(1)


def _cohort_statistics(vectors: np.ndarray, cohort: np.ndarray, top: int) -> np.ndarray:
    """(2, E): once for each embedding, however many trials it is in."""
    statistics, step = np.empty((2, len(vectors))), max(1, _PIECE // len(cohort))
    for first in range(0, len(vectors), step):
        scores = vectors[first : first + step] @ cohort.T
        scores.partition(-top, axis=1)
        statistics[:, first : first + step] = scores[:, -top:].mean(1), scores[:, -top:].std(1, ddof=1)
    statistics[1] = np.maximum(statistics[1], _MIN_DEVIATION)
    return statistics
