"""Building a tokenizer for a corpus, and reading one from disk."""

import io
import logging
import re
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path

from sentencepiece import SentencePieceTrainer

from descant.errors import DescantError
from descant.text.normalise import WORD_START
from descant.text.settings import TextSettings
from descant.text.survey import Survey, survey_transcripts
from descant.text.token_table import read_token_table, read_tokenizer_file
from descant.text.units import (
    BLANK_ID,
    MODEL_FILE,
    SOS_EOS_ID,
    SPECIAL_PIECES,
    TABLE_FILE,
    UNKNOWN_ID,
    CharacterTokenizer,
    SubwordTokenizer,
    Tokenizer,
)

__all__ = ["TextSettings", "Tokenizer", "build_tokenizer", "load_tokenizer"]

logger = logging.getLogger(__name__)

# What other toolkits list beside the characters: <blank>, <eps> and the like, and k2's disambiguation symbols.
_FOREIGN_SYMBOL = re.compile(r"<.+>|#[0-9]+")


def build_tokenizer(settings: TextSettings, texts: Callable[[], Iterable[list[str]]]) -> Tokenizer:
    """The tokenizer that `settings` names, or else one made from the transcripts, which `texts()` yields in chunks."""
    tokenizer = _read_supplied(settings.tokenizer) if settings.tokenizer else None
    survey = survey_transcripts(texts())
    if not survey.character_counts:
        raise DescantError(
            "All the training transcripts are empty.", "Check that the manifest gives each utterance its text."
        )
    if tokenizer is None:
        if settings.units == "char":
            tokenizer = CharacterTokenizer([WORD_START, *survey.character_counts])
        else:
            tokenizer = _train_subwords(survey, settings.vocab_size)
    _check_coverage(tokenizer, survey)
    return tokenizer


def load_tokenizer(folder: Path) -> Tokenizer:
    """The tokenizer that `Tokenizer.save` wrote to `folder`."""
    table, model = folder / TABLE_FILE, folder / MODEL_FILE
    pieces = read_token_table(table)
    remedy = "Restore the tokenizer's files from the run that trained this model."
    if tuple(pieces[: len(SPECIAL_PIECES)]) != SPECIAL_PIECES:
        raise DescantError(f"{table} does not start with {', '.join(SPECIAL_PIECES)}.", remedy)
    if model.exists():
        tokenizer = _read_subwords(model)
        if tokenizer.pieces != pieces:
            raise DescantError(f"{table} ({len(pieces)} pieces) and {model} ({len(tokenizer)}) differ.", remedy)
        return tokenizer
    characters = pieces[len(SPECIAL_PIECES) :]
    if subword := _first_subword(characters):
        raise DescantError(f"{table} lists subwords such as {subword!r}, but {model} is missing.", remedy)
    if WORD_START not in characters:
        raise DescantError(f"{table} lacks the space token {WORD_START}.", remedy)
    return CharacterTokenizer(characters)


def _read_supplied(path: Path) -> Tokenizer:
    if path.is_dir():
        return load_tokenizer(path)
    if path.suffix.lower() != ".txt":
        return _read_subwords(path)
    characters = [piece for piece in read_token_table(path) if not _FOREIGN_SYMBOL.fullmatch(piece)]
    if subword := _first_subword(characters):
        raise DescantError(
            f"{path} lists subwords such as {subword!r}, and a list does not say how to split words into them.",
            "Set text.tokenizer to the SentencePiece model (often bpe.model) that the list came from.",
        )
    return CharacterTokenizer(characters if WORD_START in characters else [*characters, WORD_START])


def _first_subword(pieces: list[str]) -> str | None:
    return next((piece[:40] for piece in pieces if len(piece) > 1), None)


def _read_subwords(path: Path) -> SubwordTokenizer:
    model = read_tokenizer_file(path)
    try:
        return SubwordTokenizer(model)
    except (RuntimeError, ValueError):
        raise DescantError(
            f"{path} is not a SentencePiece model, or is damaged.",
            "Use an intact .model file, or a list of characters whose name ends in .txt.",
        ) from None


def _train_subwords(survey: Survey, vocab_size: int) -> SubwordTokenizer:
    alphabet = survey.character_counts.keys()
    least = len(SPECIAL_PIECES) + 1 + len(alphabet)
    if vocab_size < least:
        raise DescantError(
            f"text.vocab_size={vocab_size} is too small: the transcripts use {len(alphabet)} different characters, "
            f"and each needs a token, as do the space and {len(SPECIAL_PIECES)} special symbols.",
            f"Set text.vocab_size to {least} or more, or text.units=char.",
        )
    model = io.BytesIO()
    SentencePieceTrainer.train(
        # The alphabet adds the rare characters that the sample missed.
        sentence_iterator=chain(survey.sample, alphabet),
        model_writer=model,
        model_type="unigram",
        vocab_size=vocab_size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",
        # As control symbols these take their ids, yet no text encodes to them.
        pad_id=BLANK_ID,
        pad_piece=SPECIAL_PIECES[BLANK_ID],
        bos_id=SOS_EOS_ID,
        bos_piece=SPECIAL_PIECES[SOS_EOS_ID],
        unk_id=UNKNOWN_ID,
        eos_id=-1,
        # The number of threads changes the order of sums, and with it the pieces.
        num_threads=1,
        minloglevel=2,
    )
    tokenizer = SubwordTokenizer(model.getvalue())
    if len(tokenizer) < vocab_size:
        logger.warning(
            "The transcripts yield %d subwords, so text.vocab_size=%d is lowered.", len(tokenizer), vocab_size
        )
    return tokenizer


def _check_coverage(tokenizer: Tokenizer, survey: Survey) -> None:
    """Name whatever in the transcripts will not come back from its tokens; refuse if that is most of them."""
    counts = survey.character_counts
    if WORD_START in survey.reserved:
        logger.warning("The transcripts contain %s (U+2581), which is read as a space.", WORD_START)
    spellings = sorted(counts, key=counts.__getitem__, reverse=True) + [s for s in survey.reserved if s != WORD_START]
    encoded = dict(zip(spellings, tokenizer.encode_batch(spellings), strict=True))
    lost = [spelling for spelling, ids in encoded.items() if tokenizer.decode(ids) != spelling]
    if not lost:
        return
    problem = f"The tokenizer cannot write {', '.join(map(repr, lost[:10]))}"
    problem += f" and {len(lost) - 10} more" if len(lost) > 10 else ""
    unknown = sum(counts.get(spelling, 0) for spelling in lost if UNKNOWN_ID in encoded[spelling]) / sum(
        counts.values()
    )
    if unknown > 0.5:
        raise DescantError(
            f"{problem}: {unknown:.0%} of the transcripts' characters are unknown to it.",
            "Match the transcripts' case and script to the tokenizer, or unset text.tokenizer to train a new one.",
        )
    logger.warning("%s, found in the transcripts. The model will not learn to write them.", problem)
