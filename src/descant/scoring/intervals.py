"""Bootstrap intervals of error rates (Bisani and Ney, 2004)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from descant.data.utterance import Utterance
from descant.seeding import generator

CONFIDENCE = 0.95
RESAMPLES = 10_000
MIN_SPEAKERS = 10
_DRAWS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Bootstrap:
    """Error rates on test sets that were drawn, with replacement, from the real one."""

    rates: np.ndarray
    """(RESAMPLES, K), in percent."""
    unit: str
    """What was drawn: "speakers" or "utterances"."""
    units: int

    @classmethod
    def of(cls, utterances: Sequence[Utterance], errors: np.ndarray, sizes: np.ndarray) -> "Bootstrap | None":
        """For K rates on the same draws, from `errors` and the references' `sizes` (N, K). None for one utterance.

        One speaker's errors are not independent, so whole speakers are drawn if there are enough of them.
        """
        if len(utterances) < 2:
            return None
        by_speaker = len({each.speaker for each in utterances} - {""}) >= MIN_SPEAKERS
        keys = [(each.speaker, "") if by_speaker and each.speaker else ("", each.id) for each in utterances]
        # Sorted, so that the order of the manifest does not change the draws.
        places = {key: place for place, key in enumerate(sorted(set(keys)))}
        totals = np.zeros((len(places), 2 * errors.shape[1]))
        np.add.at(totals, [places[key] for key in keys], np.hstack([errors, sizes]))
        drawn_errors, drawn_sizes = np.hsplit(_resampled_sums(totals), 2)
        rates = 100 * drawn_errors / np.maximum(drawn_sizes, 1)
        return cls(rates, "speakers" if by_speaker else "utterances", len(places))

    def interval(self, values: np.ndarray) -> tuple[float, float]:
        """Of a column of `rates`, or of the difference of two.

        Plain percentiles are too narrow for few units, so they are expanded by Student's t (Hesterberg, 2015).
        """
        z, freedom = NormalDist().inv_cdf((1 + CONFIDENCE) / 2), self.units - 1
        t = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
        tail = NormalDist().cdf(-t * math.sqrt(self.units / freedom))
        low, high = np.quantile(values, [tail, 1 - tail])
        return float(low), float(high)


def _resampled_sums(totals: np.ndarray) -> np.ndarray:
    random, units, sums = generator("bootstrap"), len(totals), []
    step = max(1, _DRAWS_AT_ONCE // units)
    for done in range(0, RESAMPLES, step):
        count = min(step, RESAMPLES - done)
        drawn = random.integers(units, size=(count, units)) + units * np.arange(count)[:, None]
        sums.append(np.bincount(drawn.ravel(), minlength=count * units).reshape(count, units) @ totals)
    return np.concatenate(sums)
