"""What a search returns, and how it tells token sequences apart."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from descant.text.units import BLANK_ID

_HASH_MULTIPLIER = 0x5851F42D4C957F2D


@dataclass
class Hypothesis:
    """An utterance's tokens, each with the encoder frame that emitted it and its log-probability there."""

    tokens: list[int]
    frames: list[int]
    log_probs: list[float]
    score: float = field(default=0.0, compare=False)
    """What a beam search ranked it by: its total with the scorers', over `divisor`."""
    divisor: float = field(default=1.0, compare=False)
    others: list["Hypothesis"] = field(default_factory=list, compare=False)
    """The rest of the beam, best first, if the search was asked for it."""


def ranked_hypotheses(
    scores: Tensor, divisors: Tensor, read: Callable[[Tensor], list[Hypothesis]], whole_beam: bool
) -> list[Hypothesis]:
    """The best of each row by `scores` (N, B), where -inf marks an empty slot. `read` takes a slot (N, 1) of each."""
    scores, slots = scores.sort(dim=1, descending=True, stable=True)
    found = [read(slot) for slot in slots.split(1, 1)[: None if whole_beam else 1]]
    rows = zip(zip(*found, strict=True), scores.tolist(), divisors.gather(1, slots).tolist(), strict=True)
    winners = []
    for row in rows:
        best, *others = (replace(each, score=score, divisor=by) for each, score, by in zip(*row, strict=False))
        winners.append(replace(best, others=[each for each in others if each.score > -np.inf]))
    return winners


Step = tuple[Tensor, Tensor, Tensor]
"""What one frame did to each slot of a beam: its parent slot, its token and that token's log-probability, (N, B)."""


def trace_back(history: list[Step], slot: Tensor) -> tuple[Tensor, Tensor]:
    """Tokens and log-probabilities (N, T) of the paths that end in `slot` (N, 1)."""
    path_tokens = slot.new_empty(len(slot), len(history))
    path_log_probs = torch.empty_like(path_tokens, dtype=torch.float32)
    for frame, (parents, tokens, log_probs) in reversed(list(enumerate(history))):
        path_tokens[:, frame, None] = tokens.gather(1, slot)
        path_log_probs[:, frame, None] = log_probs.gather(1, slot)
        slot = parents.gather(1, slot)
    return path_tokens, path_log_probs


def read_hypotheses(tokens: Tensor, log_probs: Tensor) -> list[Hypothesis]:
    """Bring each frame's token and log-probability, both (N, T), to the host and drop the blanks."""
    hypotheses = []
    for row_tokens, row_log_probs in zip(tokens.cpu().numpy(), log_probs.float().cpu().numpy(), strict=True):
        frames = np.flatnonzero(row_tokens != BLANK_ID)
        hypotheses.append(Hypothesis(row_tokens[frames].tolist(), frames.tolist(), row_log_probs[frames].tolist()))
    return hypotheses


def extend_hashes(hashes: Tensor, tokens: Tensor) -> Tensor:
    """64-bit hashes of the token sequences. Without the shift they would be polynomials, which collide on patterns."""
    mixed = (hashes + tokens) * _HASH_MULTIPLIER
    return torch.where(tokens == BLANK_ID, hashes, mixed ^ (mixed >> 29))
