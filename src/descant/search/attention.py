"""Beam search for an attention head, token by token, with the CTC head's prefix scores if there is one."""

from typing import Any, Protocol

import torch
from torch import Tensor

from descant import pulse
from descant.search.alignment import aligned_hypotheses, token_scores
from descant.search.ctc_prefix import PrefixScorer
from descant.search.hypothesis import Hypothesis, ranked_hypotheses
from descant.search.scorers import Scorers, hedged_best, paying_in_advance, weighted_sum
from descant.search.settings import SearchSettings
from descant.text.units import BLANK_ID, SOS_EOS_ID

Decoded = tuple[Tensor, Tensor, list[Tensor]]
"""Logits (R, U, V), attention weights (R, U, T), and a state whose tensors have R rows."""


class Decoder(Protocol):
    """What the search needs of an `AttentionDecoder`."""

    most_tokens: int

    def remember(self, encoded: Tensor, lengths: Tensor) -> Any: ...

    def follow(self, tokens: Tensor, memory: Any) -> Decoded: ...

    def __call__(self, tokens: Tensor, memory: Any, state: list[Tensor] | None) -> Decoded: ...


class DecoderScorer:
    """The decoder as a scorer. Its prefixes all have one length, so unlike other scorers it takes no blank."""

    def __init__(self, decoder: Decoder, memory: Any, rows: int, width: int, device: torch.device) -> None:
        self._decoder, self._memory = decoder, memory
        self._first_slots = torch.arange(rows, device=device)[:, None] * width
        self._last = torch.full((rows, width), SOS_EOS_ID, device=device)
        self._totals = torch.where(torch.arange(width, device=device) > 0, -torch.inf, 0.0).expand(rows, width)
        self._state: list[Tensor] | None = None
        self._next: Tensor | None = None

    def scores(self) -> Tensor:
        if self._next is None:
            logits, _, self._state = self._decoder(self._last.reshape(-1, 1), self._memory, self._state)
            self._next = self._totals[..., None] + logits.float().log_softmax(-1).view(*self._last.shape, -1)
        return self._next

    def final(self) -> Tensor:
        return self.scores()[..., SOS_EOS_ID]

    def extend(self, parents: Tensor, tokens: Tensor) -> None:
        scores = self.scores()
        self._totals = scores.flatten(1).gather(1, parents * scores.shape[2] + tokens)
        self._state = [part[(self._first_slots + parents).flatten()] for part in self._state or ()]
        self._last, self._next = tokens, None


@torch.no_grad()
def attention_search(
    decoder: Decoder,
    encoder_out: Tensor,
    lengths: Tensor,
    settings: SearchSettings,
    ctc_log_probs: Tensor | None = None,
    scorers: Scorers = (),
) -> list[Hypothesis]:
    """Search all of `encoder_out` (N, T, D) at once.

    Tokens are placed at their peaks in `ctc_log_probs` (N, T, V), or else at those of the attention, in order.
    """
    lengths = lengths.to(encoder_out.device)
    memory = decoder.remember(encoder_out, lengths)
    own = DecoderScorer(decoder, memory, len(lengths), settings.width, lengths.device)
    joint: Scorers = [(1.0, own)]
    if ctc_log_probs is not None and settings.ctc_weight:
        prefixes = PrefixScorer(ctc_log_probs, lengths, settings.width)
        joint = [(1 - settings.ctc_weight, own), (settings.ctc_weight, prefixes)]
    limits = (lengths * settings.max_length).ceil().long().clamp(max=decoder.most_tokens)
    spelled, scores = _ended_beam([*joint, *scorers], limits, settings)
    counts = (spelled != SOS_EOS_ID).sum(2)

    def read(slot: Tensor) -> list[Hypothesis]:
        tokens = spelled.take_along_dim(slot[..., None], 1)[:, 0]
        logits, weights, _ = decoder.follow(tokens[:, :-1], memory)
        log_probs = logits.float().log_softmax(-1).gather(2, tokens[..., None])[..., 0]
        places = weights.float().log() if ctc_log_probs is None else token_scores(ctc_log_probs, tokens)
        return aligned_hypotheses(tokens, counts.gather(1, slot)[:, 0], places, lengths, log_probs)

    return ranked_hypotheses(scores, (counts + 1) ** settings.length_norm, read, settings.nbest is not None)


def _ended_beam(scorers: Scorers, limits: Tensor, settings: SearchSettings) -> tuple[Tensor, Tensor]:
    """Hypotheses (N, B, U) of at most `limits` (N,) tokens, each followed by at least one <sos/eos>, and their scores.

    A hypothesis that has ended keeps its slot and its score, until better ones push it out or all have ended.
    A slot that holds none has a score of -inf, and counts as ended.
    """
    rows, beam, advancing = len(limits), settings.width, paying_in_advance(scorers)
    spelled = limits.new_full((rows, beam, 1), SOS_EOS_ID)
    ended = (torch.arange(beam, device=limits.device) > 0).expand(rows, beam)
    scores = torch.where(ended, -torch.inf, 0.0)
    while not ended.all():
        pulse.beat()
        size = spelled.shape[2]
        joint = weighted_sum(scorers, lambda scorer: scorer.scores())
        joint[..., SOS_EOS_ID] = weighted_sum(scorers, lambda scorer: scorer.final())
        candidates = _allowed(joint / size**settings.length_norm, scores, ended, must_end=size > limits[:, None])
        if advancing:
            unearned = weighted_sum(advancing, lambda scorer: scorer.unearned()) / size**settings.length_norm
            unearned[..., SOS_EOS_ID] = 0
            scores = candidates.flatten(1).gather(1, pairs := hedged_best(candidates, unearned))
        else:
            scores, pairs = candidates.flatten(1).topk(beam)
        parents = pairs // candidates.shape[2]
        tokens = (pairs % candidates.shape[2]).where(scores > -torch.inf, SOS_EOS_ID)
        ended = tokens == SOS_EOS_ID
        spelled = torch.cat([spelled.take_along_dim(parents[..., None], 1), tokens[..., None]], 2)
        for _, scorer in scorers:
            scorer.extend(parents, tokens)
    return spelled[..., 1:], scores


def _allowed(candidates: Tensor, scores: Tensor, ended: Tensor, must_end: Tensor) -> Tensor:
    """`candidates` (N, B, V) without blanks, and with nothing but <sos/eos> for a hypothesis that cannot go on."""
    ending = torch.where(ended, scores, candidates[..., SOS_EOS_ID])
    candidates = candidates.masked_fill((ended | must_end)[..., None], -torch.inf)
    candidates[..., BLANK_ID] = -torch.inf
    candidates[..., SOS_EOS_ID] = ending
    return candidates.nan_to_num(nan=-torch.inf, neginf=-torch.inf)
