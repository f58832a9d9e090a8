"""Faults of a recording that reading makes up for, and that its owner should still hear of."""

from collections import defaultdict
from typing import NamedTuple

from descant.repeats import is_counting, warn_of

_NAMED_FILES = 10


class Flaw(NamedTuple):
    cause: str
    """To follow the file's name."""
    remedy: str


UNFINISHED = Flaw(
    "holds more audio than its header states, as if its recorder was interrupted; its real length is used",
    "Check that the transcript covers all of the audio.",
)
CANCELLING = Flaw(
    "has channels that cancel when they are mixed, as they have opposite phase; only one channel is used",
    "To choose the channel, give the manifest a `channel` column.",
)

_seen: defaultdict[Flaw, set[int]] = defaultdict(set)
"""Hashes, which take less memory than the paths of a whole corpus."""


def warn_once(source: str, flaw: Flaw) -> None:
    """Training reads a file in every epoch, and a whole corpus may share a flaw."""
    seen = _seen[flaw]
    if hash(source) not in seen and (is_counting() or len(seen) < _NAMED_FILES):
        seen.add(hash(source))
        more = " `descant data check` names any further ones." * (len(seen) == _NAMED_FILES and not is_counting())
        warn_of(source, f"{source} {flaw.cause}. {flaw.remedy}{more}", flaw.cause)
