"""A list of trials with its scores."""

from dataclasses import dataclass

import numpy as np

from descant.data.trials import Trials
from descant.scoring.detection import Tradeoff


@dataclass(frozen=True)
class ScoredTrials:
    trials: Trials
    scores: np.ndarray
    tradeoff: Tradeoff
    figures: dict[str, float]
    """`eer` in percent, `min_dcf` and `trials`."""
    too_few: str | None = None
    """Why the trials are too few to rank models or to set a threshold, if they are."""

    def errors_at(self, threshold: float) -> dict[str, float]:
        """`false_accepts` and `misses`, in percent, if scores above the threshold are accepted."""
        accepted, is_target = self.scores > threshold, self.trials.is_target
        rates = {"false_accepts": accepted[~is_target].mean(), "misses": (~accepted[is_target]).mean()}
        return {name: 100 * float(rate) for name, rate in rates.items()}
