"""Keeping the speakers that a run is validated on out of its training data."""

import logging
from pathlib import Path

import numpy as np

from descant.data.index import Index
from descant.data.trials import draw_trials, find_trials
from descant.messages import counted
from descant.scoring.detection import check_both_kinds

logger = logging.getLogger(__name__)

MAX_SPEAKERS = 40
# Target trials come only from speakers with several recordings. This many are held out, if thrice as many exist.
RECURRING_SPEAKERS = 2


def speakers_to_hold_out(train: Index, share: float, rng: np.random.Generator) -> np.ndarray:
    """The rows of that share of the speakers; none if they are too few to give trials."""
    _, codes = train.speakers()
    recordings = np.bincount(codes)
    order = rng.permutation(len(recordings))
    recurring = order[recordings[order] > 1]
    if not share or len(recurring) < 3 * RECURRING_SPEAKERS:
        return np.zeros(0, int)
    order = np.concatenate([recurring[:RECURRING_SPEAKERS], order[~np.isin(order, recurring[:RECURRING_SPEAKERS])]])
    count = np.clip(round(share * len(order)), RECURRING_SPEAKERS, MAX_SPEAKERS)
    return np.flatnonzero(np.isin(codes, order[:count]))


def speakers_of_trials(train: Index, dev: Index | None, path: Path) -> np.ndarray:
    """The rows of `train` whose speakers the trials name. Without `dev`, the trials are over `train` itself."""
    utterances = list(train if dev is None else dev)
    trials = find_trials(path, utterances)
    check_both_kinds(trials.is_target)
    return _rows_of(train, {utterances[row].speaker for row in trials.rows})


def check_dev_speakers(train: Index, dev: Index) -> None:
    draw_trials(list(dev))
    if shared := set(dev.speakers()[0]) & set(train.speakers()[0]):
        logger.warning(
            "%s also in the training data, so the dev EER will be too low.",
            counted(len(shared), "dev speaker is", "dev speakers are"),
        )


def _rows_of(index: Index, speakers: set[str]) -> np.ndarray:
    names, codes = index.speakers()
    return np.flatnonzero(np.array([name in speakers for name in names])[codes])
