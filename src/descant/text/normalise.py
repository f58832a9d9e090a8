"""The one spelling of a transcript that tokenizers and scoring see."""

import unicodedata

WORD_START = "▁"


def normalise(text: str) -> str:
    """Compose characters (NFC) and leave single spaces between words. Case and punctuation stay.

    ▁ counts as a space, because that is what it means in a token; so does NUL, which no token can hold.
    """
    return " ".join(unicodedata.normalize("NFC", text).replace(WORD_START, " ").replace("\0", " ").split())
