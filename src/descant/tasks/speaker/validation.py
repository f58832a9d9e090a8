"""What a speaker model is validated on, and whether the threshold that is found there may be stored."""

import logging
from collections.abc import Sequence

from descant.data.trials import Trials, draw_trials, find_trials
from descant.data.utterance import Utterance
from descant.scoring.detection import Tradeoff
from descant.scoring.reliability import one_session_each, too_few_errors, too_few_trials
from descant.tasks.speaker.harder_trials import SimulatedClip, simulated_clips, trials_of_clips
from descant.tasks.speaker.settings import ScoringSettings

logger = logging.getLogger(__name__)

LATER = "After training, `descant evaluate MODEL MANIFEST --false-accepts 1` sets a threshold on other data."
SIMULATED_IMPOSTOR_FACTOR = 2
"""Real impostors are accepted about this many times as often as those of simulated trials. Half of the drawn pairs
differ in sex, and two unlike channels lower an impostor's score too."""


def choose_utterances(settings: ScoringSettings, dev: Sequence[Utterance], held_out: bool) -> Sequence[Utterance]:
    """Those that each validation embeds. Warns if their trials are unreliable."""
    if settings.trials:
        chosen: Sequence[Utterance] = [dev[row] for row in find_trials(settings.trials, dev).rows]
    elif settings.harder_trials == "always" or (held_out and settings.harder_trials == "if_held_out"):
        chosen = simulated_clips(dev)
        logger.info("Each side of a dev trial gets its own simulated room, noise and channel (scoring.harder_trials).")
    else:
        chosen = dev
    _warn(settings, trials_of(settings, chosen), chosen)
    return chosen


def trials_of(settings: ScoringSettings, utterances: Sequence[Utterance]) -> Trials:
    if settings.trials:
        # The list was checked before training, so a missing recording is an unreadable one, and has been reported.
        return find_trials(settings.trials, utterances, leave_out_missing=True)
    return trials_of_clips(utterances) if _are_simulated(utterances) else draw_trials(utterances)


def trusted_threshold(trials: Trials, utterances: Sequence[Utterance], tradeoff: Tradeoff) -> float | None:
    """One that is meant to give as many false accepts as misses."""
    if too_few_trials(trials, utterances) or (not _are_simulated(utterances) and one_session_each(trials, utterances)):
        return None
    if reason := too_few_errors(tradeoff.eer, trials.fewest_of_a_kind):
        logger.warning("The dev trials are too easy for this model, so no threshold is stored: %s. %s", reason, LATER)
        return None
    if _are_simulated(utterances):
        return tradeoff.threshold_for(tradeoff.eer / SIMULATED_IMPOSTOR_FACTOR)
    return tradeoff.threshold


def _warn(settings: ScoringSettings, trials: Trials, utterances: Sequence[Utterance]) -> None:
    if few := too_few_trials(trials, utterances):
        logger.warning(
            "The dev trials are too few to rank models, and no threshold will be stored: %s. "
            "Give --dev with more speakers, or raise train.hold_out. %s",
            few,
            LATER,
        )
    if not (sessions := one_session_each(trials, utterances)):
        return
    if _are_simulated(utterances):
        logger.warning(
            "The dev speakers have one session each: %s. Simulated conditions only imitate another session, so the EER "
            "and any threshold are estimates.",
            sessions,
        )
    else:
        logger.warning(
            "The dev speakers have one session each, so the EER will be too low and no threshold will be stored: %s. "
            "Put each session in a folder of its own%s.",
            sessions,
            "" if settings.trials else ", or set scoring.harder_trials=always",
        )


def _are_simulated(utterances: Sequence[Utterance]) -> bool:
    return isinstance(utterances[0], SimulatedClip)
