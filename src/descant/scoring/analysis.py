"""A recogniser's errors on each utterance, and the figures of any group of those utterances."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from descant.data.utterance import Utterance
from descant.scoring.error_rates import Alignment, ErrorCounts, align_mixed, align_words, count_errors
from descant.scoring.intervals import Bootstrap
from descant.scoring.texts import error_rates

COUNTS_OF_RATE = {
    "wer": ("word_errors", "words"),
    "cer": ("character_errors", "characters"),
    "cer_no_spaces": ("nonspace_errors", "nonspaces"),
    "mer": ("mixed_errors", "mixed_words"),
}


@dataclass(frozen=True)
class ScoredUtterance:
    utterance: Utterance
    reference: str
    hypothesis: str
    counts: ErrorCounts
    alignment: Alignment

    @property
    def errors(self) -> int:
        return sum(reference != hypothesis for reference, hypothesis in self.alignment)

    @property
    def words(self) -> int:
        return sum(reference is not None for reference, _ in self.alignment)


@dataclass(frozen=True)
class Analysis:
    rows: Sequence[ScoredUtterance]
    metric: str
    """The first rate, "wer" or "mer". The alignments are of the words that it counts."""

    @classmethod
    def of(cls, utterances: Sequence[Utterance], pairs: Sequence[tuple[str, str]]) -> "Analysis":
        """From each utterance's reference and hypothesis, which are normalised already."""
        counts = [count_errors(*pair) for pair in pairs]
        metric = next(iter(error_rates(sum(counts, ErrorCounts()))))
        align = align_mixed if metric == "mer" else align_words
        rows = zip(utterances, pairs, counts, strict=True)
        return cls([ScoredUtterance(utterance, *pair, count, align(*pair)) for utterance, pair, count in rows], metric)

    def subset(self, rows: Sequence[int]) -> "Analysis":
        return Analysis([self.rows[row] for row in rows], self.metric)

    @property
    def utterances(self) -> list[Utterance]:
        return [row.utterance for row in self.rows]

    def rates(self) -> dict[str, float]:
        rates = error_rates(sum((row.counts for row in self.rows), ErrorCounts()))
        return {self.metric: rates[self.metric]} | rates

    def error_kinds(self) -> dict[str, int]:
        wrong = [pair for row in self.rows for pair in row.alignment if pair[0] != pair[1]]
        deletions, insertions = (sum(pair[side] is None for pair in wrong) for side in (1, 0))
        return {
            "words": sum(row.words for row in self.rows),
            "substitutions": len(wrong) - deletions - insertions,
            "deletions": deletions,
            "insertions": insertions,
        }

    def errors_and_sizes(self, rates: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Each (utterances, rates)."""
        fields = [COUNTS_OF_RATE[rate] for rate in rates]
        table = np.array([[[getattr(row.counts, name) for name in pair] for pair in fields] for row in self.rows])
        return table[..., 0], table[..., 1]

    def intervals(self) -> dict[str, float]:
        """Of the first rate and of `cer`. One utterance has none."""
        rates = self.metric, "cer"
        if not (drawn := Bootstrap.of(self.utterances, *self.errors_and_sizes(rates))):
            return {}
        ends: dict[str, float] = {}
        for rate, values in zip(rates, drawn.rates.T, strict=True):
            ends[f"{rate}_low"], ends[f"{rate}_high"] = drawn.interval(values)
        return ends | {f"resampled_{drawn.unit}": drawn.units}

    def figures(self) -> dict[str, float]:
        return {**self.rates(), **self.error_kinds(), **self.intervals()}
