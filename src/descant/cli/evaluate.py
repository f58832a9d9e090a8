"""Scoring a model: the command, which leaves the DER to `der` and the details of speaker trials to `trials`."""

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
from descant.cli.trials import (
    Cohort,
    Det,
    FalseAccepts,
    Plda,
    PldaRank,
    PldaScale,
    Scores,
    StoreThreshold,
    Top,
    TrialOptions,
    evaluate_trials,
)
from descant.errors import DescantError

if TYPE_CHECKING:
    from descant.api.trained import TrainedModel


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
    cohort: Cohort = None,
    top: Top = None,
    plda: Plda = None,
    plda_rank: PldaRank = None,
    plda_scale: PldaScale = None,
    scores: Scores = None,
    det: Det = None,
    store_threshold: StoreThreshold = False,
    false_accepts: FalseAccepts = None,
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
    of_trials = TrialOptions(
        trials, cohort, top, plda, plda_rank, plda_scale, scores, det, store_threshold, false_accepts
    )
    from descant.inference.guidance.tuning import encoding_once
    from descant.tasks.abilities import Embeds, Transcribes

    search = search_overrides(
        method=method, beam=beam, head=head, language=language, rescore=rescore or None, nbest=nbest
    )
    loaded = load_model(model, search, device, trust_task, overrides or (), hot_words=hot_words, lm=lm, lodr=lodr)
    if int8:
        loaded.use_int8()
    _refuse_unless(loaded, Embeds, "a speaker model", of_trials.given)
    of_texts = {"--errors": errors, "--by": by, "--train": train, "--tune": tune}
    _refuse_unless(loaded, Transcribes, "a recogniser", [name for name, value in of_texts.items() if value])
    if of_trials.need_each_score and not errors:
        evaluate_trials(loaded, manifest, of_trials, overwrite, json)
        return
    loaded, weights = encoding_once(loaded).tune(manifest) if tune else (loaded, {})
    figures = loaded.evaluate(manifest, trials, errors=errors, overwrite=overwrite, by=by or (), train=train or ())
    print_evaluation(figures | weights, json)


def _refuse_unless(model: "TrainedModel", ability: type, called: str, options: list[str]) -> None:
    if options and not isinstance(model.task, ability):
        raise DescantError(
            f"{options[0]} does not apply: this is a {type(model.task).__name__} model, not {called}.",
            f"Leave out {' and '.join(options)}. "
            "A recogniser's details come with --errors, and a speaker model's with --scores.",
        )
