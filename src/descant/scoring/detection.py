"""How well scores tell target trials from the others: EER and minDCF, from one sort."""

from dataclasses import dataclass

import numpy as np

from descant.errors import DescantError
from descant.messages import counted


@dataclass(frozen=True)
class Tradeoff:
    """The error rates, as shares, if a trial is accepted when its score is above each of the distinct scores."""

    thresholds: np.ndarray
    misses: np.ndarray
    false_alarms: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, is_target: np.ndarray) -> "Tradeoff":
        check_both_kinds(is_target)
        if not np.isfinite(scores).all():
            raise DescantError(
                f"The score of trial {np.argmin(np.isfinite(scores)) + 1} is not a finite number.",
                "The model's weights may be damaged; try an earlier checkpoint.",
            )
        thresholds, places = np.unique(scores, return_inverse=True)
        targets, others = (
            np.bincount(places[kind], minlength=len(thresholds)).cumsum() for kind in (is_target, ~is_target)
        )
        return cls(thresholds, targets / targets[-1], (others[-1] - others) / others[-1])

    @property
    def eer(self) -> float:
        return float(self.misses[self._crossing] + self.false_alarms[self._crossing]) / 2

    @property
    def threshold(self) -> float:
        """Gives the EER, and lies midway between two scores, so that rounding changes no decision."""
        return self._above(self._crossing)

    def threshold_for(self, false_alarms: float) -> float:
        """The lowest that accepts at most this share of the non-target trials. It also lies between two scores."""
        return self._above(int((self.false_alarms.round(12) <= round(false_alarms, 12)).argmax()))

    def min_dcf(self, target_prior: float = 0.01, miss_cost: float = 1.0, false_alarm_cost: float = 1.0) -> float:
        """The least expected cost, as a share of that of always rejecting or always accepting, whichever is lower."""
        miss, false_alarm = miss_cost * target_prior, false_alarm_cost * (1 - target_prior)
        least = (miss * self.misses + false_alarm * self.false_alarms).min()
        return min(1.0, float(least) / min(miss, false_alarm))

    def _above(self, place: int) -> float:
        return float(self.thresholds[place : place + 2].mean())

    @property
    def _crossing(self) -> int:
        # Rounded, so that of two equally near points the lower wins whatever the last bits say.
        return int(np.abs(self.misses - self.false_alarms).round(12).argmin())


def check_both_kinds(is_target: np.ndarray) -> None:
    if is_target.all() or not is_target.any():
        missing = "non-target" if is_target.any() else "target"
        raise DescantError(
            f"None of the {counted(len(is_target), 'trial')} is a {missing} trial, so there is no EER.",
            "The list needs both target trials (one speaker) and non-target trials (two speakers).",
        )
