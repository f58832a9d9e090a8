"""What a recogniser heard."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from descant.messages import counted

_SHOWN_CHARACTERS = 200


def shortened(text: str) -> str:
    """For a repr."""
    half = _SHOWN_CHARACTERS // 2
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:half]} ... {text[-half:]}"


@dataclass(frozen=True)
class Word:
    """A word with its times."""

    word: str
    """The text of the word."""
    start: float
    """Seconds from the start of the audio to the emission of the word's first token."""
    end: float
    """Seconds from the start of the audio to the end of the word."""
    confidence: float
    """From 0 to 1: the geometric mean of the probabilities of the word's tokens."""


@dataclass(frozen=True, repr=False)
class Transcript:
    """What a recogniser found in a recording. `str(transcript)` is the text."""

    text: str
    """The whole text."""
    words: list[Word]
    """The words, in order."""

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {shortened(self.text)!r}, {self._details()}>"

    def _details(self) -> str:
        times = f" from {self.words[0].start:.2f} to {self.words[-1].end:.2f} s" if self.words else ""
        return counted(len(self.words), "word") + times

    # Whether a model gives n-best lists is settled by `load` or `with_search`, which a type checker cannot follow.
    if TYPE_CHECKING:

        @property
        def nbest(self) -> "list[Alternative]": ...

    else:

        def __getattr__(self, name: str) -> None:
            hint = ": pass nbest=N to `transcribe` for an n-best list" if name == "nbest" else ""
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}{hint}", name=name, obj=self)


Timed = TypeVar("Timed", bound=Transcript)


@dataclass(frozen=True, repr=False)
class Alternative(Transcript):
    """A transcript in an n-best list."""

    score: float
    """The score by which the search ranked this text: a logarithm, where higher is better."""

    def _details(self) -> str:
        return f"score {self.score:g}"


@dataclass(frozen=True, repr=False)
class RankedTranscript(Transcript):
    """The `Transcript` that `nbest=N` gives."""

    nbest: list[Alternative] = field()
    """At most N different texts, best first. The first is the transcript itself."""

    def _details(self) -> str:
        return f"{super()._details()}, best of {len(self.nbest)}"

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
