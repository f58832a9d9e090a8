"""Undoing what captions do for a reader's sake: lines that roll up, and marks of who speaks."""

import re
from itertools import pairwise

from descant.data.readers.timed.cues import Cue, Finding, Tally
from descant.data.readers.timed.descriptions import NO_SPEECH, spoken

REPEATED = Finding("rolling caption", "used without the repeated lines")
SHORTENED = Finding("rolling caption", "ended where the next caption starts")
NAMED = Finding("cue", 'used without a speaker\'s name, as in "ANN: "')

_SAME_MOMENT_SECONDS = 0.05
_MOST_ROLLING_LINES = 4
_TURN = re.compile(r"(?m)^(?:[-–—‐](?!\d) ?|>{2,3} ?)| >{2,3}(?= )")
_NAME = re.compile(
    r"(?m)^(?P<bracket>\[)?(?P<name>[^\W\d_][\w.'’-]{0,30}(?:,? [\w.'’#-]{1,30}){0,3})(?(bracket)\])"
    r"(?: ?[(\[][^()\[\]\n]{1,40}[)\]])?:\s"
)
"""Also WhisperX's "[SPEAKER_00]:", and a name with a remark, as in "ANN (V.O.):" or "Lee, Ann (she/her):"."""
_NAMED_SHARE = 0.8


def as_speech(cues: list[Cue], tally: Tally) -> list[Cue]:
    for cue in cues:
        if not cue.text:
            tally.add(NO_SPEECH, cue.place)
    cues = _ended_by_the_next(_unrolled([cue for cue in cues if cue.text], tally), tally)
    cues = _without_names([cue._replace(text=_TURN.sub("", cue.text)) for cue in cues], tally)
    return [said for cue in cues if (said := spoken(cue, tally, is_subtitle=True))]


def _unrolled(cues: list[Cue], tally: Tally) -> list[Cue]:
    """Each of YouTube's automatic captions shows the line before it again. People repeat themselves less regularly."""
    carried = [_carried_lines(*pair) for pair in pairwise(cues)]
    scrolled = sum(
        count > 0 and one.text != other.text for count, (one, other) in zip(carried, pairwise(cues), strict=True)
    )
    if not scrolled or 3 * scrolled < len(carried):
        return cues
    unrolled = cues[:1]
    for count, cue in zip(carried, cues[1:], strict=True):
        if count:
            tally.add(REPEATED, cue.place)
        if new := cue.text.split("\n")[count:]:
            unrolled.append(cue._replace(text="\n".join(new)))
    return unrolled


def _carried_lines(before: Cue, cue: Cue) -> int:
    if cue.start - before.end > _SAME_MOMENT_SECONDS or cue.speaker != before.speaker:
        return 0
    old, new = before.text.split("\n"), cue.text.split("\n")
    counts = range(1, min(len(old), len(new), _MOST_ROLLING_LINES) + 1)
    return max((count for count in counts if old[-count:] == new[:count]), default=0)


def _ended_by_the_next(cues: list[Cue], tally: Tally) -> list[Cue]:
    """In YouTube's other layout a line is written once, and stays on until the next but one appears."""
    staying = sum(
        abs(cue.end - third.start) <= _SAME_MOMENT_SECONDS and cue.start < second.start < cue.end
        for cue, second, third in zip(cues, cues[1:], cues[2:], strict=False)
    )
    if not staying or 2 * staying < len(cues) - 2 or any(cue.speaker for cue in cues):
        return cues
    ended = []
    for cue, after in pairwise(cues):
        if is_overlapped := cue.start < after.start < cue.end:
            tally.add(SHORTENED, cue.place)
        ended.append(cue._replace(end=after.start) if is_overlapped else cue)
    return [*ended, cues[-1]]


def _without_names(cues: list[Cue], tally: Tally) -> list[Cue]:
    """Captions for the deaf write a name in capitals. Programs for meetings write one before nearly every cue."""
    starts = sum(not cue.speaker and _NAME.match(cue.text) is not None for cue in cues)
    is_habit = starts >= max(2, _NAMED_SHARE * len(cues))

    def is_label(found: re.Match[str]) -> bool:
        if found["bracket"] or (is_habit and not found.start()):
            return True
        # Where all is in capitals, as on television, "HERE IS THE PLAN:" is no name.
        is_short = "," not in found["name"] and (len(found["name"].split()) <= 2 or not found.string.isupper())
        return found["name"].isupper() and is_short

    def named(cue: Cue) -> Cue:
        labels = list(filter(is_label, _NAME.finditer(cue.text)))
        if not labels:
            return cue
        tally.add(NAMED, cue.place)
        places = {each.start() for each in labels}
        text = _NAME.sub(lambda each: "" if each.start() in places else each[0], cue.text)
        return cue._replace(text=text, speaker=cue.speaker or (labels[0]["name"] if places == {0} else ""))

    return list(map(named, cues))
