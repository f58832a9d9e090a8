"""Probabilistic linear discriminant analysis (Prince and Elder, 2007), fitted by EM as SpeechBrain fits it.

An embedding is mean + F·y + ε. The speaker's y is standard normal, and ε is normal with the covariance Σ.
Shapes: E embeddings, S speakers, D dimensions, R the rank of F. All arithmetic is in float64.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from descant.data.trials import Trials
from descant.errors import DescantError
from descant.scoring.similarity import pair_products, s_norm

ROUNDS = 10
REPEATS_PER_DIMENSION = 8
"""Each recording of a speaker after the first is a repeat. With few repeats, Σ is singular or nearly so."""
# Float32 embeddings have about seven digits, so a variance this far below the largest is rounding.
_NEGLIGIBLE = 1e-10
# Below this ratio of the variances between and within speakers, F has collapsed.
_MIN_SEPARATION = 1e-3
_PIECE_ROWS = 8192


@dataclass(frozen=True)
class Plda:
    mean: np.ndarray
    basis: np.ndarray
    """(D, D'): the principal axes that are modelled. A small training set supports fewer than D."""
    loadings: np.ndarray
    """F, (D', R)."""
    within: np.ndarray
    """Σ, (D', D')."""

    @classmethod
    def fit(cls, embeddings: np.ndarray, speakers: np.ndarray, rank: int, scale: float) -> Self:
        """To `embeddings` (E, D) of `speakers` (E,). Each embedding counts as `scale` observations of its speaker."""
        if not np.isfinite(embeddings).all():
            raise DescantError("An embedding for PLDA is not finite.", "The model's weights may be damaged.")
        _, speakers, counts = np.unique(speakers, return_inverse=True, return_counts=True)
        check_counts(counts)
        mean, sums, scatter = embeddings.mean(0, np.float64), np.zeros((len(counts), embeddings.shape[1])), 0.0
        for rows in _pieces(len(embeddings)):
            centred = embeddings[rows] - mean
            np.add.at(sums, speakers[rows], centred)
            scatter += centred.T @ centred
        variances, basis = _supported_axes(np.asarray(scatter) / len(embeddings), sums, counts)
        rank = min(rank, len(variances), len(counts) - 1)
        plda = cls(mean, basis, *_maximise(variances, scale * sums @ basis, scale * counts, rank))
        if plda._diagonal[1].max() < _MIN_SEPARATION:
            raise DescantError(
                "PLDA found no difference between the training speakers, so every score would be about 0.",
                "A small set needs --plda-scale 1." if scale < 1 else "Check the manifest's speakers, and the model.",
            )
        return plda

    def trial_scores(
        self, trials: Trials, embeddings: Mapping[int, np.ndarray], cohort: np.ndarray | None, top: int
    ) -> np.ndarray:
        """Log-likelihood ratios from embeddings by row, s-normalised if there is a `cohort` (K, D)."""
        vectors = np.stack([mean_embedding([embeddings[row] for row in rows]) for rows in trials.members])
        left, right = self.sides(vectors)
        scores = pair_products(left, right, trials.pairs)
        if cohort is not None:
            scores = s_norm(scores, trials.pairs, left, self.sides(cohort)[1], top)
        # Two silent recordings would otherwise be a perfect match.
        has_voice = np.count_nonzero(vectors, axis=1) > 0
        return np.where(has_voice[trials.pairs].all(1), scores, scores.min())

    def sides(self, embeddings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Two arrays (E, R + 2). A row of the first times a row of the second is that pair's log-likelihood ratio."""
        projection, between = self._diagonal
        x = np.concatenate([(embeddings[rows] - self.mean) @ projection for rows in _pieces(len(embeddings))])
        determinants = 2 * between + 1
        constant = (np.log1p(between) - np.log(determinants) / 2).sum()
        own = (constant - x**2 @ (between**2 / (determinants * (between + 1)))) / 2
        ones = np.ones(len(x))
        return np.column_stack([x * (between / determinants), own, ones]), np.column_stack([x, ones, own])

    @cached_property
    def _diagonal(self) -> tuple[np.ndarray, np.ndarray]:
        """A projection (D, R) after which Σ is the identity and F·Fᵀ is diagonal, and that diagonal."""
        root = np.linalg.cholesky(self.within)
        axes, deviations, _ = np.linalg.svd(np.linalg.solve(root, self.loadings), full_matrices=False)
        return self.basis @ np.linalg.solve(root.T, axes), deviations**2


def mean_embedding(embeddings: Sequence[np.ndarray]) -> np.ndarray:
    """One speaker's embeddings as one. They keep their lengths, which PLDA models. Silence, all zeros, is left out."""
    return np.mean([each for each in embeddings if each.any()] or embeddings, 0)


def check_counts(counts: np.ndarray) -> None:
    """Refuse too few speakers or recordings. `counts` (S,) are each speaker's recordings."""
    if len(counts) < 2:
        raise DescantError("PLDA cannot be fitted on fewer than 2 speakers.", "Give --plda many speakers.")
    if (repeats := counts.sum() - len(counts)) < REPEATS_PER_DIMENSION:
        raise DescantError(
            f"PLDA cannot learn how one speaker's recordings differ from {counts.sum()} recordings of {len(counts)} "
            f"speakers. It needs at least {REPEATS_PER_DIMENSION - repeats} more of these speakers' recordings.",
            "Give --plda several recordings of each speaker, or leave it out to score by cosine.",
        )


def _supported_axes(covariance: np.ndarray, sums: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The leading variances (D',) and principal axes (D, D'), as many as the repeats give a sound Σ for."""
    variances, axes = np.linalg.eigh(covariance)
    variances, axes, floor = variances[::-1], axes[:, ::-1], _NEGLIGIBLE * variances[-1]
    within = axes.T @ (covariance - (sums.T / counts) @ sums / counts.sum()) @ axes
    size = min(len(variances), (counts.sum() - len(counts)) // REPEATS_PER_DIMENSION)
    # Copies of a recording are no repeats, and an embedding may have constant or dependent values.
    while size and (singular := np.count_nonzero(np.linalg.eigvalsh(within[:size, :size]) <= floor)):
        size -= singular
    if not size:
        raise DescantError(
            "PLDA cannot be fitted: all recordings of each speaker have the same embedding.",
            "Give --plda different recordings of each speaker, not copies.",
        )
    return variances[:size], axes[:, :size]


def _maximise(variances: np.ndarray, sums: np.ndarray, counts: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """F and Σ in the principal axes, from each speaker's centred sum (S, D') and count (S,)."""
    loadings, within = np.eye(len(variances), rank), np.diag(variances)
    for _ in range(ROUNDS):
        weighted = np.linalg.solve(within, loadings)
        # In these axes the posterior covariance of every speaker's y is diagonal, so nothing is inverted per speaker.
        gains, axes = np.linalg.eigh(loadings.T @ weighted)
        posterior = 1 / (1 + counts[:, None] * gains)
        means = (sums @ weighted @ axes * posterior) @ axes.T
        moment = (axes * posterior.sum(0)) @ axes.T + means.T @ means
        counted_moment = (axes * (counts @ posterior)) @ axes.T + (means.T * counts) @ means
        cross = means.T @ sums
        loadings = np.linalg.solve(counted_moment, cross).T
        within = np.diag(variances) - loadings @ cross / counts.sum()
        # The textbook's minimum-divergence step has the lower factor. This is SpeechBrain's, and gives its scores.
        loadings = loadings @ np.linalg.cholesky(moment / len(counts)).T
    return loadings, within


def _pieces(rows: int) -> Iterator[slice]:
    """So that no float64 copy of all embeddings is made."""
    return (slice(first, first + _PIECE_ROWS) for first in range(0, rows, _PIECE_ROWS))
