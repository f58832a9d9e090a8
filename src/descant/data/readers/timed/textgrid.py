"""Praat's TextGrid, long or short, parsed by praatio."""

import re
from pathlib import Path

from descant.data.readers.entries import ManifestError, Place, excerpt
from descant.data.readers.lines import Line
from descant.data.readers.timed.cues import Cue, Tally
from descant.data.readers.timed.tiers import NOT_SPEECH, Tier, speech_of
from descant.messages import counted

SAVE_AS_TEXT = 'Open it in Praat, and choose "Save as text file".'

_ODD_TIME = re.compile(r"(?m)^((?:xmin|xmax|number|time) ?= ?)(-[\d.]+|-?[\d.]+[eE][-+]?\d{1,2})$")
_TIERS = re.compile(r"<exists>\n(?:size ?= ?)?(\d+)")
_SIZES = re.compile(r'(?m)"(?:Interval|Text)Tier"\n.*\n.*\n.*\n(?:\w+: size ?= ?)?(\d+)$')


def read_textgrid(file: Path, lines: list[Line], tally: Tally) -> list[Cue]:
    from praatio.utilities.errors import PraatioException
    from praatio.utilities.textgrid_io import parseTextgridStr

    # praatio counts the lines of the header, and drops a last interval that no line break follows.
    texts = [text for _, line in lines if (text := line.strip())]
    text = "\n".join([*texts[:2], "", *texts[2:], ""])
    try:
        # In the long form it drops a time's minus sign, and refuses an exponent.
        text = _ODD_TIME.sub(lambda found: f"{found[1]}{abs(max(0.0, float(found[2]))):f}", text)
        # Old files call a point's time `time`, and its mark `text`. Points are not used.
        parsed = parseTextgridStr(_without_points(text), includeEmptyIntervals=True)["tiers"]
        tiers = [_tier(file, each["name"], each["entries"]) for each in parsed if each["class"] == "IntervalTier"]
        sizes, stated = list(map(int, _SIZES.findall(text))), [int(count) for count in _TIERS.findall(text)[:1]]
    except (PraatioException, ValueError, LookupError, AttributeError, TypeError):
        raise ManifestError(Place(file), "the TextGrid is damaged, or is not in a text form", SAVE_AS_TEXT) from None
    # It also stops without a word where a file is cut short.
    if stated != [len(parsed)] or len(sizes) != len(parsed):
        raise ManifestError(Place(file), "the TextGrid is damaged: it does not have the tiers it states", SAVE_AS_TEXT)
    for tier, size in zip(parsed, sizes, strict=True):
        if tier["class"] != "IntervalTier":
            tally.add(NOT_SPEECH, Place(file), excerpt(tier["name"]))
        elif len(tier["entries"]) != size:
            cause = (
                f"the tier {excerpt(tier['name'])} states {counted(size, 'interval')}, but has {len(tier['entries'])}"
            )
            raise ManifestError(Place(file), cause, f"The file may be cut short. {SAVE_AS_TEXT}")
    return speech_of(file, tiers, tally)


def _without_points(text: str) -> str:
    return re.sub(r"(?m)^points ?\[", "[", text)


def _tier(file: Path, name: str, intervals: list[tuple[str, str, str]]) -> Tier:
    unit = f"tier {excerpt(name)}, interval"
    cues = [
        Cue(Place(file, number, unit), max(0.0, float(start)), float(end), text)
        for number, (start, end, text) in enumerate(intervals, 1)
    ]
    return Tier(name, cues)
