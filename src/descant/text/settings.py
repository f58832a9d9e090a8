"""How transcripts become tokens."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from descant.settings import unused_unless
from descant.text.normalisation import NORMALISATION_SETTINGS, Normalisation

Notation = Literal["auto", "plain", "phonetic", "spelling"]


class TextSettings(Normalisation):
    units: Literal["char", "subword", "jamo", "byte"] = "subword"
    """What a token is: a character, a SentencePiece unigram piece, a Korean letter, or a piece of UTF-8 bytes."""
    vocab_size: int = Field(500, ge=5, le=250_000)
    """Number of `subword` or `byte` pieces, the three special tokens included; lowered if the corpus has too few."""
    tokenizer: Path | None = None
    """An existing tokenizer, in place of `text.units` and `text.vocab_size`: a SentencePiece model, a list of tokens, a
    KoSpeech label CSV or a model's folder."""
    notation: Notation = "auto"
    """For KsponSpeech transcripts: remove the marks, and keep the `phonetic` or the `spelling` form. `auto` chooses
    `phonetic` if the transcripts have such marks."""

    @property
    def normalisation(self) -> Normalisation:
        return Normalisation(**{name: getattr(self, name) for name in NORMALISATION_SETTINGS})

    def fields_not_in_use(self) -> dict[str, str]:
        if self.tokenizer:
            return dict.fromkeys(("units", "vocab_size"), "text.tokenizer decides the tokens")
        return unused_unless(
            self.units in ("subword", "byte"), ["vocab_size"], "it applies with text.units=subword or byte"
        )
