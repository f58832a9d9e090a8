"""Hangul syllables and the letters (conjoining jamo) that they are made of."""

import unicodedata
from functools import cache

SYLLABLES = range(0xAC00, 0xD7A4)
JAMO = tuple(map(chr, [*range(0x1100, 0x1113), *range(0x1161, 0x1176), *range(0x11A8, 0x11C3)]))
"""The 19 initial consonants, 21 vowels and 27 final consonants."""


def to_jamo(text: str) -> str:
    """Take syllables apart and nothing else, unlike NFD (é) or NFKD (ㅋ, ½). NFC puts them together again."""
    return text.translate(_jamo_of_syllable())


@cache
def _jamo_of_syllable() -> dict[int, str]:
    return {code: unicodedata.normalize("NFD", chr(code)) for code in SYLLABLES}
