"""What a search is given beside the recogniser: models that it adds in, and models that rank its results anew."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from descant.search.hot_words import HotWords
from descant.search.hypothesis import Hypothesis
from descant.search.scorers import Scorers
from descant.search.step_models import AdvancingScorer, StepModel, StepScorer, sentence_scores

Weighted = Sequence[tuple[float, StepModel]]


@dataclass(frozen=True)
class Guide:
    fused: Weighted = ()
    rescoring: Weighted = ()

    def scorers(self, rows: int, width: int, dtype: torch.dtype = torch.float32) -> Scorers:
        return [
            (weight, (AdvancingScorer if isinstance(model, HotWords) else StepScorer)(model, rows, width, dtype))
            for weight, model in self.fused
        ]

    def rescored(self, found: list[Hypothesis]) -> list[Hypothesis]:
        """Each with its `others`, by the scores that they would have had with the `rescoring` models fused."""
        if not self.rescoring:
            return found
        beams = [[replace(best, others=[]), *best.others] for best in found]
        sentences = [each.tokens for beam in beams for each in beam]
        parts = torch.stack([weight * sentence_scores(model, sentences) for weight, model in self.rescoring])
        added, winners = iter(parts.sum(0).tolist()), []
        for beam in beams:
            scored = [replace(each, score=each.score + next(added) / each.divisor) for each in beam]
            best, *others = sorted(scored, key=lambda each: -each.score)
            winners.append(replace(best, others=others))
        return winners
