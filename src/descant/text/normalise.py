"""The one spelling of a transcript that tokenizers and scoring see."""

import re
import unicodedata
from collections.abc import Iterable

WORD_START = "▁"

# Chinese characters, kana and their punctuation. Korean letters (U+3130 to U+318F) are left out: Korean has spaces.
_UNSPACED = "\u2e80-\u2fff\u3001-\u312f\u3190-\u9fff\uf900-\ufaff\ufe30-\ufe4f\uff61-\uff9f\U00020000-\U0003ffff"
MIXED_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
"""One character of a script that is written without spaces, or a word of any other."""
_NEEDLESS_GAP = re.compile(f"(?<=[{_UNSPACED}])\0|\0(?=[{_UNSPACED}])")


def normalise(text: str) -> str:
    """Compose characters (NFC) and leave single spaces between words. Case and punctuation stay.

    ▁ counts as a space, because that is what it means in a token; so does NUL, which no token can hold.
    """
    return " ".join(unicodedata.normalize("NFC", text).replace(WORD_START, " ").replace("\0", " ").split())


def join_words(words: Iterable[str]) -> str:
    """With spaces, except beside a character of a script that is written without them."""
    return _NEEDLESS_GAP.sub("", "\0".join(filter(None, words))).replace("\0", " ")
