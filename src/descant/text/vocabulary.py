"""How a model's tokens write words that come from elsewhere, in another letter case or with other punctuation."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from descant.text.imported import SYMBOL, WordTokenizer
from descant.text.normalisation import Normalisation
from descant.text.normalise import WORD_START, is_unspaced, lower_case, normalise
from descant.text.replacements import APOSTROPHES
from descant.text.units import UNKNOWN_MARK, Tokenizer

# A model knows both cases if at least this fraction of its cased pieces has the rarer one.
RARER_CASE = 0.02
# A character for private use, which no piece joins with what follows.
_WEDGE = "\ue000"
_SIGNS = re.compile(r"[^\w\s]|_")
_WITHOUT_PUNCTUATION = Normalisation(punctuation="remove")


class Vocabulary:
    """The tables have an entry for each token."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        tokenizer.require_text()
        self.tokenizer = tokenizer
        self.texts = [each.decode(errors="replace").replace(WORD_START, " ") for each in tokenizer.spellings]
        self.space = self.texts.index(" ") if " " in self.texts else None
        """The token that is a space and nothing else."""
        self.starts_word = np.array([text[:1] == " " for text in self.texts])
        self.is_sign = np.array([_is_punctuation(text.strip()) for text in self.texts])
        """Punctuation alone, with or without a space."""
        self.ends_word = self.starts_word | np.array([_is_punctuation(text[:1]) for text in self.texts])
        """The word before it, which a subword such as 's does too."""
        self._can_write: dict[str, bool] = {}

    def spell(self, texts: Sequence[str]) -> list[list[list[int]]]:
        """For each text, the token sequences in which the model may write it inside a transcript. None if it cannot."""
        forms = [self.forms(text) for text in texts]
        encoded = iter(self.tokenizer.encode_batch([form for each in forms for form in each]))
        return [[way for form in each for way in self._in_a_transcript(form, next(encoded))] for each in forms]

    def forms(self, text: str) -> list[str]:
        """The text in the cases that suit the model. Only if it can write none of them does the punctuation go."""
        for candidates in self._candidates(normalise(text)):
            if found := [form for form in dict.fromkeys(candidates) if self.writes(form)]:
                return found
        return []

    def as_transcript(self, text: str) -> str:
        """Running text, normalised as in training, in the model's case, and without punctuation that it lacks."""
        if self.case:
            text = text.upper() if self.case == "upper" else lower_case(text)
        text = self.tokenizer.form.clean(text)
        if all(self.writes(sign) for sign in set(_SIGNS.findall(text)) if _is_punctuation(sign)):
            return text
        return _WITHOUT_PUNCTUATION.apply(text)

    def _candidates(self, text: str) -> Iterator[list[str]]:
        for stripped in (False, True):
            text = _WITHOUT_PUNCTUATION.apply(text) if stripped else text
            upper, lower = text.upper(), lower_case(text)
            if self.case:
                yield [upper if self.case == "upper" else lower]
            elif text in (upper, lower):
                yield [text, lower, lower.capitalize(), " ".join(map(str.capitalize, lower.split()))]
            else:
                yield [text, text[:1].upper() + text[1:]]
            yield [text, upper, lower]

    @cached_property
    def case(self) -> str | None:
        """The only one that the model writes. Byte-level models have every letter, so longer pieces tell more."""
        if (case := self.tokenizer.form.normalisation.case) != "keep":
            return case
        cased = [text for text in self._ordinary if text.lower() != text.upper()]
        cased = [text for text in cased if len(text) > 1] or cased
        lower, upper = sum(text != text.upper() for text in cased), sum(text != text.lower() for text in cased)
        if min(lower, upper) >= RARER_CASE * len(cased):
            return None
        return "upper" if upper > lower else "lower"

    @property
    def has_punctuation(self) -> bool:
        """Apart from apostrophes."""
        return any(map(_is_punctuation, set("".join(self._ordinary)).difference(APOSTROPHES)))

    @property
    def _ordinary(self) -> Iterator[str]:
        pieces = zip(self.tokenizer.pieces, self.texts, strict=True)
        return (text.strip() for piece, text in pieces if not SYMBOL.fullmatch(piece))

    def writes(self, text: str) -> bool:
        cleaned = self.tokenizer.form.clean(text)
        units = cleaned.split() if isinstance(self.tokenizer, WordTokenizer) else cleaned.replace(" ", "")
        for unit in set(units).difference(self._can_write):
            written = self.tokenizer.decode(self.tokenizer.encode(unit))
            self._can_write[unit] = bool(written) and UNKNOWN_MARK not in written
        return bool(units) and all(map(self._can_write.__getitem__, units))

    def _in_a_transcript(self, text: str, tokens: list[int]) -> list[list[int]]:
        """With a space in front, and in a script that needs no spaces also without."""
        if not any(self.texts[token].strip() for token in tokens):
            return []
        has_space = self.starts_word[tokens[0]]
        if not is_unspaced(text[0]) or self.tokenizer.form.space_cjk:
            return [tokens if has_space or self.space is None else [self.space, *tokens]]
        if not has_space or tokens[0] == self.space:
            return [tokens[int(has_space) :]]
        wedge, wedged = self.tokenizer.encode_batch([_WEDGE, _WEDGE + text])
        bare = wedged[len(wedge) :]
        return [tokens, bare] if bare and wedged[: len(wedge)] == wedge else [tokens]


def _is_punctuation(text: str) -> bool:
    return bool(text) and all(unicodedata.category(each)[0] == "P" and each != UNKNOWN_MARK for each in text)
