"""The user's choice of case, punctuation and replacements, which targets, references and hypotheses all undergo."""

import re
import unicodedata
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, model_validator

from descant.settings import Settings
from descant.text.normalise import is_unspaced, lower_case, normalise
from descant.text.replacements import APOSTROPHES, Replacer, as_pairs, is_in_word

# Unicode calls these punctuation, but they are spoken, or part Tibetan syllables, or stand for an unknown token.
_KEPT = "%\uff05\u066a‰#&@§\u0f0b⁇"
# Catalan's middle dot, and Hebrew's geresh and gershayim.
_WITHIN_WORDS = "·\u05f3\u05f4"
# Armenian writes its marks of stress, exclamation and question after a vowel, inside the word.
_ON_VOWELS = "\u055b\u055c\u055e"
_SIGNS = re.compile(r"(?:[^\w\s]|_)+")


class Normalisation(Settings):
    """The defaults change nothing."""

    case: Literal["keep", "lower", "upper"] = "keep"
    """The letter case of training targets, and of references and hypotheses when they are scored."""
    punctuation: Literal["keep", "remove"] = "keep"
    """`remove` deletes punctuation, except apostrophes in words, signs in numbers, and the spoken signs % # & @."""
    replacements: Annotated[tuple[tuple[str, str], ...], BeforeValidator(as_pairs)] = ()
    """Words or phrases with their replacements: a mapping, or a TSV, CSV or JSON file. The file's pairs are stored with
    the settings."""

    @model_validator(mode="after")
    def _replacements_are_final(self) -> Self:
        """What a model writes is normalised too, so a second pass must change nothing."""
        for old, new in self.replacements:
            written = self._in_case(normalise(new))
            if (again := normalise(self._replace(written))) != written:
                raise ValueError(f"text.replacements turns {old!r} into {written!r}, and that into {again!r}")
        return self

    @property
    def changes_text(self) -> bool:
        return self.case != "keep" or self.punctuation != "keep" or bool(self.replacements)

    def apply(self, text: str) -> str:
        """Of text that has been through `normalise`."""
        text = self._in_case(text)
        if self.replacements:
            text = normalise(self._replace(text))
        if self.punctuation == "remove":
            text = normalise(_SIGNS.sub(_without_punctuation, text))
            if self.replacements:
                # Again, since "all-right" has only now become the phrase "all right".
                text = normalise(self._replace(text))
        return text

    def _in_case(self, text: str) -> str:
        if self.case == "keep":
            return text
        return normalise(text.upper() if self.case == "upper" else lower_case(text))

    @cached_property
    def _replace(self) -> Replacer:
        return Replacer(
            (self._in_case(normalise(old)), self._in_case(unicodedata.normalize("NFC", new)))
            for old, new in self.replacements
        )


NORMALISATION_SETTINGS = tuple(Normalisation.model_fields)


def _without_punctuation(found: re.Match[str]) -> str:
    """A run of signs. Vowel marks are among them, as regular expressions do not count those as letters."""
    text, (start, end) = found.string, found.span()
    neighbours = (text[max(start - 1, 0) : start], text[end : end + 1])

    def stand_in(at: int) -> str:
        sign, left, right = text[at], text[max(at - 1, 0) : at], text[at + 1 : at + 2]
        if not unicodedata.category(sign).startswith("P") or sign in _KEPT:
            return sign
        if sign in APOSTROPHES + _WITHIN_WORDS and is_in_word(left) and is_in_word(right):
            return "'" if sign in APOSTROPHES else sign
        if right.isdigit() and (sign in ".,:/" if left.isdigit() else sign in "-." and not left.strip()):
            return sign
        return "" if sign in _ON_VOWELS or any(map(is_unspaced, neighbours)) else " "

    return "".join(map(stand_in, range(start, end)))
