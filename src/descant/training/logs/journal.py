"""What rank 0 writes as training goes: `metrics.jsonl`, TensorBoard events and the progress bar."""

import json
import logging
import math
import sys
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from descant.files import explain_write_errors, write_atomically
from descant.messages import guarded
from descant.settings import flatten
from descant.storage.layout import RunFolder
from descant.storage.metrics import read_metrics

logger = logging.getLogger(__name__)


class Journal:
    def __init__(self, folder: RunFolder, after_step: int, total_steps: int) -> None:
        from descant.training.logs.events import EventFile  # Slow to import, and only rank 0 needs it.

        self._path = folder.metrics
        # Steps after the checkpoint are about to be done again, and each step appears once.
        kept = [entry for entry in read_metrics(self._path) if 0 < entry["step"] <= after_step]
        write_atomically(self._path, "".join(json.dumps(entry) + "\n" for entry in kept))
        self._board = EventFile(folder.path, after_step + 1)
        console = Console(file=guarded(sys.stderr))
        self._bar = Progress(
            TextColumn("step"),
            MofNCompleteColumn(),
            BarColumn(),
            TextColumn("{task.description}"),
            TimeRemainingColumn(),
            console=console,
            disable=not console.is_terminal,
            transient=True,
            refresh_per_second=2,
            speed_estimate_period=300,
        )
        self._task = self._bar.add_task("", total=total_steps, completed=after_step)
        if console.is_terminal:
            self._bar.start()

    def write(self, step: int, **values: Any) -> None:
        with explain_write_errors(self._path), self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"step": step, **_without_non_finite(values)}) + "\n")
        scalars = {name: value for name, value in flatten(values).items() if isinstance(value, int | float)}
        with explain_write_errors(self._board.path):
            self._board.write(step, {name.replace(".", "/"): value for name, value in scalars.items()})

    def show(self, step: int, loss: float, throughput: float, unit: str) -> None:
        description = f"loss {loss:.3f}  {throughput:,.0f} {unit}"
        self._bar.update(self._task, completed=step, description=description)

    def close(self) -> None:
        if not self._bar.disable:
            self._bar.stop()


def _without_non_finite(values: dict[str, Any]) -> dict[str, Any]:
    """JSON has no NaN."""
    return {
        name: _without_non_finite(value) if isinstance(value, dict) else value
        for name, value in values.items()
        if not isinstance(value, float) or math.isfinite(value)
    }
