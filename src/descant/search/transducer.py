"""Searches for a transducer with a stateless decoder, emitting at most one token per frame (Kang et al., 2023).

All utterances and hypotheses advance together, and the host waits for the device only once the last frame is done.
Log-probabilities are those after the blank penalty.
"""

from functools import partial

import torch
from torch import Tensor

from descant.features.padding import valid_positions
from descant.models.transducer import NO_TOKEN, Decoder, Joiner
from descant.search.hypothesis import Hypothesis, extend_hashes, read_hypotheses
from descant.text.units import BLANK_ID


@torch.no_grad()
def greedy_search(
    decoder: Decoder, joiner: Joiner, encoder_out: Tensor, lengths: Tensor, blank_penalty: float = 0.0
) -> list[Hypothesis]:
    """Take the best token at each frame of `encoder_out` (N, T, D)."""
    rows, frames, _ = encoder_out.shape
    valid = valid_positions(lengths.to(encoder_out.device), frames)
    projected = joiner.encoder_proj(encoder_out)
    contexts = _start_contexts(decoder, (rows,), valid.device)
    tokens = contexts.new_empty(rows, frames)
    log_probs = torch.empty_like(tokens, dtype=torch.float32)
    for frame in range(frames):
        log_probs[:, frame], best = _next_log_probs(decoder, joiner, projected[:, frame], contexts, blank_penalty).max(
            -1
        )
        tokens[:, frame] = best.where(valid[:, frame], BLANK_ID)
        contexts = _extend_contexts(contexts, tokens[:, frame])
    return read_hypotheses(tokens, log_probs)


@torch.no_grad()
def beam_search(
    decoder: Decoder, joiner: Joiner, encoder_out: Tensor, lengths: Tensor, beam: int = 4, blank_penalty: float = 0.0
) -> list[Hypothesis]:
    """Modified beam search over `encoder_out` (N, T, D). The winner has the best score per token, context included."""
    rows, frames, _ = encoder_out.shape
    valid = valid_positions(lengths.to(encoder_out.device), frames)
    projected = joiner.encoder_proj(encoder_out)
    kept = Beam(decoder, joiner, rows, beam, blank_penalty)
    history = [kept.advance(projected[:, frame], valid[:, frame, None]) for frame in range(frames)]
    return read_hypotheses(*_trace_back(history, (kept.scores / kept.sizes).argmax(1, keepdim=True)))


class Beam:
    """The hypotheses of N utterances, in `width` slots each. A slot that holds none has a score of -inf."""

    def __init__(self, decoder: Decoder, joiner: Joiner, rows: int, width: int, blank_penalty: float) -> None:
        self._next_log_probs = partial(_next_log_probs, decoder, joiner, blank_penalty=blank_penalty)
        self._slots = slots = torch.arange(width, device=decoder.embedding.weight.device)
        self._contexts = _start_contexts(decoder, (rows, width), slots.device)
        self._hashes = slots.new_zeros(rows, width)
        self.scores = torch.where(slots == 0, 0.0, -torch.inf).expand(rows, width)
        self.sizes = slots.new_full((rows, width), decoder.context_size)

    def advance(self, projected: Tensor, active: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Keep the best pairs of hypothesis and token at a frame (N, J), then merge those that spell the same.

        Gives each slot's parent slot, token and log-probability, all (N, width). In rows that are not `active` (N, 1),
        each slot continues itself with a blank and keeps its score.
        """
        log_probs = self._next_log_probs(projected[:, None], self._contexts)
        best_scores, pairs = (self.scores[..., None] + log_probs).flatten(1).topk(len(self._slots))
        parents = (pairs // log_probs.shape[-1]).where(active, self._slots)
        tokens = (pairs % log_probs.shape[-1]).where(active, BLANK_ID)
        self._contexts = _extend_contexts(self._contexts.take_along_dim(parents[..., None], 1), tokens)
        self._hashes = extend_hashes(self._hashes.gather(1, parents), tokens)
        self.sizes = self.sizes.gather(1, parents) + (tokens != BLANK_ID)
        self.scores = _merge_equal(best_scores, self._hashes).where(active, self.scores)
        return parents, tokens, log_probs.flatten(1).gather(1, pairs)


def _start_contexts(decoder: Decoder, shape: tuple[int, ...], device: torch.device) -> Tensor:
    """(*shape, context): the blank as start symbol with nothing before it, as in training."""
    contexts = torch.full((*shape, decoder.context_size), NO_TOKEN, device=device)
    contexts[..., -1].fill_(BLANK_ID)
    return contexts


def _next_log_probs(decoder: Decoder, joiner: Joiner, frame: Tensor, contexts: Tensor, blank_penalty: float) -> Tensor:
    """(..., V) in float32, for a projected encoder frame and contexts (..., context)."""
    logits = joiner(frame, joiner.decoder_proj(decoder.step(contexts))).float()
    if blank_penalty:
        logits[..., BLANK_ID].sub_(blank_penalty)
    return logits.log_softmax(-1)


def _extend_contexts(contexts: Tensor, tokens: Tensor) -> Tensor:
    tokens = tokens[..., None]
    return torch.where(tokens == BLANK_ID, contexts, torch.cat([contexts[..., 1:], tokens], -1))


def _merge_equal(scores: Tensor, hashes: Tensor) -> Tensor:
    """Give the first of each group of equal sequences the group's probability. `scores` (N, beam) are best first."""
    equal = hashes[:, :, None] == hashes[:, None, :]
    totals = scores[:, None, :].where(equal, -torch.inf).logsumexp(-1)
    return totals.masked_fill(equal.tril(-1).any(-1), -torch.inf)


def _trace_back(history: list[tuple[Tensor, Tensor, Tensor]], slot: Tensor) -> tuple[Tensor, Tensor]:
    """Tokens and log-probabilities (N, T) of the paths that end in `slot` (N, 1).

    `history` holds each frame's parent slots, tokens and log-probabilities, all (N, beam).
    """
    path_tokens = slot.new_empty(len(slot), len(history))
    path_log_probs = torch.empty_like(path_tokens, dtype=torch.float32)
    for frame, (parents, tokens, log_probs) in reversed(list(enumerate(history))):
        path_tokens[:, frame, None] = tokens.gather(1, slot)
        path_log_probs[:, frame, None] = log_probs.gather(1, slot)
        slot = parents.gather(1, slot)
    return path_tokens, path_log_probs
