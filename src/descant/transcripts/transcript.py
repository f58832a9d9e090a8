"""What a recogniser heard."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar


@dataclass(frozen=True)
class Word:
    word: str
    start: float
    """Seconds from the start of the audio to the emission of the word's first token."""
    end: float
    confidence: float
    """The geometric mean of its tokens' probabilities."""


@dataclass(frozen=True)
class Transcript:
    text: str
    words: list[Word]

    def __str__(self) -> str:
        return self.text


Timed = TypeVar("Timed", bound=Transcript)


@dataclass(frozen=True)
class Alternative(Transcript):
    score: float
    """What the search ranked it by: a logarithm, where higher is better."""


@dataclass(frozen=True)
class RankedTranscript(Transcript):
    nbest: list[Alternative]
    """Different texts, best first. The first is the transcript itself."""

    @classmethod
    def of(cls, scored: Iterable[tuple[float, Transcript]], count: int) -> "RankedTranscript":
        """From transcripts that come best first. Several sequences of tokens may spell one text."""
        by_text: dict[str, Alternative] = {}
        for score, each in scored:
            by_text.setdefault(each.text, Alternative(each.text, each.words, round(score, 4)))
            if len(by_text) == count:
                break
        best, *_ = nbest = list(by_text.values())
        return cls(best.text, best.words, nbest)
