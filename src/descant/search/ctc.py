"""Searches over a CTC head's output."""

import torch
from torch import Tensor

from descant.features.padding import valid_positions
from descant.search.alignment import aligned_hypotheses, token_scores
from descant.search.hypothesis import Hypothesis, Step, extend_hashes, ranked_hypotheses, read_hypotheses, trace_back
from descant.search.scorers import FrameScores, Scorers
from descant.text.units import BLANK_ID


@torch.no_grad()
def ctc_greedy_search(log_probs: Tensor, lengths: Tensor) -> list[Hypothesis]:
    """The best token of each frame of `log_probs` (N, T, V). A run of one token is emitted at its first frame."""
    best, tokens = log_probs.max(-1)
    emitted = valid_positions(lengths.to(tokens.device), tokens.shape[1])
    emitted[:, 1:] &= tokens[:, 1:] != tokens[:, :-1]
    return read_hypotheses(tokens.where(emitted, BLANK_ID), best)


@torch.no_grad()
def ctc_prefix_search(
    log_probs: Tensor, lengths: Tensor, beam: int = 4, scorers: Scorers = (), whole_beam: bool = False
) -> list[Hypothesis]:
    """Prefix beam search (Hannun et al., 2014), which sums over alignments. Tokens are placed at their peaks.

    All utterances advance together, and the host waits only once the last frame is done.
    """
    rows, frames, classes = log_probs.shape
    lengths = lengths.to(log_probs.device)
    # Past the end of a row the blank is certain, which changes no prefix's probability.
    certain_blank = torch.where(torch.arange(classes, device=lengths.device) == BLANK_ID, 0.0, -torch.inf)
    padded = log_probs.float().where(valid_positions(lengths, frames)[..., None], certain_blank)
    kept = PrefixBeam(rows, beam, lengths.device, scorers)
    history = [kept.advance(column) for column in padded.unbind(1)]
    scores = kept.final_scores()

    def read(slot: Tensor) -> list[Hypothesis]:
        # An empty slot's path may hold more tokens than its row has frames.
        path = trace_back(history, slot)[0].where(scores.gather(1, slot) > -torch.inf, BLANK_ID)
        blanks = path == BLANK_ID
        counts = (~blanks).sum(1)
        tokens = path.gather(1, blanks.byte().argsort(dim=1, stable=True))[:, : int(counts.max())]
        return aligned_hypotheses(tokens, counts, token_scores(log_probs, tokens), lengths)

    return ranked_hypotheses(scores, kept.sizes, read, whole_beam)


class PrefixBeam:
    """The prefixes of N utterances, in `width` slots each.

    Each slot has the log-probabilities of its prefix ending on a blank and on its last token, both -inf if it is empty.
    """

    def __init__(self, rows: int, width: int, device: torch.device, scorers: Scorers) -> None:
        self._in_blank = torch.where(torch.arange(width, device=device) == 0, 0.0, -torch.inf).expand(rows, width)
        self._in_token = torch.full_like(self._in_blank, -torch.inf)
        self._last = self._hashes = torch.zeros(rows, width, dtype=torch.int64, device=device)
        self._stems, self._added = self._hashes - 1, FrameScores(scorers)
        self.sizes = torch.ones_like(self._last)
        """Prefixes are compared by their totals, whatever their length."""

    @property
    def scores(self) -> Tensor:
        """The CTC head's own."""
        return torch.logaddexp(self._in_blank, self._in_token)

    def advance(self, column: Tensor) -> Step:
        """By one frame's log-probabilities (N, V).

        A prefix that stays has a blank. Its log-probability is its last token's if that is still sounding, else -inf.
        """
        total, last, hashes, classes = self.scores, self._last, self._hashes, column.shape[1]
        again = column.gather(1, last)
        longer = (total[..., None] + column[:, None]).scatter_(2, last[..., None], (self._in_blank + again)[..., None])
        arriving = _take_known_prefixes(longer, hashes, self._stems, last, total > -torch.inf)
        in_blank, in_token = total + column[:, BLANK_ID, None], torch.logaddexp(self._in_token + again, arriving)
        longer[..., BLANK_ID] = torch.logaddexp(in_blank, in_token)
        scores, pairs = self._added.best_pairs(longer)
        parents, tokens = pairs // classes, pairs % classes
        self._added.extend(parents, tokens)
        stays = tokens == BLANK_ID
        self._in_blank = in_blank.gather(1, parents).where(stays, -torch.inf)
        self._in_token = in_token.gather(1, parents).where(stays, scores)
        self._last = last.gather(1, parents).where(stays, tokens)
        self._stems = self._stems.gather(1, parents).where(stays, hashes.gather(1, parents))
        self._hashes = extend_hashes(hashes.gather(1, parents), tokens)
        return parents, tokens, column.gather(1, self._last).where(self._in_token > self._in_blank, -torch.inf)

    def final_scores(self) -> Tensor:
        """With the scorers' scores, if the audio ends here."""
        return self.scores + self._added.final()

    def subtract(self, amounts: Tensor) -> None:
        self._in_blank, self._in_token = self._in_blank - amounts, self._in_token - amounts


def _take_known_prefixes(longer: Tensor, hashes: Tensor, stems: Tensor, last: Tensor, in_use: Tensor) -> Tensor:
    """Remove from `longer` (N, B, V) each extension that spells another slot's prefix, and return these (N, B).

    `stems` are the hashes of the prefixes without their `last` token.
    """
    leads_to = (hashes[:, :, None] == stems[:, None]) & in_use[:, :, None] & in_use[:, None]
    columns = last[:, None].expand_as(leads_to)
    arriving = longer.gather(2, columns).where(leads_to, -torch.inf).amax(1)
    longer.scatter_add_(2, columns, torch.where(leads_to, -torch.inf, 0.0))
    return arriving
