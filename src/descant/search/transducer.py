"""Searches for a transducer with a stateless decoder, emitting at most one token per frame (Kang et al., 2023).

All utterances and hypotheses advance together, and the host waits for the device only once the last frame is done.
Log-probabilities are those after the blank penalty.
"""

import torch
from torch import Tensor

from descant.features.padding import valid_positions
from descant.models.transducer import NO_TOKEN, Decoder, Joiner
from descant.search.hypothesis import Hypothesis, read_hypotheses
from descant.text.units import BLANK_ID

_HASH_MULTIPLIER = 0x5851F42D4C957F2D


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
    """Modified beam search over `encoder_out` (N, T, D).

    Each frame keeps the `beam` best pairs of hypothesis and token, then merges those that spell the same sequence.
    A slot that holds no hypothesis has a score of -inf. The winner has the best score per token, context included.
    """
    rows, frames, _ = encoder_out.shape
    valid = valid_positions(lengths.to(encoder_out.device), frames)
    projected = joiner.encoder_proj(encoder_out)
    slots = torch.arange(beam, device=valid.device)
    scores = torch.where(slots == 0, 0.0, -torch.inf).expand(rows, beam)
    contexts = _start_contexts(decoder, (rows, beam), valid.device)
    hashes = slots.new_zeros(rows, beam)
    sizes = slots.new_full((rows, beam), decoder.context_size)
    history = []
    for frame in range(frames):
        log_probs = _next_log_probs(decoder, joiner, projected[:, frame, None], contexts, blank_penalty)
        best_scores, pairs = (scores[..., None] + log_probs).flatten(1).topk(beam)
        # Past the end of its row, each slot continues itself with a blank and keeps its score.
        active = valid[:, frame, None]
        parents = (pairs // log_probs.shape[-1]).where(active, slots)
        tokens = (pairs % log_probs.shape[-1]).where(active, BLANK_ID)
        contexts = _extend_contexts(contexts.gather(1, parents[..., None].expand_as(contexts)), tokens)
        hashes = _extend_hashes(hashes.gather(1, parents), tokens)
        sizes = sizes.gather(1, parents) + (tokens != BLANK_ID)
        scores = _merge_equal(best_scores, hashes).where(active, scores)
        history.append((parents, tokens, log_probs.flatten(1).gather(1, pairs)))
    return read_hypotheses(*_trace_back(history, (scores / sizes).argmax(1, keepdim=True)))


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


def _extend_hashes(hashes: Tensor, tokens: Tensor) -> Tensor:
    """64-bit hashes of the token sequences. Without the shift they would be polynomials, which collide on patterns."""
    mixed = (hashes + tokens) * _HASH_MULTIPLIER
    return torch.where(tokens == BLANK_ID, hashes, mixed ^ (mixed >> 29))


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
