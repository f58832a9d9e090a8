"""How transcripts become tokens."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from descant.settings import Settings


class TextSettings(Settings):
    units: Literal["char", "subword"] = "subword"
    """What a token is: one character, or a SentencePiece unigram piece."""
    vocab_size: int = Field(500, ge=5, le=250_000)
    """Number of subwords, the three special tokens included; lowered if the corpus has too few."""
    tokenizer: Path | None = None
    """A SentencePiece model or a tokens.txt of characters, used in place of `units` and `vocab_size`."""
