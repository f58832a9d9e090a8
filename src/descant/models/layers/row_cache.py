"""Remembering what a frozen network made of each waveform, so that it hears each only once."""

import hashlib
import logging
from collections.abc import Callable

import torch
from torch import Tensor

from descant import pulse

logger = logging.getLogger(__name__)


class RowCache:
    """It goes by the samples themselves, so it is right under any augmentation and never changes a result.

    Nothing is evicted: every epoch visits everything once, so no newcomer is worth more than a resident.
    """

    def __init__(self, size_bytes: int) -> None:
        self._free_bytes = size_bytes
        self._results: dict[tuple[bytes, bool], Tensor] = {}

    def get(self, samples: Tensor, compute: Callable[[Tensor], Tensor]) -> Tensor:
        """`samples` are on the CPU, and `compute` depends on nothing else but autocast."""
        key = hashlib.sha256(samples.contiguous().numpy().data).digest(), torch.is_autocast_enabled("cpu")
        if key in self._results:
            return self._results[key]
        result = compute(samples)
        pulse.beat()
        if self._free_bytes > 0:
            self._results[key] = result
            self._free_bytes -= result.nbytes
            if self._free_bytes <= 0:
                logger.warning(
                    "speed.cache_mb is used up, so the frozen network runs again on the uncached audio in each "
                    "epoch. Raise speed.cache_mb, or give fewer augment.speeds. Audio with noise, reverberation or "
                    "margins differs each time, so the cache does not help it."
                )
        return result
