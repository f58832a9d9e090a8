"""Choosing a speaker model's threshold on trials, and storing it with the model."""

import logging
from pathlib import Path

from descant.errors import DescantError
from descant.inference import speakers
from descant.inference.loaded import LoadedModel
from descant.scoring.reliability import MIN_ERRORS, too_few_errors
from descant.scoring.trials import ScoredTrials
from descant.storage.layout import CHECKSUMS_FILE
from descant.storage.model_file import is_cached_copy
from descant.storage.model_folder import write_facts
from descant.tasks.abilities import Embeds

logger = logging.getLogger(__name__)


def set_threshold(
    model: LoadedModel, manifest: str | Path, trials: str | Path | None, false_accepts: float | None
) -> dict[str, float]:
    check_request(model, false_accepts)
    scored = speakers.score_trials(model, manifest, trials, None, speakers.COHORT_TOP)
    return scored.figures | store_from_trials(model, scored, false_accepts)


def check_request(model: LoadedModel, false_accepts: float | None) -> None:
    """What can be refused before any recording is embedded."""
    if false_accepts is not None and not 0 < false_accepts < 100:
        raise DescantError(
            f"The false-accept rate {false_accepts:g} is not above 0 and below 100.",
            "Give it in percent: 1 accepts one impostor in a hundred.",
        )
    if is_cached_copy(model.folder):
        raise DescantError(
            "A threshold cannot be stored in a model file, or in a model that was loaded by its Hugging Face name.",
            "Unzip the file or download the model into a folder, and give that folder.",
        )
    if (model.folder / CHECKSUMS_FILE).exists():
        raise DescantError(f"{model.folder} is a checkpoint, which must not change.", "Finish the run first.")


def store_from_trials(model: LoadedModel, scored: ScoredTrials, false_accepts: float | None) -> dict[str, float]:
    """The threshold for that rate in percent, or else for the EER. Returns it with the error rates that it gives."""
    tradeoff, trials = scored.tradeoff, scored.trials
    if false_accepts is None:
        threshold, few_errors = tradeoff.threshold, too_few_errors(tradeoff.eer, trials.fewest_of_a_kind)
        remedy = "Give more trials, or harder ones; or choose a rate with --false-accepts."
    else:
        threshold = tradeoff.threshold_for(false_accepts / 100)
        few_errors = too_few_errors(false_accepts / 100, int((~trials.is_target).sum()))
        remedy = f"A rate of {false_accepts:g}% needs {100 * MIN_ERRORS / false_accepts:,.0f} non-target trials."
    if reason := scored.too_few or few_errors:
        raise DescantError(
            f"These trials are too few to set a threshold, so none is stored: {reason}.",
            "Give more speakers and recordings. `verify --threshold` takes any threshold."
            if scored.too_few
            else remedy,
        )
    store_threshold(model, threshold)
    return {"threshold": threshold} | scored.errors_at(threshold)


def store_threshold(model: LoadedModel, threshold: float) -> None:
    model.offering(Embeds, "a speaker model")
    check_request(model, None)
    speakers.check_threshold(threshold := float(threshold))
    model.facts["threshold"] = threshold
    write_facts(model.folder, model.facts)
    logger.info("Stored the threshold %.4f in %s.", threshold, model.folder)
