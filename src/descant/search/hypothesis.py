"""What a search returns."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from descant.text.units import BLANK_ID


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
