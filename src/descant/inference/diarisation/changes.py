"""From labelled windows to turns. Shorter windows show just when the speaker changes."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from descant.inference.diarisation.windows import Embed, cut_windows
from descant.scoring.similarity import unit
from descant.transcripts.turns import Turn

REACH_SECONDS = 1.2
"""How far a change may move."""
WINDOW_SECONDS, HOP_SECONDS = 0.5, 0.25
SHORTEST_SECONDS = 0.1
PAUSE_BONUS = 0.1
"""A pause is worth this many seconds of clear evidence for a change there."""
CLEAR_PAUSE_SECONDS = 1.0
"""A change at so long a pause stays there."""
MARGIN_SECONDS = 0.25
"""A turn reaches this far beyond its speech, since the detector misses weak sounds at the edges."""
LONGEST_PAUSE_SECONDS = 1.2
"""Within a turn."""


def split_at_changes(
    speech: np.ndarray, windows: np.ndarray, embeddings: np.ndarray, labels: np.ndarray, embed: Embed
) -> tuple[np.ndarray, np.ndarray]:
    """The stretches of `speech`, cut where the speaker changes, and the label of each part."""
    rows = 1 + np.flatnonzero(np.diff(labels))
    times = (windows[rows - 1, 1] + windows[rows, 0]) / 2
    limits = np.concatenate([[-np.inf], (times[:-1] + times[1:]) / 2, [np.inf]])
    reaches = np.stack(
        [np.maximum(times - REACH_SECONDS, limits[:-1]), np.minimum(times + REACH_SECONDS, limits[1:])], 1
    )
    unclear = np.flatnonzero(windows[rows, 0] - windows[rows - 1, 1] < CLEAR_PAUSE_SECONDS)
    if len(unclear):
        centres = unit(np.stack([unit(embeddings[labels == label]).mean(0) for label in range(labels.max() + 1)]))
        nearby = np.concatenate([_within(speech, *reaches[change]) for change in unclear])
        short, vectors = embed(
            cut_windows(nearby[np.diff(nearby)[:, 0] > SHORTEST_SECONDS], WINDOW_SECONDS, HOP_SECONDS)
        )
        for change in unclear:
            inside = slice(*np.searchsorted(short.mean(1), reaches[change]))
            if inside.stop - inside.start > 1:
                before, after = centres[labels[rows[change] - 1]], centres[labels[rows[change]]]
                times[change] = _best_time(short[inside], unit(vectors[inside]), before, after)
    parts = np.concatenate([_within(speech, *turn) for turn in pairwise([-np.inf, *times, np.inf])])
    return parts, labels[np.append(0, rows)][np.searchsorted(times, parts.mean(1))]


def join_turns(parts: np.ndarray, speakers: Sequence[str], seconds: float) -> list[Turn]:
    """Parts of speech (N, 2) to turns, which meet in the middle of a short pause. `seconds` is the recording's."""
    middles = (parts[:-1, 1] + parts[1:, 0]) / 2
    starts = np.maximum(parts[:, 0] - MARGIN_SECONDS, np.append(0, middles)).tolist()
    ends = np.minimum(parts[:, 1] + MARGIN_SECONDS, np.append(middles, seconds)).tolist()
    turns: list[Turn] = []
    for row, speaker in enumerate(speakers):
        goes_on = row and speaker == speakers[row - 1] and parts[row, 0] - parts[row - 1, 1] < LONGEST_PAUSE_SECONDS
        start = turns.pop().start if goes_on else starts[row]
        turns.append(Turn(speaker, start, ends[row]))
    return turns


def _within(speech: np.ndarray, start: float, end: float) -> np.ndarray:
    return speech[np.searchsorted(speech[:, 1], start, "right") : np.searchsorted(speech[:, 0], end)].clip(start, end)


def _best_time(windows: np.ndarray, vectors: np.ndarray, before: np.ndarray, after: np.ndarray) -> float:
    """Between two windows, so that those before it are most like one speaker, and the rest like the other."""
    evidence = vectors @ (before - after) / max(1 - before @ after, 1e-9)
    at_pause = windows[1:, 0] > windows[:-1, 1]
    row = (np.cumsum(evidence)[:-1] * HOP_SECONDS + PAUSE_BONUS * at_pause).argmax()
    return (windows[row, 1] + windows[row + 1, 0]) / 2
