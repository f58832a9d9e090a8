"""The one spelling of a transcript that tokenizers and scoring see."""

import re
import unicodedata
from collections.abc import Iterable

WORD_START = "▁"

# Chinese characters, kana and their punctuation. Korean letters (U+3130 to U+318F) are left out: Korean has spaces.
_UNSPACED = "\u2e80-\u2fff\u3001-\u312f\u3190-\u9fff\uf900-\ufaff\ufe30-\ufe4f\uff61-\uff9f\U00020000-\U0003ffff"
MIXED_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
"""One Chinese or Japanese character, or a word of any other script."""
# Thai, Lao, Tibetan, Burmese, Khmer, the Tai scripts, Balinese, Yi and Javanese. Their letters are no words, so they
# get no times of their own, but a space there ends a phrase at most.
_UNSPACED_LETTERS = (
    "\u0e00-\u109f\u1780-\u17ff\u1950-\u19ff\u1a20-\u1aaf\u1b00-\u1b7f\ua000-\ua4cf\ua980-\ua9ff\uaa60-\uaadf"
)
_ANY_UNSPACED = re.compile(f"[{_UNSPACED}{_UNSPACED_LETTERS}]")
SCORED_WORD = re.compile(rf"{_ANY_UNSPACED.pattern}|[^\s{_UNSPACED}{_UNSPACED_LETTERS}]+")
"""One character of any script that is written without spaces, or a word of another."""
_NEEDLESS_GAP = re.compile(f"(?<=[{_UNSPACED}])\0|\0(?=[{_UNSPACED}])")


def normalise(text: str) -> str:
    """Compose characters (NFC) and leave single spaces between words. Case and punctuation stay.

    ▁ counts as a space, because that is what it means in a token; so does NUL, which no token can hold.
    """
    return " ".join(unicodedata.normalize("NFC", text).replace(WORD_START, " ").replace("\0", " ").split())


def is_unspaced(text: str) -> bool:
    """Whether any of it is in a script that is written without spaces."""
    return _ANY_UNSPACED.search(text) is not None


def join_words(words: Iterable[str]) -> str:
    """With spaces, except beside a Chinese or Japanese character."""
    return _NEEDLESS_GAP.sub("", "\0".join(filter(None, words))).replace("\0", " ")


def lower_case(text: str) -> str:
    """Python would give the lower case of İ a second dot."""
    return text.replace("İ", "i").lower()
