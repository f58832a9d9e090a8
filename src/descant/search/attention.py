"""Beam search for an attention head, token by token, with the CTC head's prefix scores if there is one."""

import torch
from torch import Tensor

from descant import pulse
from descant.models.attention.decoder import AttentionDecoder, Memory
from descant.search.alignment import aligned_hypotheses, token_scores
from descant.search.ctc_prefix import PrefixScorer
from descant.search.hypothesis import Hypothesis
from descant.search.settings import SearchSettings
from descant.text.units import BLANK_ID, SOS_EOS_ID


@torch.no_grad()
def attention_search(
    decoder: AttentionDecoder,
    encoder_out: Tensor,
    lengths: Tensor,
    settings: SearchSettings,
    ctc_log_probs: Tensor | None = None,
) -> list[Hypothesis]:
    """Search all of `encoder_out` (N, T, D) at once.

    Tokens are placed at their peaks in `ctc_log_probs` (N, T, V), or else at those of the attention, in order.
    """
    lengths = lengths.to(encoder_out.device)
    memory = decoder.remember(encoder_out, lengths)
    tokens = _best_tokens(decoder, memory, lengths, settings, ctc_log_probs if settings.ctc_weight else None)
    logits, weights, _ = decoder.follow(tokens[:, :-1], memory)
    log_probs = logits.float().log_softmax(-1).gather(2, tokens[..., None])[..., 0]
    places = weights.float().log() if ctc_log_probs is None else token_scores(ctc_log_probs, tokens)
    return aligned_hypotheses(tokens, (tokens != SOS_EOS_ID).sum(1), places, lengths, log_probs)


def _best_tokens(
    decoder: AttentionDecoder, memory: Memory, lengths: Tensor, settings: SearchSettings, ctc_log_probs: Tensor | None
) -> Tensor:
    """(N, U): each utterance's best hypothesis, followed by at least one <sos/eos>.

    A hypothesis that has ended keeps its slot and its score, until better ones push it out or all have ended.
    A slot that holds none has a score of -inf, and counts as ended.
    """
    rows, beam = len(lengths), 1 if settings.method == "greedy" else settings.beam
    ctc = None if ctc_log_probs is None else PrefixScorer(ctc_log_probs, lengths, beam)
    limits = (lengths * settings.max_length).ceil()[:, None]
    first_slots = torch.arange(rows, device=lengths.device)[:, None] * beam
    spelled, state = lengths.new_full((rows, beam, 1), SOS_EOS_ID), None
    ended = (torch.arange(beam, device=lengths.device) > 0).expand(rows, beam)
    scores = attended = torch.where(ended, -torch.inf, 0.0)
    while not ended.all():
        pulse.beat()
        size = spelled.shape[2]
        logits, _, state = decoder(spelled[..., -1].reshape(-1, 1), memory, state)
        attended = attended[..., None] + logits.float().log_softmax(-1).view(rows, beam, -1)
        joint = attended if ctc is None else (1 - settings.ctc_weight) * attended + settings.ctc_weight * ctc.scores()
        candidates = _allowed(joint / size**settings.length_norm, scores, ended, must_end=size > limits)
        scores, pairs = candidates.flatten(1).topk(beam)
        parents = pairs // candidates.shape[2]
        tokens = (pairs % candidates.shape[2]).where(scores > -torch.inf, SOS_EOS_ID)
        ended, attended = tokens == SOS_EOS_ID, attended.flatten(1).gather(1, pairs)
        spelled = torch.cat([spelled.take_along_dim(parents[..., None], 1), tokens[..., None]], 2)
        state = [part[(first_slots + parents).flatten()] for part in state]
        if ctc is not None:
            ctc.extend(parents, tokens)
    return spelled[:, 0, 1:]


def _allowed(candidates: Tensor, scores: Tensor, ended: Tensor, must_end: Tensor) -> Tensor:
    """`candidates` (N, B, V) without blanks, and with nothing but <sos/eos> for a hypothesis that cannot go on."""
    ending = torch.where(ended, scores, candidates[..., SOS_EOS_ID])
    candidates = candidates.masked_fill((ended | must_end)[..., None], -torch.inf)
    candidates[..., BLANK_ID] = -torch.inf
    candidates[..., SOS_EOS_ID] = ending
    return candidates.nan_to_num(nan=-torch.inf, neginf=-torch.inf)
