"""The part of `evaluate` that scores a speaker model's trials in detail, and stores its threshold."""

import logging
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from descant.cli.options import print_figures
from descant.errors import DescantError

if TYPE_CHECKING:
    from descant.api.trained import TrainedModel

logger = logging.getLogger(__name__)

PLOT_SUFFIXES = (".png", ".svg", ".pdf")

Cohort = Annotated[Path | None, Option(help="A cohort of other speakers, for adaptive s-norm of the scores.")]
Top = Annotated[int | None, Option(help="How many of the nearest cohort speakers count. Default: 300.")]
Plda = Annotated[Path | None, Option(help="Score the trials with PLDA, fitted on these other speakers.")]
PldaRank = Annotated[int | None, Option(help="Rank of PLDA's speaker subspace. Default: 100.")]
PldaScale = Annotated[float | None, Option(help="The weight of one recording in PLDA's fit. Default: 1.")]
Scores = Annotated[Path | None, Option(help="Write each trial's score here.")]
Det = Annotated[Path | None, Option(help="Write a DET plot here, as .png, .svg or .pdf.")]
StoreThreshold = Annotated[
    bool, Option("--store-threshold", help="Store the threshold at the EER in the model, for `verify` to use.")
]
FalseAccepts = Annotated[
    float | None, Option(metavar="PERCENT", help="Store the threshold with this false-accept rate in the model.")
]


@dataclass(frozen=True)
class TrialOptions:
    """Each field is named as its option is. They are checked before a model is loaded."""

    trials: Path | None
    cohort: Path | None
    top: int | None
    plda: Path | None
    plda_rank: int | None
    plda_scale: float | None
    scores: Path | None
    det: Path | None
    store_threshold: bool
    false_accepts: float | None

    def __post_init__(self) -> None:
        if self.det and self.det.suffix.lower() not in PLOT_SUFFIXES:
            raise DescantError(
                f"Cannot tell a picture's format from {self.det}.", f"End the name in {' or '.join(PLOT_SUFFIXES)}."
            )
        if self.sets_threshold and (self.cohort or self.plda):
            option = "--cohort" if self.cohort else "--plda"
            raise DescantError(
                f"A stored threshold is for plain cosine scores, which {option} would change.",
                f"Leave out {option}, or do not store a threshold.",
            )
        if not self.plda and (self.plda_rank, self.plda_scale) != (None, None):
            raise DescantError("--plda-rank and --plda-scale need --plda.", "Give --plda MANIFEST, or leave them out.")
        if self.top is not None and not self.cohort:
            logger.warning("--top has no effect: there is no --cohort.")

    @property
    def given(self) -> list[str]:
        names = (name for name, value in asdict(self).items() if value is not None and value is not False)
        return [f"--{name.replace('_', '-')}" for name in names]

    @property
    def sets_threshold(self) -> bool:
        return self.store_threshold or self.false_accepts is not None

    @property
    def need_each_score(self) -> bool:
        return bool(self.cohort or self.plda or self.scores or self.det or self.sets_threshold)


def evaluate_trials(model: "TrainedModel", manifest: Path, asked: TrialOptions, overwrite: bool, json: bool) -> None:
    from descant.inference import thresholds
    from descant.inference.speakers import COHORT_TOP
    from descant.reports.trial_files import write_det_plot, write_scores
    from descant.storage.kinds import DET_PLOT, SCORES
    from descant.storage.outputs import Outputs

    trials, cohort, plda = asked.trials, asked.cohort, asked.plda
    outputs = Outputs(overwrite, files=[trials], manifests=[manifest, cohort, plda], model=model.folder)
    for path, kind in (asked.scores, SCORES), (asked.det, DET_PLOT):
        if path:
            outputs.check_file(path, kind)
    if asked.sets_threshold:
        thresholds.check_request(model, asked.false_accepts)
    top = COHORT_TOP if asked.top is None else asked.top
    scored = model.score_trials(
        manifest, trials, cohort, top, plda=plda, plda_rank=asked.plda_rank, plda_scale=asked.plda_scale
    )
    if asked.scores:
        write_scores(asked.scores, scored)
    if asked.det:
        write_det_plot(asked.det, scored)
    stored: dict[str, float] = {}
    try:
        if asked.sets_threshold:
            stored = thresholds.store_from_trials(model, scored, asked.false_accepts)
    finally:  # A refused threshold does not lose the figures.
        print_figures(scored.figures | stored, json)
