"""Searches for a transducer, emitting at most one token per frame (Kang et al., 2023).

All utterances and hypotheses advance together, and the host waits for the device only once the last frame is done.
Log-probabilities are those after the blank penalty.
"""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from descant.features.padding import valid_positions
from descant.search.hypothesis import Hypothesis, Step, extend_hashes, ranked_hypotheses, read_hypotheses, trace_back
from descant.search.scorers import FrameScores, Scorers, reordered
from descant.search.token_model import State
from descant.text.units import BLANK_ID

FRAMES_AHEAD = 8


class Predictor(Protocol):
    start_length: int
    """The tokens that an empty hypothesis counts as, where scores are compared per token."""

    def start(self, rows: int, width: int) -> State: ...

    def step(self, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        """The output (N, B, D) and the state after `tokens` (N, B). A blank leaves both as they are."""


class Joiner(Protocol):
    @property
    def encoder_proj(self) -> Callable[[Tensor], Tensor]: ...

    @property
    def decoder_proj(self) -> Callable[[Tensor], Tensor]: ...

    def __call__(self, projected_encoder: Tensor, projected_decoder: Tensor) -> Tensor: ...


@torch.no_grad()
def greedy_search(
    predictor: Predictor, joiner: Joiner, encoder_out: Tensor, lengths: Tensor, blank_penalty: float = 0.0
) -> list[Hypothesis]:
    """Take the best token at each frame of `encoder_out` (N, T, D)."""
    if encoder_out.is_cpu:
        return _greedy_by_tokens(predictor, joiner, encoder_out, lengths, blank_penalty)
    rows, frames, _ = encoder_out.shape
    valid = valid_positions(lengths.to(encoder_out.device), frames)
    projected, state = joiner.encoder_proj(encoder_out), predictor.start(rows, 1)
    tokens, last = (torch.full((rows, count), BLANK_ID, device=valid.device) for count in (frames, 1))
    log_probs = torch.empty_like(tokens, dtype=torch.float32)
    for frame in range(frames):
        predicted, state = predictor.step(state, last)
        of_tokens = _log_probs(joiner, projected[:, frame, None], predicted, blank_penalty)
        log_probs[:, frame, None], best = of_tokens.max(-1)
        tokens[:, frame, None] = last = best.where(valid[:, frame, None], BLANK_ID)
    return read_hypotheses(tokens, log_probs)


def _greedy_by_tokens(
    predictor: Predictor, joiner: Joiner, encoder_out: Tensor, lengths: Tensor, blank_penalty: float
) -> list[Hypothesis]:
    """The same, for a device that costs nothing to ask. A turn takes each row past its blanks, up to its next token."""
    rows, frames, _ = encoder_out.shape
    projected, state, ahead = joiner.encoder_proj(encoder_out), predictor.start(rows, 1), torch.arange(FRAMES_AHEAD)
    tokens, last = (torch.full((rows, count), BLANK_ID) for count in (frames + FRAMES_AHEAD, 1))
    log_probs, ends = torch.zeros_like(tokens, dtype=torch.float32), lengths.cpu().clamp(0, frames)[:, None]
    done, row = torch.zeros_like(ends), torch.arange(rows)[:, None]
    while (done < ends).any():
        predicted, state = predictor.step(state, last)
        places = done + ahead
        next_frames = projected[row, places.clamp(max=frames - 1)]
        scores, best = _log_probs(joiner, next_frames, predicted, blank_penalty).max(-1)
        # What follows a token is not valid, and the next turn overwrites it.
        tokens[row, places], log_probs[row, places] = best.where(places < ends, BLANK_ID), scores
        taken = ahead.where(best != BLANK_ID, FRAMES_AHEAD - 1).amin(1, keepdim=True)
        last, done = tokens.gather(1, done + taken), torch.minimum(done + taken + 1, ends)
    return read_hypotheses(tokens[:, :frames], log_probs[:, :frames])


@torch.no_grad()
def beam_search(
    predictor: Predictor,
    joiner: Joiner,
    encoder_out: Tensor,
    lengths: Tensor,
    beam: int = 4,
    blank_penalty: float = 0.0,
    scorers: Scorers = (),
    whole_beam: bool = False,
) -> list[Hypothesis]:
    """Modified beam search over `encoder_out` (N, T, D). The winner has the best score per token, context included."""
    rows, frames, _ = encoder_out.shape
    valid = valid_positions(lengths.to(encoder_out.device), frames)
    projected = joiner.encoder_proj(encoder_out)
    kept = Beam(predictor, joiner, rows, beam, blank_penalty, scorers)
    history = [kept.advance(projected[:, frame], valid[:, frame, None]) for frame in range(frames)]
    scores = kept.final_scores() / kept.sizes
    return ranked_hypotheses(scores, kept.sizes, lambda slot: read_hypotheses(*trace_back(history, slot)), whole_beam)


class Beam:
    """The hypotheses of N utterances, in `width` slots each. A slot that holds none has a score of -inf."""

    def __init__(
        self, predictor: Predictor, joiner: Joiner, rows: int, width: int, blank_penalty: float, scorers: Scorers
    ) -> None:
        self._predictor, self._joiner, self._blank_penalty = predictor, joiner, blank_penalty
        self._state, self._added = predictor.start(rows, width), FrameScores(scorers)
        self._slots = slots = torch.arange(width, device=self._state[0].device)
        self._hashes, self._last = slots.new_zeros(rows, width), slots.new_full((rows, width), BLANK_ID)
        self.scores = torch.where(slots == 0, 0.0, -torch.inf).expand(rows, width)
        """The transducer's own."""
        self.sizes = slots.new_full((rows, width), predictor.start_length)

    def advance(self, projected: Tensor, active: Tensor) -> Step:
        """Keep the best pairs of hypothesis and token at a frame (N, J), then merge those that spell the same.

        In rows that are not `active` (N, 1), each slot continues itself with a blank and keeps its score.
        """
        predicted, state = self._predictor.step(self._state, self._last)
        log_probs = _log_probs(self._joiner, projected[:, None], predicted, self._blank_penalty)
        best_scores, pairs = self._added.best_pairs(self.scores[..., None] + log_probs)
        parents = (pairs // log_probs.shape[-1]).where(active, self._slots)
        self._last = tokens = (pairs % log_probs.shape[-1]).where(active, BLANK_ID)
        self._state = reordered(state, parents)
        self._added.extend(parents, tokens)
        self._hashes = extend_hashes(self._hashes.gather(1, parents), tokens)
        self.sizes = self.sizes.gather(1, parents) + (tokens != BLANK_ID)
        self.scores = _merge_equal(best_scores, self._hashes).where(active, self.scores)
        return parents, tokens, log_probs.flatten(1).gather(1, pairs)

    def final_scores(self) -> Tensor:
        """With the scorers' share, if the audio ends here."""
        return self.scores + self._added.final()

    def subtract(self, amounts: Tensor) -> None:
        self.scores = self.scores - amounts


def _log_probs(joiner: Joiner, frames: Tensor, predicted: Tensor, blank_penalty: float) -> Tensor:
    """(N, B, V) in float32, for projected encoder frames (N, 1 or B, J) and the predictor's output (N, B or 1, D)."""
    logits = joiner(frames, joiner.decoder_proj(predicted)).float()
    if blank_penalty:
        logits[..., BLANK_ID].sub_(blank_penalty)
    return logits.log_softmax(-1)


def _merge_equal(scores: Tensor, hashes: Tensor) -> Tensor:
    """Give the first of each group of equal sequences the group's probability. `scores` (N, beam) are best first."""
    equal = hashes[:, :, None] == hashes[:, None, :]
    totals = scores[:, None, :].where(equal, -torch.inf).logsumexp(-1)
    return totals.masked_fill(equal.tril(-1).any(-1), -torch.inf)
