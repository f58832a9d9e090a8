"""Search over a CTC head's output."""

import torch
from torch import Tensor

from descant.features.padding import valid_positions
from descant.search.hypothesis import Hypothesis, read_hypotheses
from descant.text.units import BLANK_ID


@torch.no_grad()
def ctc_greedy_search(log_probs: Tensor, lengths: Tensor) -> list[Hypothesis]:
    """The best token of each frame of `log_probs` (N, T, V). A run of one token is emitted at its first frame."""
    best, tokens = log_probs.max(-1)
    emitted = valid_positions(lengths.to(tokens.device), tokens.shape[1])
    emitted[:, 1:] &= tokens[:, 1:] != tokens[:, :-1]
    return read_hypotheses(tokens.where(emitted, BLANK_ID), best)
