"""Whether a set of trials can rank speaker models and set a threshold. Each function gives a reason, or None."""

from collections.abc import Sequence

import numpy as np

from descant.data.trials import Trials
from descant.data.trials.sessions import share_across_sessions
from descant.data.utterance import Utterance
from descant.messages import counted

MIN_SPEAKERS = 10
MIN_TRIALS = 100
"""Of each kind."""
MIN_ERRORS = 10
"""A rate that is counted from fewer errors can be wrong by a factor of two."""
MIN_SHARE_ACROSS_SESSIONS = 0.25


def too_few_trials(trials: Trials, utterances: Sequence[Utterance]) -> str | None:
    """Only speakers with a target trial count. Speakers are not counted if the manifest does not name them."""
    targets, others = int(trials.is_target.sum()), int((~trials.is_target).sum())
    speakers = {utterances[trials.members[name][0]].speaker for name in np.unique(trials.pairs[trials.is_target])}
    if "" not in speakers and len(speakers) < MIN_SPEAKERS:
        return f"the target trials come from {counted(len(speakers), 'speaker')}, and {MIN_SPEAKERS} are needed"
    if min(targets, others) < MIN_TRIALS:
        return f"target and non-target trials number {targets:,} and {others:,}, and {MIN_TRIALS} of each are needed"
    return None


def one_session_each(trials: Trials, utterances: Sequence[Utterance]) -> str | None:
    if (share := share_across_sessions(trials, utterances)) >= MIN_SHARE_ACROSS_SESSIONS:
        return None
    return f"judging by the paths, {1 - share:.0%} of the target trials compare two recordings of one session"


def too_few_errors(rate: float, trials: int) -> str | None:
    """`rate` is a share of that many trials."""
    if (errors := round(rate * trials)) >= MIN_ERRORS:
        return None
    return f"the threshold would be based on only {counted(errors, 'error')}, and {MIN_ERRORS} are needed"
