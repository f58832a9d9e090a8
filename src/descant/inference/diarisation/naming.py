"""Names for the speakers of a recording: those of enrolled people, or else numbers."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

import numpy as np
from scipy.optimize import linear_sum_assignment

from descant.inference.diarisation.windows import Embed
from descant.inference.identification import Identifier
from descant.scoring.similarity import unit
from descant.transcripts.rttm import as_field
from descant.transcripts.turns import Turn

SAMPLE_TURNS = 10
SAMPLE_SECONDS = 10.0
"""A speaker's longest turns are embedded anew, up to this length. Short windows score lower than in `identify`."""


def with_names(turns: Sequence[Turn], identifier: Identifier | None, embed: Embed) -> list[Turn]:
    """Speakers who are not enrolled are numbered in the order in which they first speak."""
    names = _enrolled_names(turns, identifier, embed) if identifier else {}
    taken = set(map(as_field, identifier.voices.names if identifier else ()))
    numbered = (name for number in count(1) if (name := f"speaker_{number}") not in taken)
    for turn in turns:
        if turn.speaker not in names:
            names[turn.speaker] = next(numbered)
    return [replace(turn, speaker=names[turn.speaker]) for turn in turns]


def _enrolled_names(turns: Sequence[Turn], identifier: Identifier, embed: Embed) -> dict[str, str]:
    """Each name goes to one speaker at most."""
    speakers = sorted({turn.speaker for turn in turns})
    longest = sorted(turns, key=lambda turn: turn.start - turn.end)
    owners = {
        (turn.start, min(turn.end, turn.start + SAMPLE_SECONDS)): row
        for row, speaker in enumerate(speakers)
        for turn in [each for each in longest if each.speaker == speaker][:SAMPLE_TURNS]
    }
    spans, embeddings = embed(np.array(sorted(owners)))
    if not len(spans):
        return {}
    sums = np.zeros((len(speakers), embeddings.shape[1]))
    np.add.at(sums, [owners[start, end] for start, end in spans.tolist()], unit(embeddings) * np.diff(spans))
    margins = np.maximum(identifier.scores(sums) - identifier.threshold, 0)
    pairs = zip(*linear_sum_assignment(margins, maximize=True), strict=True)
    return {speakers[row]: identifier.voices.names[column] for row, column in pairs if margins[row, column] > 0}
