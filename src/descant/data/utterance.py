"""The one row that every manifest form reduces to."""

from dataclasses import dataclass

DOWNMIX = -1


@dataclass(frozen=True, kw_only=True, slots=True)
class Utterance:
    """A stretch of one audio file, with its labels.

    `offset` and `duration` are seconds on the axis that the manifest declares, which is the file played at `speed`:
    the file itself is read from `offset * speed` for `duration * speed` seconds.
    """

    id: str
    source: str
    duration: float
    offset: float = 0.0
    channel: int = DOWNMIX
    speed: float = 1.0
    volume: float = 1.0
    text: str = ""
    speaker: str = ""
