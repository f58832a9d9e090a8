"""The diarisation error rate (DER), by the rules of NIST's md-eval."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import Protocol

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array, diags

from descant.errors import DescantError

COLLAR = 0.25
MAX_SPEAKER_PAIRS = 10**7

Span = tuple[float, float]


class Spoken(Protocol):
    @property
    def speaker(self) -> str: ...
    @property
    def start(self) -> float: ...
    @property
    def end(self) -> float: ...


@dataclass(frozen=True)
class DiarisationErrors:
    """In seconds. A second in which two people speak counts twice."""

    scored: float = 0.0
    missed: float = 0.0
    false_alarm: float = 0.0
    confusion: float = 0.0

    def __add__(self, other: "DiarisationErrors") -> "DiarisationErrors":
        return DiarisationErrors(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @property
    def der(self) -> float:
        """In percent."""
        return 100 * (self.missed + self.false_alarm + self.confusion) / self.scored


def check_collar(collar: float) -> None:
    if not 0 <= collar < math.inf:
        raise DescantError(f"Cannot use a collar of {collar} s.", f"Give 0 or more seconds; {COLLAR} is usual.")


def der_figures(
    reference: Mapping[str, Sequence[Spoken]],
    output: Mapping[str, Sequence[Spoken]],
    uem: Mapping[str, Sequence[Span]] | None = None,
    collar: float = COLLAR,
    skip_overlap: bool = False,
) -> dict[str, float | str]:
    """The DER and its three parts in percent, over the recordings of `reference`, with the settings of the scoring."""
    check_collar(collar)
    total = DiarisationErrors()
    for name, turns in reference.items():
        total += count_errors(turns, output.get(name, ()), (uem or {}).get(name), collar, skip_overlap)
    if not total.scored:
        raise DescantError(
            "The reference has no speech to score, so there is no DER.",
            "Check that it has SPEAKER lines, and that the collar and the UEM file leave some of their time.",
        )
    return {
        "der": total.der,
        **{part: 100 * getattr(total, part) / total.scored for part in ("missed", "false_alarm", "confusion")},
        "scored_seconds": total.scored,
        "recordings": len(reference),
        "collar": float(collar),
        "overlap": "skipped" if skip_overlap else "scored",
    }


def count_errors(
    reference: Sequence[Spoken],
    output: Sequence[Spoken],
    uem: Sequence[Span] | None = None,
    collar: float = COLLAR,
    skip_overlap: bool = False,
) -> DiarisationErrors:
    """Of one recording. `collar` seconds on each side of every reference boundary are not scored.

    Without `uem`, the time from the first start to the last end of the reference is scored.
    """
    reference = [turn for turn in reference if turn.end > turn.start]
    boundaries = [time for turn in reference for time in (turn.start, turn.end)]
    if uem is None:
        uem = [(min(boundaries), max(boundaries))] if reference else []
    collars = [(time - collar, time + collar) for time in boundaries]
    # Nothing changes between two neighbours of `times`.
    times = np.unique([*uem, *collars, *((turn.start, turn.end) for turn in (*reference, *output))]).astype(float)
    if len(times) < 2:
        return DiarisationErrors()
    true, found = _activity(reference, times), _activity(output, times)
    if true.shape[0] * found.shape[0] > MAX_SPEAKER_PAIRS:
        raise DescantError(
            f"One recording has {true.shape[0]:,} reference speakers and {found.shape[0]:,} output speakers, "
            f"and at most {MAX_SPEAKER_PAIRS:,} pairs are compared.",
            "Check that the eighth field of the RTTM lines names the speaker, and not the turn.",
        )
    seconds = np.diff(times) * _covered(uem, times)
    # md-eval pairs the speakers before it removes collars and overlap.
    rows, columns = linear_sum_assignment((true @ diags(seconds) @ found.T).toarray(), maximize=True)
    in_true, in_found, correct = true.sum(0), found.sum(0), (true[rows] * found[columns]).sum(0)
    seconds *= ~_covered(collars, times) & ~(skip_overlap & (in_true > 1))
    common = np.minimum(in_true, in_found)
    counts = in_true, in_true - common, in_found - common, common - correct
    return DiarisationErrors(*(float(count @ seconds) for count in counts))


def _covered(spans: Iterable[Span], times: np.ndarray) -> np.ndarray:
    """Whether each interval between `times` lies in any of the spans."""
    starts, ends = np.sort(np.reshape(list(spans), (-1, 2)), axis=0).T
    return np.searchsorted(starts, times[:-1], "right") > np.searchsorted(ends, times[:-1], "right")


def _activity(turns: Sequence[Spoken], times: np.ndarray) -> csr_array:
    """(speakers, intervals), with 1 where one speaks. A speaker's own turns may overlap, and then count once."""
    rows: dict[str, int] = {}
    reached: dict[str, int] = {}
    cells = [np.zeros((2, 0), int)]
    for turn in sorted(turns, key=lambda turn: turn.start):
        first, last = np.searchsorted(times, (turn.start, turn.end)).tolist()
        intervals = np.arange(max(first, reached.get(turn.speaker, 0)), last)
        reached[turn.speaker] = max(last, reached.get(turn.speaker, 0))
        cells.append(np.stack([np.full_like(intervals, rows.setdefault(turn.speaker, len(rows))), intervals]))
    places = np.concatenate(cells, axis=1)
    return csr_array((np.ones(places.shape[1]), tuple(places)), shape=(max(1, len(rows)), len(times) - 1))
