"""Telling what is said from what a transcriber says about the sound."""

import re

from descant.data.readers.timed.cues import Cue, Finding, Tally

NO_SPEECH = Finding("cue", "without words, such as [music], left out")
DESCRIBED = Finding("cue", "used without a description of a sound")
INCOMPLETE = Finding(
    "cue", "with inaudible or censored words left out", "To use such a cue, write all that is said in it."
)

_BRACKETED = re.compile(
    r"\[[^\[\]]*\]|\(\([^()]*\)\)|\([^()]*\)|<(?! )[^<>]*>|\{[^{}]*\}|（[^（）]*）|【[^【】]*】|\*[^*]+\*"
)
_SOUNDS = re.compile(
    r"\W*(\w+ ){0,2}(laugh|chuckl|giggl|applau|clap|cheer|music|cough|sigh|breath|noise|silen|pause|sneez|sniff|gasp"
    r"|groan|whisper|throat)\w*( \w+){0,2}\W*|\W*\d*\.\d*\W*|<(sil|\W+)>",
    re.IGNORECASE,
)
"""The second part is a pause, as conversation analysts write it: (.) or (0.5). The third is a corpus's mark."""
_MISSING = re.compile(
    r"inaudible|unintelligible|indistinct|unclear|crosstalk|bleep|^\W*(_+|unk|xxx|\?+)\W*$|\(\( *\)\)", re.IGNORECASE
)
_NOTES = re.compile("[♩♪♫♬🎵🎶]")
_LONGEST_DESCRIPTION = 200
_BREAK_IN_HAN_OR_KANA = re.compile("(?<={0})\n(?={0})".format("[\u3001-\u30ff\u3400-\u9fff\uff01-\uff1f]"))


def run_on(text: str) -> str:
    """As one line. In Chinese and Japanese a line break stands for no space."""
    return " ".join(_BREAK_IN_HAN_OR_KANA.sub("", text).split())


def spoken(cue: Cue, tally: Tally, *, is_subtitle: bool) -> Cue | None:
    """With only its words, on one line. None if it has none, or lacks some.

    Subtitles keep square brackets for sounds. Linguists put overlapping speech in them, so there the words decide.
    """
    text, lacks_words = cue.text, False

    def kept(found: re.Match[str]) -> str:
        nonlocal lacks_words
        if len(found[0]) > _LONGEST_DESCRIPTION:
            return found[0]
        if _MISSING.search(found[0]):
            lacks_words = True
            return " "
        opens_a_line = found.start() == 0 or text[found.start() - 1] == "\n"
        is_set_apart = found[0][0] in "[【" or (found[0][0] != "*" and (opens_a_line or found[0].isupper()))
        is_sound = found[0] == text or _SOUNDS.fullmatch(found[0]) or (is_subtitle and is_set_apart)
        return " " if is_sound else found[0]

    words = run_on(_NOTES.sub(" ", _BRACKETED.sub(kept, text)))
    if not any(map(str.isalnum, words)):
        tally.add(NO_SPEECH, cue.place)
    elif lacks_words:
        tally.add(INCOMPLETE, cue.place)
    else:
        if words != run_on(text):
            tally.add(DESCRIBED, cue.place)
        return cue._replace(text=words)
    return None
