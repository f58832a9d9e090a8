"""Where the parts of a text are spoken in a recording."""

from dataclasses import dataclass
from typing import Literal

from descant.messages import counted
from descant.text.normalise import join_words
from descant.transcripts.transcript import Transcript, Word

Reason = Literal["not found", "low score", "unwritable"]


@dataclass(frozen=True)
class Segment:
    """A sentence or a line of the text, with its place in the audio."""

    offset: float
    """Seconds from the start of the audio."""
    duration: float
    """The length in seconds."""
    text: str
    """The text as it was given."""
    score: float
    """From 0 to 1: how well the model agrees with the text, where it agrees least."""
    line: int
    """The line of the text on which the segment starts, counted from 1."""
    words: list[Word]
    """The words with their times."""


@dataclass(frozen=True)
class LeftOut:
    line: int
    text: str
    reason: Reason
    score: float | None = None


@dataclass(frozen=True)
class Alignment:
    """Where the parts of a text are spoken in a recording."""

    segments: list[Segment]
    """The parts that were found, in order."""
    left_out: list[LeftOut]
    """The parts that were not found or not kept, each with its `line`, `text`, `reason` and `score`."""
    duration: float
    """The length of the recording in seconds."""
    delay: float = 0.0
    """By how much a video's audio starts after its picture. The words' times include it, and the offsets do not."""
    is_running_text: bool = False
    """Whether the text was split into sentences, and not into lines."""
    unwritten: int = 0
    """The text's spoken characters that the model cannot write, such as digits. Any speech passes for them."""

    def __repr__(self) -> str:
        found = counted(len(self.segments), "segment")
        return f"<Alignment: {found} in {self.duration:.1f} s, {len(self.left_out)} left out>"

    @property
    def transcript(self) -> Transcript:
        """All segments as one transcript, such as for subtitles."""
        words = [word for segment in self.segments for word in segment.words]
        return Transcript(join_words(segment.text for segment in self.segments), words)
