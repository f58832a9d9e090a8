"""One pass over a corpus's transcripts, in bounded memory."""

import sys
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from descant.seeding import generator
from descant.text.normalise import WORD_START, normalise
from descant.text.units import SPECIAL_PIECES, code_points

# Subword statistics settle long before this, and SentencePiece's time and memory grow with its input.
SAMPLE_CHARACTERS = 4_000_000
# SentencePiece skips longer sentences than about this, at four bytes to a character.
SENTENCE_CHARACTERS = 1000


@dataclass(frozen=True)
class Survey:
    character_counts: dict[str, int]
    """Every character of the normalised transcripts except the space, in code point order."""
    reserved: list[str]
    """Spellings found in the transcripts that have a meaning of their own as tokens."""
    sample: list[str]
    """Normalised transcripts: all of a small corpus, a uniform draw from a large one."""


def survey_transcripts(chunks: Iterable[list[str]], sample_characters: int = SAMPLE_CHARACTERS) -> Survey:
    """The result depends on the transcripts and their order, and not on how they are cut into chunks."""
    counts = np.zeros(sys.maxunicode + 1, np.int64)
    reserved: set[str] = set()
    random = generator("transcript sample")
    # Each line draws a ticket. The sample is the lines with tickets below a bar, which drops whenever it is too large.
    sample: list[tuple[float, str]] = []
    bar, size = 1.0, 0
    for chunk in chunks:
        joined = unicodedata.normalize("NFC", "\n".join(chunk))
        found = np.bincount(code_points(joined))
        counts[: len(found)] += found
        reserved.update(spelling for spelling in (*SPECIAL_PIECES, WORD_START) if spelling in joined)
        tickets = random.random(len(chunk))
        for line in np.flatnonzero(tickets < bar):
            if text := normalise(chunk[line])[:SENTENCE_CHARACTERS]:
                sample.append((tickets[line], text))
                size += len(text)
        while size > sample_characters:
            bar *= 0.8
            sample = [(ticket, text) for ticket, text in sample if ticket < bar]
            size = sum(len(text) for _, text in sample)
    character_counts = {chr(code): int(counts[code]) for code in np.flatnonzero(counts) if normalise(chr(code))}
    return Survey(character_counts, sorted(reserved), [text for _, text in sample])
