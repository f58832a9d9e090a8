"""Who spoke when, and the words that each speaker said."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

from descant.messages import counted, list_some
from descant.text.normalise import join_words
from descant.transcripts.transcript import RankedTranscript, Timed, Transcript, Word

UNKNOWN = "unknown"


@dataclass(frozen=True)
class Turn:
    """A stretch of time in which one speaker speaks."""

    speaker: str
    """An enrolled name, or a name such as `speaker_1`."""
    start: float
    """Seconds from the start of the recording."""
    end: float
    """Seconds from the start of the recording."""


@dataclass(frozen=True)
class SpeakerWord(Word):
    speaker: str


@dataclass(frozen=True)
class Diarisation:
    """Who speaks when in a recording."""

    turns: list[Turn]
    """The turns in order of time. Turns do not overlap."""

    def __repr__(self) -> str:
        return f"<Diarisation: {counted(len(self.turns), 'turn')} of {list_some(self.speakers, 10) or 'nobody'}>"

    @property
    def speakers(self) -> list[str]:
        """The speakers, in the order in which they first speak."""
        return list(dict.fromkeys(turn.speaker for turn in self.turns))

    def add_speakers(self, transcript: Timed) -> Timed:
        """Return a transcript of the same audio with a `speaker` on each word: that of the nearest turn."""
        if isinstance(transcript, RankedTranscript):
            transcript = replace(transcript, nbest=list(map(self.add_speakers, transcript.nbest)))
        borders = [(before.end + after.start) / 2 for before, after in pairwise(self.turns)]
        speakers = [turn.speaker for turn in self.turns] or [UNKNOWN]
        words: list[Word] = []
        for word in transcript.words:
            speaker = speakers[bisect_right(borders, (word.start + word.end) / 2)]
            words.append(SpeakerWord(word.word, word.start, word.end, word.confidence, speaker))
        return replace(transcript, words=words)


def speaker_of(word: Word) -> str | None:
    return word.speaker if isinstance(word, SpeakerWord) else None


def dialogue(transcript: Transcript) -> Iterator[str]:
    """A line `speaker: text` for each change of speaker. A transcript without speakers is one line, its text."""
    if not any(map(speaker_of, transcript.words)):
        yield transcript.text
        return
    for speaker, words in groupby(transcript.words, speaker_of):
        yield f"{speaker}: {join_words([word.word for word in words])}"
