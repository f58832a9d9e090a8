"""Scoring a model on a manifest."""

from collections.abc import Sequence
from pathlib import Path

from descant.data.index import Index, Utterance
from descant.inference import speakers, transcription
from descant.inference.loaded import LoadedModel
from descant.inference.text_scoring import evaluate_text
from descant.reports.transcript_errors import write_error_report
from descant.scoring.error_rates import ErrorCounts, count_errors
from descant.scoring.references import check_references, rates_if_normalised
from descant.scoring.texts import comparable_texts, error_rates
from descant.storage.kinds import ERROR_REPORT
from descant.storage.outputs import Outputs
from descant.tasks.abilities import Embeds, Transcribes
from descant.text.units import Tokenizer


def evaluate(
    model: LoadedModel, manifest: str | Path, trials: str | Path | None, errors: str | Path | None, overwrite: bool
) -> dict[str, float]:
    tokenizer = transcription.recogniser(model).tokenizer if errors else None
    if errors:
        Outputs(overwrite, manifests=[manifest], model=model.folder).check_file(Path(errors), ERROR_REPORT)
    if trials or isinstance(model.task, Embeds):
        return speakers.score_trials(model, manifest, trials, None, speakers.COHORT_TOP).figures
    if not model.task.reads_audio:
        return evaluate_text(model.task, Path(manifest), model.device)
    utterances = read_references(model, manifest)
    predictions = model.predict_all(utterances, manifest)
    if errors and tokenizer:
        write_error_report(Path(errors), utterances, [each.text for each in predictions], tokenizer)
    figures = model.task.score(utterances, predictions).metrics
    if isinstance(model.task, Transcribes):
        texts = [each.text for each in predictions]
        return figures | rates_if_normalised(utterances, texts, model.task.tokenizer, figures)
    return figures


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
