"""Scoring a model on a manifest."""

import logging
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from descant.data.index import Index, Utterance
from descant.inference import speakers, transcription
from descant.inference.loaded import LoadedModel
from descant.inference.text_scoring import evaluate_text
from descant.reports.error_page import PAGE_SUFFIXES, write_error_page
from descant.reports.transcript_errors import write_error_report
from descant.scoring.analysis import Analysis
from descant.scoring.error_rates import ErrorCounts, count_errors
from descant.scoring.groups import Groups, group_utterances
from descant.scoring.references import check_references, rates_if_normalised
from descant.scoring.texts import comparable_texts, error_rates
from descant.storage.kinds import ERROR_REPORT
from descant.storage.outputs import Outputs
from descant.storage.training_words import TrainingWords
from descant.tasks.abilities import Embeds, Transcribes
from descant.text.units import Tokenizer
from descant.transcripts.transcript import RankedTranscript

logger = logging.getLogger(__name__)


def evaluate(
    model: LoadedModel,
    manifest: str | Path,
    trials: str | Path | None,
    errors: str | Path | None,
    overwrite: bool,
    by: str | Sequence[str] = (),
    train: str | Path | Sequence[str | Path] = (),
) -> dict[str, Any]:
    columns = [by] if isinstance(by, str) else by
    if errors or columns or train:
        transcription.recogniser(model)
    if trials or isinstance(model.task, Embeds):
        return speakers.score_trials(model, manifest, trials, None, speakers.COHORT_TOP).figures
    if not model.task.reads_audio:
        return evaluate_text(model.task, Path(manifest), model.device)
    is_page = Path(errors or "").suffix.lower() in PAGE_SUFFIXES
    training_sets = [Path(train)] if isinstance(train, str | Path) else list(map(Path, train))
    if training_sets and not is_page:
        logger.warning("--train has no effect: only --errors FILE.html lists the words unseen in training.")
    if errors:
        outputs = Outputs(
            overwrite, files=model.knowledge.files, manifests=[manifest, *training_sets], model=model.folder
        )
        outputs.check_file(Path(errors), ERROR_REPORT)
    utterances = read_references(model, manifest)
    # Before decoding, so that a mistyped name costs no time.
    groups = group_utterances(utterances, Path(manifest), columns)
    trained_on = _training_words(model, training_sets) if is_page else None
    predictions = model.predict_all(utterances, manifest)
    figures: dict[str, Any] = model.task.score(utterances, predictions).metrics
    if not isinstance(model.task, Transcribes):
        return figures
    texts, tokenizer = [each.text for each in predictions], model.task.tokenizer
    analysis = Analysis.of(utterances, comparable_texts(utterances, texts, tokenizer, quietly=True))
    figures = figures | rates_if_normalised(utterances, texts, tokenizer, figures)
    details: dict[str, Any] = analysis.figures()
    # A user's task may score in a way of its own, to which these counts and intervals would not belong.
    if figures.get(analysis.metric) == details[analysis.metric]:
        figures = details = figures | details | figures
    if all(isinstance(each, RankedTranscript) for each in predictions):
        figures[f"oracle_{analysis.metric}"] = _oracle_rate(utterances, predictions, tokenizer, analysis.metric)
    if groups:
        figures["by"] = details["by"] = {name: _figures_of_groups(analysis, each) for name, each in groups.items()}
    if errors and is_page:
        sources = {"model": model.folder, "manifest": Path(manifest)}
        write_error_page(
            Path(errors), analysis, details, **sources, sample_rate=model.sample_rate, trained_on=trained_on
        )
    elif errors:
        write_error_report(Path(errors), utterances, texts, tokenizer)
    return figures


def _oracle_rate(
    utterances: Sequence[Utterance], predictions: Sequence[RankedTranscript], tokenizer: Tokenizer, metric: str
) -> float:
    """If the best of each n-best list were chosen."""
    repeated = [utterance for utterance, each in zip(utterances, predictions, strict=True) for _ in each.nbest]
    texts = [alternative.text for each in predictions for alternative in each.nbest]
    counts = (count_errors(*pair) for pair in comparable_texts(repeated, texts, tokenizer, quietly=True))
    fewest = (min(islice(counts, len(each.nbest)), key=lambda found: found.mixed_errors) for each in predictions)
    return error_rates(sum(fewest, ErrorCounts()))[metric]


def _figures_of_groups(analysis: Analysis, groups: Groups) -> list[dict[str, Any]]:
    return [{"group": name or None, **analysis.subset(rows).figures()} for name, rows in groups.items()]


def _training_words(model: LoadedModel, manifests: Sequence[Path]) -> TrainingWords | None:
    if not manifests:
        return TrainingWords.read(model.folder)
    form = transcription.recogniser(model).tokenizer.form
    return TrainingWords.of(Index.join([Index.open(path) for path in manifests]), form)


def read_references(model: LoadedModel, manifest: str | Path) -> list[Utterance]:
    """The manifest's utterances. For a recogniser, a manifest without transcripts is refused."""
    utterances = list(Index.open(Path(manifest)))
    if isinstance(model.task, Transcribes):
        check_references(utterances, manifest, model.task.tokenizer)
    return utterances


def score_texts(utterances: Sequence[Utterance], texts: Sequence[str], tokenizer: Tokenizer) -> dict[str, float]:
    """The error rates of `texts`, which are the hypotheses for `utterances`. The first rate is the one to minimise."""
    pairs = comparable_texts(utterances, texts, tokenizer, quietly=True)
    return error_rates(sum((count_errors(*pair) for pair in pairs), ErrorCounts()))
