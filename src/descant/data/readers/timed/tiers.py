"""Choosing, among the tiers of a TextGrid or an ELAN file, those that say what each speaker said."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from descant.data.readers.entries import Place, excerpt
from descant.data.readers.timed.cues import Cue, Finding, Tally
from descant.data.readers.timed.descriptions import run_on, spoken

NOT_SPEECH = Finding("tier", "of points, phones, notes or translations ignored")
COVERED = Finding("tier", "of words ignored, as another tier has the sentences")
JOINED = Finding("tier", "of single words joined into phrases")
LIKE_PHONES = Finding(
    "tier", "ignored, as the intervals are as short as phones", 'If such a tier holds words, end its name with "words".'
)
PARALLEL = Finding(
    "tier",
    "ignored for having the times of another tier, like a translation",
    'If such a tier is the transcript, put "transcript" in its name.',
)

PAUSE_SECONDS, LONGEST_PHRASE_SECONDS = 0.4, 15.0
_LONGEST_PHONE_SECONDS, _LONGEST_WORD_SECONDS = 0.15, 0.7
"""As medians of a tier."""
_TELLING_INTERVALS = 5
_MOST = 0.8
_SILENCES = {"", "sil", "sp", "SIL", "<sil>", "<eps>", "<p:>", "<p>", "#", "_"}


def _any_of(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![^\W\d_])({words})s?(?![^\W\d_])", re.IGNORECASE)


TRANSCRIPT_NAME = _any_of(
    "transcript|transcription|utterance|utt|sentence|phrase|segment|text|txt|tx|speech|ortho|orth"
)
_WORD_NAME = _any_of("word|ort-mau|ort")
_OTHER_NAME = _any_of(
    "phone|phoneme|syllable|kan-mau|tone|note|comment|translation|ft|gloss|glosse|gls|morph|morpheme|pos|noise|event"
    "|gesture|gaze|silence|ref|segnum|title"
)


class Tier(NamedTuple):
    name: str
    cues: list[Cue]
    speaker: str = ""
    """If the file states one."""


def holds_no_speech(name: str) -> bool:
    """WebMAUS calls its phones MAU. A name is often "kind@speaker", and a speaker may be called anything."""
    return name == "MAU" or _OTHER_NAME.search(name.partition("@")[0]) is not None


def speech_of(file: Path, tiers: list[Tier], tally: Tally) -> list[Cue]:
    sentences: list[Tier] = []
    words: list[Tier] = []
    for tier in tiers:
        cues = sorted((cue for cue in tier.cues if cue.text not in _SILENCES), key=lambda cue: cue.start)
        if not cues:
            continue
        tier = tier._replace(cues=cues)
        is_dense = len(cues) >= _TELLING_INTERVALS and _are_single_words(cues) and _follow_closely(cues)
        typical_seconds = median(cue.end - cue.start for cue in cues)
        if holds_no_speech(tier.name):
            tally.add(NOT_SPEECH, Place(file), excerpt(tier.name))
        elif _WORD_NAME.search(tier.name) and _are_single_words(cues):
            words.append(tier)
        elif typical_seconds < _LONGEST_PHONE_SECONDS:
            tally.add(LIKE_PHONES, Place(file), excerpt(tier.name))
        else:
            (words if is_dense and typical_seconds < _LONGEST_WORD_SECONDS else sentences).append(tier)
    found = [_with_speaker(tier) for tier in _without_parallels(file, sentences, tally)]
    is_covered = _Cover([cue for tier in found for cue in tier.cues])
    for tier in _without_parallels(file, words, tally):
        tally.add(COVERED if (covered := is_covered(tier.cues)) else JOINED, Place(file), excerpt(tier.name))
        if not covered:
            found.append(_with_speaker(tier._replace(cues=list(_phrases(tier.cues)))))
    return [said for tier in found for cue in tier.cues if (said := spoken(cue, tally, is_subtitle=False))]


def _are_single_words(cues: list[Cue]) -> bool:
    return sum(len(cue.text.split()) == 1 for cue in cues) >= _MOST * len(cues)


def _follow_closely(cues: list[Cue]) -> bool:
    """As the words of a sentence do, and a listener's "yes" and "hm" do not."""
    return median(after.start - cue.end for cue, after in pairwise(cues)) < PAUSE_SECONDS / 2


def _with_speaker(tier: Tier) -> Tier:
    """A name such as "Ann - words" or "tx@Ann" gives Ann, and one such as "sentences" gives nobody."""
    name = tier.name.rpartition("@")[2]
    bare = _WORD_NAME.sub("", TRANSCRIPT_NAME.sub("", name))
    speaker = tier.speaker or (name if bare == name else bare.strip(" -_:.()[]")).strip()
    return tier._replace(cues=[cue._replace(speaker="" if speaker == "default" else speaker) for cue in tier.cues])


def _without_parallels(file: Path, tiers: list[Tier], tally: Tally) -> Iterator[Tier]:
    """Two people do not start and stop at the same moments throughout."""
    owners: dict[tuple[float, float], int] = {}
    ranked = sorted(tiers, key=lambda tier: (not TRANSCRIPT_NAME.search(tier.name), tier.name.lower() == "speaker"))
    for number, tier in enumerate(ranked):
        spans = [(round(cue.start, 3), round(cue.end, 3)) for cue in tier.cues]
        shared = Counter(owners[span] for span in spans if span in owners)
        twins = (ranked[other] for other, count in shared.items() if count >= _MOST * len(spans))
        if any(not (tier.speaker and twin.speaker) or tier.speaker == twin.speaker for twin in twins):
            tally.add(PARALLEL, Place(file), excerpt(tier.name))
        else:
            owners |= dict.fromkeys(spans, number)
            yield tier


class _Cover:
    """Says whether most words lie within these sentences."""

    def __init__(self, sentences: list[Cue]) -> None:
        self._starts, ends = np.array([(-np.inf, -np.inf), *sorted((cue.start, cue.end) for cue in sentences)]).T
        self._reach = np.maximum.accumulate(ends)

    def __call__(self, words: list[Cue]) -> bool:
        middles = np.array([(cue.start + cue.end) / 2 for cue in words])
        return bool((middles < self._reach[np.searchsorted(self._starts, middles, "right") - 1]).mean() >= _MOST)


def _phrases(words: list[Cue]) -> Iterator[Cue]:
    """Cut at each clear pause, and within too long a phrase at the longest gap of its second half."""
    held: list[Cue] = []

    def take(count: int) -> Cue:
        taken, held[:] = held[:count], held[count:]
        return taken[0]._replace(end=taken[-1].end, text=run_on("\n".join(cue.text for cue in taken)))

    for word in words:
        if held and word.start - held[-1].end >= PAUSE_SECONDS:
            yield take(len(held))
        held.append(word)
        while len(held) > 1 and word.end - held[0].start > LONGEST_PHRASE_SECONDS:
            yield take(max(range(len(held) // 2, len(held)), key=lambda at: (held[at].start - held[at - 1].end, at)))
    if held:
        yield take(len(held))
