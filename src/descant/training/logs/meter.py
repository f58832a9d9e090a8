"""Speed, padding and waiting for data, between two lines of the log."""

import time
from typing import Any

import numpy as np

from descant.cluster.group import Group
from descant.data.plan import Step
from descant.data.plan.crops import Crops


class Meter:
    """Of a corpus of text, the seconds of audio are tokens."""

    def __init__(self, durations: np.ndarray, sample_rate: int, key: str = "audio_seconds_per_second") -> None:
        self._durations, self._sample_rate, self._key = durations, sample_rate, key
        self._restart()

    def count(self, planned: Step, waited_seconds: float) -> None:
        """The plan tells what all ranks had, so nothing needs exchanging."""
        self._steps += 1
        self._waited_seconds += waited_seconds
        for micro_batch in planned.micro_batches:
            padded = planned.shape.rows * planned.shape.samples / self._sample_rate
            whole = self._durations[micro_batch.utterances] / micro_batch.speeds
            added = micro_batch.added_samples / self._sample_rate
            self._audio_seconds += padded if isinstance(micro_batch, Crops) else float(whole.sum()) + added
            self._padded_seconds += padded

    @property
    def audio_seconds_per_second(self) -> float:
        return self._audio_seconds / (time.perf_counter() - self._began)

    def take(self, group: Group) -> dict[str, Any]:
        """The figures since the last call. All ranks must call it."""
        elapsed = time.perf_counter() - self._began
        figures = {
            self._key: self._audio_seconds / elapsed,
            "step_seconds": elapsed / self._steps,
            "padding_percent": max(0.0, 100 * (1 - self._audio_seconds / self._padded_seconds)),
            "waiting_percent": group.gather(round(100 * self._waited_seconds / elapsed, 1)),
        }
        self._restart()
        return figures

    def _restart(self) -> None:
        self._began = time.perf_counter()
        self._steps = 0
        self._audio_seconds = self._padded_seconds = self._waited_seconds = 0.0
