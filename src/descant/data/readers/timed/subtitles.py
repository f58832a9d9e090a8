"""SubRip and WebVTT, parsed by pysubs2 and webvtt-py.

Both pass over a damaged line of times without a word, so each such line is checked first. pysubs2 reads WebVTT too, but
takes the names of cues and the comments for text.
"""

import html
import re
from collections.abc import Iterator
from pathlib import Path

from descant.data.readers.entries import ManifestError, Place, excerpt
from descant.data.readers.lines import Line
from descant.data.readers.timed import captions
from descant.data.readers.timed.cues import Cue, Finding, Tally
from descant.messages import counted

SEVERAL_VOICES = Finding("cue", "with several voices used without a speaker")

SRT_TIMES = re.compile(r"{0}\s*-+ ?>\s*{0}(\s.*)?".format(r"\d\d?:[0-5]?\d:[0-5]?\d[.,]\d{1,3}"))
_VTT_TIMES = re.compile(r"{0}\s*-->\s*{0}(\s.*)?".format(r"(\d{1,4}:)?[0-5]?\d:[0-5]?\d\.\d{1,3}"))
_MEANT_AS_TIMES = re.compile(
    r"[-\d:.,; ]*\d:\d[-\d:.,; ]*([-–—]>|→)|[^>]*-->\s*-?\d+:|\d+:\d+:\d+\S*[\s\W]{1,9}\d+:\d+:\d"
)
_VTT_BLOCK = re.compile(r"(NOTE|STYLE|REGION|WEBVTT)\b")
_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?\s([^<>]*)>")
_READING = re.compile(r"<(rt|rp)\b[^<>]*>[^<]*")
_BREAK = re.compile(r"\\N|<br ?/?>", re.IGNORECASE)
_MARKUP = re.compile(r"</?([ibusvc]|font|span|em|strong|lang|ruby|rt|rp)\b[^<>]*>|<[\d:.]+>|\{(\\|y:)[^{}]*\}", re.I)
_ENTITY = re.compile(r"&#?\w{1,10};")
_INVISIBLE = re.compile("[\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
_MAX_LINE_CHARACTERS = 5000


def read_srt(file: Path, lines: list[Line], tally: Tally) -> list[Cue]:
    from pysubs2 import SSAFile

    lines = _tidied(lines)
    places = _places_of_times(lines, SRT_TIMES, "00:01:02,500 --> 00:01:04,000")
    # pysubs2 takes a number on a cue's last line for that of the next cue, so the last cue gets one to follow it.
    text = "\n".join([*(line for _, line in lines), "", "0", "00:00:00,000 --> 00:00:00,000", ""])
    events = SSAFile.from_string(text, "srt", keep_html_tags=True).events[:-1]
    return _cues(file, places, [(event.start, event.end, event.text) for event in events], tally)


def read_vtt(file: Path, lines: list[Line], tally: Tally) -> list[Cue]:
    import webvtt

    lines = _tidied(lines)
    if not any(line.startswith("WEBVTT") for _, line in lines[:1]):
        raise ManifestError(Place(file), "a WebVTT file must start with the word WEBVTT", "Add that line.")
    places = _places_of_times(lines, _VTT_TIMES, "00:01:02.500 --> 00:01:04.000")
    parsed = webvtt.from_string("\n".join(_in_vtt_blocks(lines))).captions
    timed = [(each.start_time.in_milliseconds(), each.end_time.in_milliseconds(), each.raw_text) for each in parsed]
    return _cues(file, places, timed, tally)


def _tidied(lines: list[Line]) -> list[Line]:
    """Without surrounding spaces, and with one empty line for any run of them between two others."""
    tidy: list[Line] = []
    for place, line in lines:
        if len(line := line.strip()) > _MAX_LINE_CHARACTERS:
            raise ManifestError(
                place, f"the line has over {_MAX_LINE_CHARACTERS:,} characters, which is too long for a subtitle"
            )
        if line or (tidy and tidy[-1][1]):
            tidy.append((place, line))
    return tidy


def _places_of_times(lines: list[Line], times: re.Pattern[str], example: str) -> list[Place]:
    for place, line in lines:
        if _MEANT_AS_TIMES.match(line[:100]) and not times.fullmatch(line):
            raise ManifestError(place, f"cannot read the times {excerpt(line)}", f"Write them as {example}.")
    return [place for place, line in lines if times.fullmatch(line)]


def _in_vtt_blocks(lines: list[Line]) -> Iterator[str]:
    """The lines, such that no text lies outside a cue, where the library would drop it."""
    texts = ["", *(line for _, line in lines), "", ""]
    for number, (place, line) in enumerate(lines, 1):
        before, first, second = texts[number - 1], texts[number + 1], texts[number + 2]
        is_stray = first and not (_VTT_BLOCK.match(first) or _VTT_TIMES.match(first) or _VTT_TIMES.match(second))
        if line or not is_stray:
            yield line if _VTT_TIMES.match(line) else line.replace("-->", "--&gt;")
        elif not _VTT_TIMES.match(before):  # YouTube starts a cue with a blank line.
            cause = f"after this empty line, {excerpt(first)} belongs to no cue"
            raise ManifestError(place, cause, "Remove the empty line, or give the text a line of times.")


def _cues(file: Path, places: list[Place], timed: list[tuple[int, int, str]], tally: Tally) -> list[Cue]:
    """From milliseconds, and text with its markup."""
    if len(timed) != len(places):
        cause = f"it has {counted(len(places), 'line')} of times, but reads as {counted(len(timed), 'cue')}"
        raise ManifestError(Place(file), cause, "Save it again with a subtitle editor.")
    cues = []
    for place, (start, end, text) in zip(places, timed, strict=True):
        voices = {" ".join(_plain(name).split()) for name in _VOICE.findall(text)}
        if len(voices) > 1:
            tally.add(SEVERAL_VOICES, place)
        cues.append(Cue(place, start / 1000, end / 1000, _plain(text), voices.pop() if len(voices) == 1 else ""))
    return captions.as_speech(cues, tally)


def _plain(text: str) -> str:
    text = _MARKUP.sub("", _READING.sub("", _BREAK.sub("\n", text))).replace("\\h", " ")
    text = _INVISIBLE.sub("", _ENTITY.sub(lambda found: html.unescape(found[0]), text))
    return "\n".join(filter(None, (" ".join(line.split()) for line in text.split("\n"))))
