"""A transcript as SubRip or WebVTT subtitles."""

import html
import math
import re
from collections.abc import Container, Iterator
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from rich.cells import cell_len

from descant.arguments import describe
from descant.errors import DescantError
from descant.messages import printable
from descant.text.normalise import join_words
from descant.transcripts.transcript import Transcript, Word
from descant.transcripts.turns import speaker_of

LINE_COLUMNS = 42
LONGEST_CUE_SECONDS = 7.0
PAUSE_SECONDS = 1.0
LINGER_SECONDS = 1.0
SENTENCE_ENDS = tuple(".?!。？！")
WORD_JOINER = "\u2060"


class Cue(NamedTuple):
    start: float
    end: float
    lines: list[str]
    speaker: str | None = None


def to_srt(transcript: Transcript, duration: float = math.inf, breaks: Container[float] = ()) -> str:
    """Return SubRip subtitles. No cue outlasts `duration` seconds, and a word at one of the `breaks` opens a cue."""
    blocks = []
    for number, cue in enumerate(cues(transcript, duration, breaks), 1):
        name = f"{printable(cue.speaker)}: " if cue.speaker else ""
        # SubRip has no escapes, so an invisible character breaks up what players would take for a tag or a time line.
        text = re.sub(r"[<{\\]|--(?=>)", rf"\g<0>{WORD_JOINER}", name + "\n".join(cue.lines))
        blocks.append(f"{number}\n{_clock(cue.start, ',')} --> {_clock(cue.end, ',')}\n{text}\n\n")
    return "".join(blocks)


def to_vtt(transcript: Transcript, duration: float = math.inf, breaks: Container[float] = ()) -> str:
    """Return WebVTT subtitles, with the cues of `to_srt`."""
    blocks = ["WEBVTT\n\n"]
    for cue in cues(transcript, duration, breaks):
        text = html.escape("\n".join(cue.lines), quote=False)
        if cue.speaker:
            text = f"<v {html.escape(printable(cue.speaker), quote=False)}>{text}"
        blocks.append(f"{_clock(cue.start, '.')} --> {_clock(cue.end, '.')}\n{text}\n\n")
    return "".join(blocks)


def cues(transcript: Transcript, duration: float = math.inf, breaks: Container[float] = ()) -> list[Cue]:
    """One or two lines each, ending at pauses, sentences and turns. They stay on for a moment, and never overlap."""
    if not hasattr(transcript, "words"):
        raise DescantError(f"Cannot make subtitles of {describe(transcript)}.", "Give one result of `transcribe`.")
    groups: list[list[Word]] = []
    for word in transcript.words:
        for number, part in enumerate(_parts(replace(word, word=printable(word.word)))):
            if number == 0 and groups and word.start not in breaks and _has_room(groups[-1], part):
                groups[-1].append(part)
            else:
                groups.append([part])
    found: list[Cue] = []
    for group, limit in zip(groups, [*(group[0].start for group in groups[1:]), duration], strict=False):
        start = max(group[0].start, found[-1].end if found else 0)
        end = min(group[-1].end + LINGER_SECONDS, limit, duration)
        found.append(Cue(start, max(end, start + 0.001), _lines(group), speaker_of(group[0])))
    return found


def _has_room(group: list[Word], word: Word) -> bool:
    return (
        word.start - group[-1].end < PAUSE_SECONDS
        and speaker_of(word) == speaker_of(group[-1])
        and not group[-1].word.endswith(SENTENCE_ENDS)
        and word.end - group[0].start <= LONGEST_CUE_SECONDS
        and max(map(cell_len, _lines([*group, word]))) <= LINE_COLUMNS
    )


def _lines(group: list[Word]) -> list[str]:
    """One line if that fits, or else the two that are most alike in length."""
    words = [word.word for word in group]
    if len(words) == 1 or cell_len(join_words(words)) <= LINE_COLUMNS:
        return [join_words(words)]
    splits = ([join_words(words[:count]), join_words(words[count:])] for count in range(1, len(words)))
    return min(splits, key=lambda lines: max(map(cell_len, lines)))


def _parts(word: Word) -> Iterator[Word]:
    """In a script such as Thai a word is a whole sentence. Its parts fit a line, and share its time evenly."""
    # Summed by character, because the width of a whole emoji sequence is not that of its parts.
    ends = list(accumulate(map(cell_len, word.word)))
    total = max([1, *ends])
    count, seconds = math.ceil(total / LINE_COLUMNS), word.end - word.start
    parts = [""] * count
    for character, columns in zip(word.word, ends, strict=True):
        parts[max(0, columns - 1) * count // total] += character
    for number, part in enumerate(parts):
        start = word.start + seconds * number / count
        yield replace(word, word=part, start=start, end=start + seconds / count)


def _clock(seconds: float, decimal_mark: str) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02}{decimal_mark}{milliseconds % 1000:03}"
