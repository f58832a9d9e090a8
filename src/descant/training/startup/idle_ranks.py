"""What to say where the number of ranks does not divide a step's micro-batches."""

import logging
import math

from descant.data.plan import Planner
from descant.data.plan.crops import MIN_ROWS, CropPlanner
from descant.data.plan.text import TextPlanner

logger = logging.getLogger(__name__)

SAME_SIZE = 0.05
"""Crops come whole, so a step may have to change by this share."""


def warn_of_idle_ranks(planner: Planner | CropPlanner, ranks: int, sample_rate: int) -> None:
    per_step = planner.settings.per_step
    if not per_step % ranks:
        return
    rounds = math.ceil(per_step / ranks)
    suits, enough = rounds * ranks, math.ceil(per_step / rounds)
    words = [f"With batch.per_step={per_step}, the {ranks} ranks are idle {1 - per_step / suits:.0%} of the time."]
    if enough < ranks:
        words.append(f"The run would be as fast on {enough}.")
    if seconds := _smaller_micro_batch(planner, per_step / suits, sample_rate):
        size = f"batch.tokens={seconds:.0f}" if isinstance(planner, TextPlanner) else f"batch.seconds={seconds:g}"
        words.append(f"In a new run, batch.per_step={suits} {size} keeps all ranks busy, and keeps the size of a step.")
    else:
        words.append(f"A step of this size cannot be cut into {suits} micro-batches.")
    logger.warning("%s", " ".join(words))


def _smaller_micro_batch(planner: Planner | CropPlanner, share: float, sample_rate: int) -> float | None:
    """The `batch.seconds` for that share of a micro-batch, unless the rows do not fit it."""
    row_seconds = max(shape.samples for shape in planner.shapes) / sample_rate
    if isinstance(planner, CropPlanner):
        rows = planner.shapes[0].rows * share
        fits = round(rows) >= MIN_ROWS and math.isclose(round(rows), rows, rel_tol=SAME_SIZE)
        return round(rows) * row_seconds if fits else None
    seconds = float(f"{planner.seconds * share:.3g}")
    return seconds if seconds >= row_seconds else None
