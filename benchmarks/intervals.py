"""How often the 95% interval holds the true error rate, on simulated test sets whose speakers differ.

python benchmarks/intervals.py
"""

import numpy as np

from descant.data.utterance import Utterance
from descant.scoring.intervals import Bootstrap

TEST_SETS = 400
UTTERANCES_A_SPEAKER = 13
WORDS = 6
BETA = 3, 27
"""The distribution of the speakers' error rates: a mean of 10%, and a deviation of 5.4 points."""


def coverage(speakers: int, named: bool) -> float:
    random, true_rate = np.random.default_rng(0), 100 * BETA[0] / sum(BETA)
    owners = np.repeat(np.arange(speakers), UTTERANCES_A_SPEAKER)
    rows = [Utterance(id=str(n), source="", duration=1, speaker=str(each) * named) for n, each in enumerate(owners)]
    hits = 0
    for _ in range(TEST_SETS):
        errors = random.binomial(WORDS, random.beta(*BETA, speakers)[owners])[:, None]
        if drawn := Bootstrap.of(rows, errors, np.full_like(errors, WORDS)):
            low, high = drawn.interval(drawn.rates[:, 0])
            hits += low <= true_rate <= high
    return 100 * hits / TEST_SETS


if __name__ == "__main__":
    for count, by_speaker in (10, True), (10, False), (40, True):
        print(
            f"{count} speakers, resampling {'speakers' if by_speaker else 'utterances'}:", coverage(count, by_speaker)
        )
