"""The notation of KsponSpeech's transcripts (Bang et al., 2020): dual transcriptions, noise tags and word marks.

All functions take normalised text.
"""

import re
from collections.abc import Iterable
from typing import Literal

# Most of KsponSpeech's lines have a mark. In other Korean text a look-alike is far rarer than this.
MARKED_SHARE = 0.02

_HANGUL = re.compile("[가-힣]")
# (spelling)/(pronunciation), also without the slash or one of the inner brackets.
_DUAL = re.compile(r"\((?P<spelling>[^()]*)(?:\) ?/ ?\(?|\)\(|/\()(?P<phonetic>[^()]*)\)")
# With a space for the slash, only a digit or a Latin letter tells it from two asides.
_SPACED_DUAL = re.compile(r"(\((?=[^()]*[A-Za-z0-9])[^()]*\)) (?=\([가-힣 ]+\))")
# Breath, laughter, overlap, noise, and an unintelligible word.
_NOISE = re.compile(r"(?<![A-Za-z0-9/])(?:[blonu]/)+(?![A-Za-z])")
# A filler, a repeat or fragment, and an unclear word.
_WORD_MARK = re.compile(r"(?<=[가-힣])[/+*]+(?![^\s.?!,])")
# Between Latin letters or digits a sign is part of the word: 9:30, A/S, R&D.
_SIGNS = r"[-/+*@$^&=:;,]"
_STRAY_SIGN = re.compile(rf"(?<![A-Za-z0-9]){_SIGNS}|{_SIGNS}(?![A-Za-z0-9])|[()\[\]]")
_EVIDENCE = re.compile(rf"{_NOISE.pattern}|{_WORD_MARK.pattern}|\) ?/ ?\([가-힣 ]+\)")


def uses_kspon_notation(texts: Iterable[str]) -> bool:
    """Judged by the Korean lines alone, so that a corpus of another language neither passes nor dilutes them."""
    marked = [bool(_EVIDENCE.search(text)) for text in texts if _HANGUL.search(text)]
    return sum(marked) > MARKED_SHARE * len(marked)


def clean_kspon(text: str, form: Literal["phonetic", "spelling"]) -> str:
    """The words without the marks, and `form` of each dual transcription. Lines in other languages stay as they are."""
    if not (_HANGUL.search(text) or _NOISE.search(text)):
        return text
    text = _SPACED_DUAL.sub(r"\1/", text)
    parts, done = [], 0
    for dual in _DUAL.finditer(text):
        # The signs of a spelling are what was said: 1+1, C++, -5.
        chosen = _unmark(dual[form]) if form == "phonetic" else _WORD_MARK.sub("", _NOISE.sub("", dual[form]))
        parts += [_unmark(text[done : dual.start()]), chosen.strip()]
        done = dual.end()
    text = "".join([*parts, _unmark(text[done:])]).replace("#", "샾")
    return " ".join((text.replace("%", "퍼센트") if form == "phonetic" else text).split())


def _unmark(text: str) -> str:
    return _STRAY_SIGN.sub("", _NOISE.sub("", text))
