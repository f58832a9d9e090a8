"""The CTC head (Graves et al., 2006), and the consistency of its two views in CR-CTC (Yao et al., 2024)."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from descant import rnnt
from descant.controls import Controls
from descant.data.batch import Batch
from descant.features.padding import valid_positions
from descant.kernels.agreement import KernelCheck
from descant.kernels.loss_checks import LossChecks
from descant.kernels.precision import at_least_float32
from descant.models.heads.base import Head, HeadContext, Terms
from descant.models.layers.noise import Drop
from descant.search.ctc import ctc_greedy_search, ctc_prefix_search
from descant.search.hypothesis import Hypothesis
from descant.search.scorers import Scorers
from descant.search.settings import SearchSettings
from descant.search.streaming import CtcPrefixStream, CtcStream, StreamSearch
from descant.text.units import BLANK_ID


class CtcHead(Head):
    vocabulary_tensors = ("ctc_output.",)
    own_settings = ("search.ctc_prefixes", "search.ctc_weight")

    def __init__(self, context: HeadContext) -> None:
        super().__init__(context)
        self._dropout = Drop(context.edits.table, 0.1, rescale=True)
        self._project = nn.Linear(context.input_dim, context.vocab_size)
        self.draws = 1 if context.loss.consistency else 0
        self.parts = {"ctc_output": nn.ModuleList([self._dropout, self._project])}

    def log_probs(self, encoded: Tensor, controls: Controls | None = None) -> Tensor:
        """(N, T, D) to (N, T, V), in float32 also under autocast."""
        return at_least_float32(self._project(self._dropout(encoded, controls))).log_softmax(-1)

    def kernel_checks(self, device: torch.device, dtype: torch.dtype) -> list[KernelCheck]:
        return [LossChecks(device, dtype, self.context.vocab_size).ctc()]

    def fits(self, frames: np.ndarray, tokens: np.ndarray, repeats: np.ndarray) -> np.ndarray:
        return tokens + repeats <= frames

    def draw(self, step: int, total_steps: int, rng: np.random.Generator) -> list[float]:
        """The weight of the consistency, if there is one."""
        loss = self.context.loss
        return [loss.consistency * (loss.warmed(step) if loss.consistency_warmup else 1)] * self.draws

    def losses(self, encoded: Tensor, frames: Tensor, batch: Batch, controls: Controls, drawn: Controls) -> Terms:
        settings, log_probs = self.context.loss, self.log_probs(encoded, controls)
        losses = rnnt.ctc_loss(log_probs, batch.tokens, frames, batch.token_lengths, BLANK_ID, reduction="none")
        terms: Terms = {"ctc": (settings.ctc, losses)}
        if settings.consistency:
            terms["consistency"] = drawn.value(0), consistency_losses(log_probs, frames)
        return terms

    def search(self, encoded: Tensor, frames: Tensor, settings: SearchSettings, scorers: Scorers) -> list[Hypothesis]:
        if _by_prefixes(settings, scorers):
            whole_beam = settings.nbest is not None
            return ctc_prefix_search(self.log_probs(encoded), frames, settings.width, scorers, whole_beam)
        return ctc_greedy_search(self.log_probs(encoded), frames)

    def stream(self, settings: SearchSettings, scorers: Scorers) -> StreamSearch:
        if _by_prefixes(settings, scorers):
            return CtcPrefixStream(self.log_probs, settings.width, self._project.weight.device, scorers)
        return CtcStream(self.log_probs)


def _by_prefixes(settings: SearchSettings, scorers: Scorers) -> bool:
    return bool(scorers or settings.nbest or (settings.method == "beam" and settings.ctc_prefixes))


def consistency_losses(log_probs: Tensor, frames: Tensor) -> Tensor:
    """For the rows of `two_views`: the divergence of each from its other view, which gets no gradient from it."""
    other = log_probs.detach().roll(len(log_probs) // 2, 0)
    divergences = functional.kl_div(log_probs, other, reduction="none", log_target=True).sum(-1)
    return divergences.where(valid_positions(frames, log_probs.shape[1]), 0).sum(1)
