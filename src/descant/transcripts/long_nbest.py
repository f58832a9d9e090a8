"""The best transcripts of a long recording, from the best ones of each of its pieces."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from descant.data.audio.long_cutting import Piece
from descant.transcripts.long_joining import join
from descant.transcripts.transcript import Alternative, RankedTranscript, Transcript


def join_ranked(heard: Iterable[tuple[Piece, RankedTranscript]], count: int) -> RankedTranscript:
    """A score is the sum over the pieces."""
    pieces, lists = list[Piece](), list[list[Alternative]]()
    # Each choice names only the pieces in which it takes another transcript than the first.
    choices: list[tuple[float, dict[int, int]]] = [(0.0, {})]
    for place, (piece, transcript) in enumerate(heard):
        pieces.append(replace(piece, samples=np.empty(0, np.float32)))  # Hours of samples would fill the memory.
        lists.append(transcript.nbest)
        longer = [
            (total + each.score, taken | {place: rank} if rank else taken)
            for total, taken in choices
            for rank, each in enumerate(lists[-1])
        ]
        choices = sorted(longer, key=lambda choice: -choice[0])[:count]

    def joined(taken: dict[int, int]) -> Transcript:
        return join((piece, lists[place][taken.get(place, 0)]) for place, piece in enumerate(pieces))

    return RankedTranscript.of(((total, joined(taken)) for total, taken in choices), count)
