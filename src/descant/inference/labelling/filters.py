"""Which of a model's transcripts are fit to train on."""

import math
import re
import unicodedata
from dataclasses import dataclass

from descant.errors import DescantError
from descant.text.normalise import SCORED_WORD, is_unspaced
from descant.transcripts.transcript import Transcript

REASONS = NO_WORDS, REPEATS, WORD_RATE, LOW_CONFIDENCE = "no words", "repeats", "word rate", "low confidence"
"""In the order in which they are tried."""

_DESCRIPTION = re.compile(r"\[[^\[\]]*\]|\([^()]*\)|<[^<>]*>")
_LEAST_CONFIDENCE = 1e-4
"""Confidences are rounded to this, and so may be 0."""


@dataclass(frozen=True)
class Filters:
    min_score: float = 0.5
    min_words_per_second: float = 0.2
    max_words_per_second: float = 7.0
    max_repeats: int = 4
    """How often a word or a phrase may stand in a row. 0 for no limit."""

    def __post_init__(self) -> None:
        if not 0 <= self.min_score <= 1:
            raise DescantError(f"--min-score is {self.min_score}.", "Give a number from 0 to 1.")
        if not 0 <= self.min_words_per_second < self.max_words_per_second:
            raise DescantError(
                f"--min-words-per-second is {self.min_words_per_second}, "
                f"and --max-words-per-second is {self.max_words_per_second}.",
                "Give a minimum of 0 or more, and a maximum above the minimum.",
            )
        if not (isinstance(self.max_repeats, int) and 0 <= self.max_repeats <= 1000):
            raise DescantError(f"--max-repeats is {self.max_repeats}.", "Give 1 to 1000, or 0 for no limit.")

    def objection(self, text: str, score: float, seconds: float) -> str | None:
        """The first of the `REASONS` to drop this piece."""
        if not (words := _words(text)):
            return NO_WORDS
        if self.max_repeats and _loops(words, self.max_repeats):
            return REPEATS
        if not self.min_words_per_second <= sum(map(_share_of_a_word, words)) / seconds <= self.max_words_per_second:
            return WORD_RATE
        return LOW_CONFIDENCE if score < self.min_score else None


def score_of(transcript: Transcript) -> float:
    """The geometric mean of its words' confidences."""
    logs = [math.log(max(word.confidence, _LEAST_CONFIDENCE)) for word in transcript.words]
    return round(math.exp(math.fsum(logs) / len(logs)), 4) if logs else 0.0


def _words(text: str) -> list[str]:
    """Without case, punctuation, and what Whisper writes for a sound, such as [Music]."""
    spoken = _DESCRIPTION.sub(" ", text).casefold()
    return SCORED_WORD.findall("".join(each for each in spoken if unicodedata.category(each)[0] not in "PS"))


def _share_of_a_word(word: str) -> float:
    """Where no spaces are written, a word has about two Chinese or Japanese characters, or four letters."""
    if not is_unspaced(word):
        return 1.0
    return 0.5 if unicodedata.east_asian_width(word) == "W" else 0.25


def _loops(words: list[str], most: int) -> bool:
    """Within a word the limit is doubled, and digits are exempt, since a million has six zeros."""
    phrases, letters = rf"(?<!\S)((?:\S+ )+?)\1{{{most}}}", rf"([^\d\s]+?)\1{{{2 * most}}}"
    return re.search(phrases, text := " ".join(words) + " ") is not None or re.search(letters, text) is not None
