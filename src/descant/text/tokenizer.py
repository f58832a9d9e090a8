"""Building a tokenizer for a corpus."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable

from descant.errors import DescantError
from descant.messages import list_some
from descant.text.form import AS_WRITTEN, TextForm
from descant.text.hangul import JAMO
from descant.text.imported import PlaceholderTokenizer, WordTokenizer
from descant.text.kspon import uses_kspon_notation
from descant.text.normalise import WORD_START
from descant.text.reading import import_tokenizer, load_tokenizer, read_supplied
from descant.text.settings import TextSettings
from descant.text.subwords import train_subwords
from descant.text.survey import Survey, survey_transcripts
from descant.text.units import UNKNOWN_MARK, CharacterTokenizer, Tokenizer

__all__ = [
    "PlaceholderTokenizer",
    "TextSettings",
    "Tokenizer",
    "announce_notation",
    "build_tokenizer",
    "count_units",
    "import_tokenizer",
    "load_tokenizer",
]

logger = logging.getLogger(__name__)

_FORM_OF_UNITS = {"jamo": TextForm(alphabet="jamo"), "byte": TextForm(alphabet="byte")}


def build_tokenizer(settings: TextSettings, texts: Callable[[], Iterable[list[str]]]) -> Tokenizer:
    """The tokenizer that `settings` names, or else one made from the transcripts, which `texts()` yields in chunks."""
    survey, normalisation = survey_transcripts(texts()), settings.normalisation
    sample = map(normalisation.apply, survey.sample)
    supplied = read_supplied(settings.tokenizer, sample) if settings.tokenizer else None
    form = supplied.form if supplied else _FORM_OF_UNITS.get(settings.units, AS_WRITTEN)
    if form.normalisation.changes_text and not normalisation.changes_text:
        logger.warning(
            "%s gives only its tokens. To normalise as its model does, repeat its text.case, text.punctuation and "
            "text.replacements, or start from it with --init.",
            settings.tokenizer,
        )
    form = form.with_normalisation(normalisation)
    if settings.notation != "auto":
        form = form.with_notation(settings.notation)
    if form.notation == "auto" and uses_kspon_notation(survey.sample):
        form = form.with_notation("phonetic")
    if form.is_kspon or normalisation.changes_text:
        survey = survey_transcripts(list(map(form.clean, chunk)) for chunk in texts())
    if not survey.character_counts:
        raise DescantError(
            "All the training transcripts are empty.", "Check that the manifest gives each utterance its text."
        )
    tokenizer = supplied.with_form(form) if supplied else _make(settings, form, survey)
    counts = count_units(tokenizer, texts()) if isinstance(tokenizer, WordTokenizer) else survey.character_counts
    _check_coverage(tokenizer, counts, survey.reserved)
    return tokenizer


def count_units(tokenizer: Tokenizer, chunks: Iterable[list[str]]) -> dict[str, int]:
    """What the tokenizer must be able to write for these transcripts: their characters, or else their whole words."""
    cleaned = (list(map(tokenizer.clean, chunk)) for chunk in chunks)
    if isinstance(tokenizer, WordTokenizer):
        return Counter(word for chunk in cleaned for text in chunk for word in text.split())
    return survey_transcripts(cleaned).character_counts


def announce_notation(tokenizer: Tokenizer) -> None:
    """Apart from building, so that a run says it also when its tokenizer comes from the cache."""
    if tokenizer.form.is_kspon:
        logger.info(
            "The transcripts are read in KsponSpeech's notation: marks are removed, and of a dual transcription the "
            "%s form is kept. text.notation chooses phonetic, spelling, or plain to keep everything.",
            tokenizer.form.notation,
        )


def _make(settings: TextSettings, form: TextForm, survey: Survey) -> Tokenizer:
    if settings.units in ("subword", "byte"):
        return train_subwords(survey, settings.vocab_size, form)
    symbols = set(form.spell("".join(survey.character_counts)))
    if settings.units == "jamo":
        symbols.update(JAMO)  # So that any syllable can be written.
    return CharacterTokenizer([WORD_START, *sorted(symbols)], form)


def _check_coverage(tokenizer: Tokenizer, counts: dict[str, int], reserved: list[str]) -> None:
    """Name whatever in the transcripts will not come back from its tokens; refuse if that is most of them."""
    if WORD_START in reserved:
        logger.warning("The transcripts contain %s (U+2581), which is read as a space.", WORD_START)
    spellings = sorted(counts, key=counts.__getitem__, reverse=True) + [s for s in reserved if s != WORD_START]
    written = dict(zip(spellings, map(tokenizer.decode, tokenizer.encode_batch(spellings)), strict=True))
    lost = [spelling for spelling in spellings if written[spelling] != tokenizer.clean(spelling)]
    if changed := [
        repr(each) for each in spellings if each not in lost and written[each] != tokenizer.form.clean(each)
    ]:
        logger.warning(
            "The SentencePiece model rewrites %s. The model will learn the new spelling, and is scored on that.",
            list_some(changed, 10),
        )
    if not lost:
        return
    problem = f"The tokenizer cannot write {', '.join(map(repr, lost[:10]))}"
    problem += f" and {len(lost) - 10} more" if len(lost) > 10 else ""
    unknown_spellings = [spelling for spelling in lost if UNKNOWN_MARK in written[spelling] or not written[spelling]]
    unknown = sum(counts.get(spelling, 0) for spelling in unknown_spellings) / sum(counts.values())
    if unknown > 0.5:
        units = "words" if isinstance(tokenizer, WordTokenizer) else "characters"
        raise DescantError(
            f"{problem}: {unknown:.0%} of the transcripts' {units} are unknown to it.",
            "Match the transcripts' case (text.case) and script to the tokenizer, "
            "or, to train a recogniser with new tokens, unset text.tokenizer.",
        )
    logger.warning("%s, found in the transcripts. The model will not learn to write them.", problem)
