"""A fixed list of speaker trials for a corpus that was published without one."""

from collections import defaultdict
from collections.abc import Sequence

from descant.data.corpora.base import Recording
from descant.seeding import derive_seed

TRIALS_OF_EACH_KIND = 4
"""Drawn for each recording."""


def draw_trials(recordings: Sequence[Recording]) -> list[tuple[bool, Recording, Recording]]:
    """Targets pair different sessions, and non-targets speakers of one sex, wherever that is possible.

    The draws are hashes of the ids, so the list is the same with any release of NumPy.
    """
    ordered = sorted(recordings, key=lambda each: each.id)
    by_speaker = defaultdict(list)
    for each in ordered:
        by_speaker[each.speaker].append(each)
    trials = {}
    for speaker, own in by_speaker.items():
        others = [each for each in ordered if each.speaker != speaker]
        others = [each for each in others if each.sex == own[0].sex] or others
        for first in own:
            same = [each for each in own if each.session != first.session]
            same = same or [each for each in own if each is not first]
            for is_target, candidates in ((True, same), (False, others)) if same and others else ():
                for draw in range(TRIALS_OF_EACH_KIND):
                    second = candidates[derive_seed("corpus trials", first.id, draw) % len(candidates)]
                    trials[frozenset((first.id, second.id))] = (is_target, first, second)
    return list(trials.values())
