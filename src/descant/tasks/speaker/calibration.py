"""The clips of the training data that `model.whitening` is fitted on."""

import numpy as np

from descant.data.index import Index
from descant.tasks.speaker.harder_trials import CLIPS_PER_SPEAKER, SimulatedClip, simulated_clips

MOST_SPEAKERS = 400
CLIP_SECONDS = 1.6


def calibration_clips(train: Index, rows: np.ndarray) -> list[SimulatedClip]:
    """From these rows. Unlike in training, all speakers count alike and keep their speed, as in the model's use."""
    codes = train.speakers()[1][rows]
    by_speaker = np.split(
        rows[np.argsort(codes, kind="stable")], np.cumsum(np.unique(codes, return_counts=True)[1])[:-1]
    )
    speakers = (by_speaker[place] for place in _spread(len(by_speaker), MOST_SPEAKERS))
    chosen = (row for own in speakers for row in own[_spread(len(own), CLIPS_PER_SPEAKER)].tolist())
    return simulated_clips((train[row] for row in chosen), CLIP_SECONDS)


def _spread(total: int, most: int) -> np.ndarray:
    count = min(total, most)
    return np.arange(count) * total // max(count, 1)
