"""Recording sessions, as far as paths show them. No manifest has a field for them."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np

from descant.data.trials import Trials
from descant.data.utterance import Utterance


def session_of(utterance: Utterance) -> str:
    """The file's folder, as in VoxCeleb, and the session in a file name like LibriSpeech's SPEAKER-SESSION-NUMBER."""
    path = PurePosixPath(utterance.source)
    named = re.fullmatch(r"([^-_]+)[-_](.+)[-_][^-_]+", path.stem)
    return f"{path.parent}/{named[2] if named and named[1] == utterance.speaker else ''}"


def share_across_sessions(trials: Trials, utterances: Sequence[Utterance]) -> float:
    """The share of the target trials whose two sides come from different sessions."""
    numbers: dict[frozenset[str], int] = {}
    sessions = (frozenset(session_of(utterances[row]) for row in rows) for rows in trials.members)
    sides = np.array([numbers.setdefault(each, len(numbers)) for each in sessions])[trials.pairs[trials.is_target]]
    return float((sides[:, 0] != sides[:, 1]).mean())
