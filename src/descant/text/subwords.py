"""Learning subwords from a corpus."""

import io
import logging
from itertools import chain

from sentencepiece import SentencePieceTrainer

from descant.errors import DescantError
from descant.text.byte_level import BYTE_ALPHABET, to_byte_symbols
from descant.text.form import TextForm
from descant.text.normalise import MIXED_WORD
from descant.text.survey import SENTENCE_CHARACTERS, Survey
from descant.text.units import BLANK_ID, SOS_EOS_ID, SPECIAL_PIECES, UNKNOWN_ID, SubwordTokenizer

logger = logging.getLogger(__name__)

# No piece is learned across this, which is no byte's symbol and never becomes a piece.
_BOUNDARY = "\t"
_CHARACTER_OPTIONS = {"model_type": "unigram"}
_BYTE_OPTIONS = {
    # The unigram trainer overlooks pieces that end at a boundary, and so would learn no whole Chinese character.
    "model_type": "bpe",
    "pretokenization_delimiter": _BOUNDARY,
    # A character is up to four symbols of two bytes each, a space and a boundary.
    "max_sentence_length": 10 * SENTENCE_CHARACTERS,
}


def train_subwords(survey: Survey, vocab_size: int, form: TextForm) -> SubwordTokenizer:
    """Unigram pieces of characters, or BPE pieces of bytes. With bytes, any text can be written."""
    of_bytes = form.alphabet == "byte"
    alphabet = BYTE_ALPHABET if of_bytes else survey.character_counts.keys()
    least = len(SPECIAL_PIECES) + 1 + len(alphabet)
    if vocab_size < least:
        cause = f"text can hold {len(alphabet)} different bytes"
        cause = cause if of_bytes else f"the transcripts use {len(alphabet)} different characters"
        raise DescantError(
            f"text.vocab_size={vocab_size} is too small: {cause}, "
            f"and each needs a token, as do the space and {len(SPECIAL_PIECES)} special symbols.",
            f"Set text.vocab_size to {least} or more, or text.units=char.",
        )
    model = io.BytesIO()
    SentencePieceTrainer.train(
        # The alphabet adds the rare characters that the sample missed.
        sentence_iterator=chain(map(_byte_sentence, survey.sample) if of_bytes else survey.sample, alphabet),
        model_writer=model,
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
        **(_BYTE_OPTIONS if of_bytes else _CHARACTER_OPTIONS),
    )
    tokenizer = SubwordTokenizer(model.getvalue(), form)
    if len(tokenizer) < vocab_size:
        logger.warning(
            "The transcripts yield %d subwords, so text.vocab_size=%d is lowered.", len(tokenizer), vocab_size
        )
    return tokenizer


def _byte_sentence(text: str) -> str:
    """With a boundary between Chinese characters, or pieces would join the end of one to the start of the next.

    The space before it makes a word of each character, and the trainer goes through each different word only once.
    """
    return " ".join(f" {_BOUNDARY}".join(map(to_byte_symbols, MIXED_WORD.findall(word))) for word in text.split())
