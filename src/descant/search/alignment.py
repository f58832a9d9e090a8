"""Frames for tokens whose search does not go frame by frame."""

import numpy as np
import torch
from torch import Tensor

from descant.search.hypothesis import Hypothesis

IMPOSSIBLE = -1e4


def place_in_order(scores: np.ndarray) -> np.ndarray:
    """(U,): the rising frames, one for each row of the log `scores` (U, T), that have the best sum. Needs U ≤ T."""
    best = np.nan_to_num(scores.astype(np.float64), nan=IMPOSSIBLE, neginf=IMPOSSIBLE)
    for token in range(1, len(best)):
        best[token, 0] = -np.inf
        best[token, 1:] += np.maximum.accumulate(best[token - 1, :-1])
    frames, end = np.empty(len(best), np.int64), best.shape[1]
    for token in reversed(range(len(best))):
        frames[token] = end = int(best[token, :end].argmax())
    return frames


def aligned_hypotheses(
    tokens: Tensor, counts: Tensor, scores: Tensor, lengths: Tensor, log_probs: Tensor | None = None
) -> list[Hypothesis]:
    """The first `counts` (N,) of `tokens` (N, U), placed by `scores` (N, U, T) within `lengths` (N,) frames.

    A token's log-probability is its entry in `log_probs` (N, U), or else its score at its frame.
    """
    hypotheses = []
    token_rows, score_rows = tokens.tolist(), scores.float().cpu().numpy()
    given = None if log_probs is None else log_probs.float().cpu().numpy()
    for row, (count, length) in enumerate(zip(counts.tolist(), lengths.tolist(), strict=True)):
        frames = place_in_order(score_rows[row, :count, :length])
        found = score_rows[row, np.arange(count), frames] if given is None else given[row, :count]
        hypotheses.append(Hypothesis(token_rows[row][:count], frames.tolist(), found.tolist()))
    return hypotheses


def token_scores(log_probs: Tensor, tokens: Tensor) -> Tensor:
    """(N, U, T): each frame's CTC `log_probs` (N, T, V) for each of `tokens` (N, U)."""
    return torch.take_along_dim(log_probs, tokens[:, None], dim=2).mT
