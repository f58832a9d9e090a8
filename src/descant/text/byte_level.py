"""Text as UTF-8 bytes, each written as a printable character, in the way of icefall's byte-level models."""

import re
from collections.abc import Iterable

from descant.text.normalise import WORD_START, normalise

# The gaps are the characters that NFKC would alter.
_HIGH = [code for code in range(0x120, 0x1A7) if code not in (0x132, 0x133, 0x13F, 0x140, 0x149, 0x17F)]
SYMBOL_OF_BYTE = "".join(map(chr, [*range(0x100, 0x120), *range(32, 127), *_HIGH]))
# ⁇ is what SentencePiece writes for its unknown piece.
_BYTE_OF_SYMBOL = {symbol: byte for byte, symbol in enumerate(SYMBOL_OF_BYTE)} | {WORD_START: 32, "⁇": 32}
BYTE_ALPHABET = tuple(
    SYMBOL_OF_BYTE[byte] for byte in (*range(0xC0), *range(0xC2, 0xF5)) if byte > 127 or normalise(chr(byte))
)
"""The symbols of all the bytes that words can hold."""

_CJK = re.compile(
    "[\u1100-\u11ff\u2e80-\ua4cf\ua840-\ud7af\uf900-\ufaff\ufe30-\ufe4f\uff65-\uffdc\U00020000-\U0002ffff]"
)


def to_byte_symbols(text: str) -> str:
    return text.encode(errors="surrogatepass").decode("latin-1").translate(SYMBOL_OF_BYTE)


def from_byte_symbols(symbols: str) -> bytes:
    return bytes(_BYTE_OF_SYMBOL[symbol] for symbol in symbols if symbol in _BYTE_OF_SYMBOL)


def space_cjk(text: str) -> str:
    """Make a word of each Chinese, Japanese and Korean character."""
    return " ".join(_CJK.sub(r" \g<0> ", text).split())


def are_byte_symbols(characters: Iterable[str]) -> bool:
    """Whether the characters of a vocabulary stand for bytes, and not for themselves.

    Latvian or Croatian letters are all among the symbols. Unlike bytes, they take up few of the 64 symbols for
    continuation bytes, and none of those for the first bytes of Asian scripts.
    """
    found = {_BYTE_OF_SYMBOL.get(character, -1) for character in characters}
    return -1 not in found and (max(found, default=0) >= 217 or len(found.intersection(range(0x80, 0xC0))) >= 32)
