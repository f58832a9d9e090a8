"""Scoring a model."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from descant.cli.analysis import By, Errors, TrainedOn, print_evaluation
from descant.cli.decoding import (
    Beam,
    Head,
    HotWords,
    Int8,
    Language,
    Lm,
    Lodr,
    Method,
    Nbest,
    Rescore,
    load_model,
    search_overrides,
)
from descant.cli.der import Collar, Rttm, SkipOverlap, Uem, der_if_asked
from descant.cli.diarise import Speakers
from descant.cli.options import (
    Device,
    Json,
    Manifest,
    Model,
    Overwrite,
    Trials,
    TrustTask,
    print_figures,
)
from descant.cli.reading import AudioRoot, RunPipes
from descant.errors import DescantError

if TYPE_CHECKING:
    from descant.api.trained import TrainedModel

logger = logging.getLogger(__name__)

PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def evaluate(
    context: Context,
    model: Model,
    manifest: Manifest,
    overrides: Annotated[
        list[str] | None,
        Argument(metavar="[KEY=VALUE]...", help="How to decode (search.*), and to normalise (text.*)."),
    ] = None,
    json: Json = False,
    method: Method = None,
    beam: Beam = None,
    head: Head = None,
    language: Language = None,
    hot_words: HotWords = None,
    lm: Lm = None,
    lodr: Lodr = None,
    rescore: Rescore = False,
    nbest: Nbest = None,
    tune: Annotated[bool, Option("--tune", help="Find the best weights for --lm and --hot-words on this set.")] = False,
    device: Device = None,
    trust_task: TrustTask = False,
    int8: Int8 = False,
    errors: Errors = None,
    by: By = None,
    train: TrainedOn = None,
    trials: Trials = None,
    cohort: Annotated[
        Path | None, Option(help="A cohort of other speakers, for adaptive s-norm of the scores.")
    ] = None,
    top: Annotated[int | None, Option(help="How many of the nearest cohort speakers count. Default: 300.")] = None,
    plda: Annotated[Path | None, Option(help="Score the trials with PLDA, fitted on these other speakers.")] = None,
    plda_rank: Annotated[int | None, Option(help="Rank of PLDA's speaker subspace. Default: 100.")] = None,
    plda_scale: Annotated[float | None, Option(help="The weight of one recording in PLDA's fit. Default: 1.")] = None,
    scores: Annotated[Path | None, Option(help="Write each trial's score here.")] = None,
    det: Annotated[Path | None, Option(help="Write a DET plot here, as .png, .svg or .pdf.")] = None,
    store_threshold: Annotated[
        bool, Option("--store-threshold", help="Store the threshold at the EER in the model, for `verify` to use.")
    ] = False,
    false_accepts: Annotated[
        float | None, Option(metavar="PERCENT", help="Store the threshold with this false-accept rate in the model.")
    ] = None,
    overwrite: Overwrite = False,
    audio_root: AudioRoot = None,
    run_pipes: RunPipes = False,
    rttm: Rttm = None,
    uem: Uem = None,
    collar: Collar = None,
    skip_overlap: SkipOverlap = False,
    speakers: Speakers = None,
) -> None:
    """Score a model on a manifest. Error rates are in percent."""
    if der := der_if_asked(context):
        print_figures(der, json)
        return
    if det and det.suffix.lower() not in PLOT_SUFFIXES:
        raise DescantError(
            f"Cannot tell a picture's format from {det}.", f"End the name in {' or '.join(PLOT_SUFFIXES)}."
        )
    sets_threshold = store_threshold or false_accepts is not None
    if sets_threshold and (cohort or plda):
        option = "--cohort" if cohort else "--plda"
        raise DescantError(
            f"A stored threshold is for plain cosine scores, which {option} would change.",
            f"Leave out {option}, or do not store a threshold.",
        )
    from descant.inference import thresholds
    from descant.inference.guidance.tuning import encoding_once
    from descant.inference.speakers import COHORT_TOP
    from descant.tasks.abilities import Embeds, Transcribes

    search = search_overrides(
        method=method, beam=beam, head=head, language=language, rescore=rescore or None, nbest=nbest
    )
    loaded = load_model(model, search, device, trust_task, overrides or (), hot_words=hot_words, lm=lm, lodr=lodr)
    if int8:
        loaded.use_int8()
    of_trials: dict[str, object] = {"--trials": trials, "--cohort": cohort, "--top": top, "--scores": scores}
    of_trials |= {"--det": det, "--false-accepts": false_accepts}
    of_trials |= {"--plda": plda, "--plda-rank": plda_rank, "--plda-scale": plda_scale}
    of_trials_given = [name for name, value in of_trials.items() if value is not None]
    _refuse_unless(loaded, Embeds, "a speaker model", of_trials_given + ["--store-threshold"] * store_threshold)
    of_texts = {"--errors": errors, "--by": by, "--train": train, "--tune": tune}
    _refuse_unless(loaded, Transcribes, "a recogniser", [name for name, value in of_texts.items() if value])
    if top is not None and not cohort:
        logger.warning("--top has no effect: there is no --cohort.")
    if not plda and (plda_rank, plda_scale) != (None, None):
        raise DescantError("--plda-rank and --plda-scale need --plda.", "Give --plda MANIFEST, or leave them out.")
    if errors or not (cohort or plda or scores or det or sets_threshold):
        loaded, weights = encoding_once(loaded).tune(manifest) if tune else (loaded, {})
        figures = loaded.evaluate(manifest, trials, errors=errors, overwrite=overwrite, by=by or (), train=train or ())
        print_evaluation(figures | weights, json)
        return
    from descant.reports.trial_files import write_det_plot, write_scores
    from descant.storage.kinds import DET_PLOT, SCORES
    from descant.storage.outputs import Outputs

    outputs = Outputs(overwrite, files=[trials], manifests=[manifest, cohort, plda], model=loaded.folder)
    for path, kind in (scores, SCORES), (det, DET_PLOT):
        if path:
            outputs.check_file(path, kind)
    if sets_threshold:
        thresholds.check_request(loaded, false_accepts)
    top = COHORT_TOP if top is None else top
    scored = loaded.score_trials(manifest, trials, cohort, top, plda=plda, plda_rank=plda_rank, plda_scale=plda_scale)
    if scores:
        write_scores(scores, scored)
    if det:
        write_det_plot(det, scored)
    stored: dict[str, float] = {}
    try:
        if sets_threshold:
            stored = thresholds.store_from_trials(loaded, scored, false_accepts)
    finally:  # A refused threshold does not lose the figures.
        print_figures(scored.figures | stored, json)


def _refuse_unless(model: "TrainedModel", ability: type, called: str, options: list[str]) -> None:
    if options and not isinstance(model.task, ability):
        raise DescantError(
            f"{options[0]} does not apply: this is a {type(model.task).__name__} model, not {called}.",
            f"Leave out {' and '.join(options)}. "
            "A recogniser's details come with --errors, and a speaker model's with --scores.",
        )
