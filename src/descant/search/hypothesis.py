"""What a search returns, and how it tells token sequences apart."""

from dataclasses import dataclass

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
