"""Copies to a GPU that run beside its work on the micro-batch before."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from descant.data.batch import Batch


def pinned_for(device: torch.device, tensor: Tensor) -> Tensor:
    """Only a copy from pinned memory is sure not to make the host wait for a GPU."""
    return tensor.pin_memory() if device.type == "cuda" else tensor


class Uploader:
    """Holds one batch on the device beyond the one in use."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._sent: Batch | None = None
        self._copy: Batch | None = None

    def take(self, batch: Batch, then: Batch | None) -> Batch:
        """`batch` on the device. The copy of `then` begins when the work that is queued so far has ended."""
        if self._stream is None:
            return batch.to(self._device)
        main = torch.cuda.current_stream(self._device)
        main.wait_stream(self._stream)
        ready = self._copy if self._copy and self._sent is batch else batch.to(self._device)
        self._sent = self._copy = None
        if then is not None:
            # The memory belongs to the main stream. As each stream waits for the other, it needs no `record_stream`.
            sources = then.tensors()
            targets: dict[str, Any] = {name: torch.empty_like(t, device=self._device) for name, t in sources.items()}
            self._stream.wait_stream(main)
            with torch.cuda.stream(self._stream):
                for name, target in targets.items():
                    target.copy_(sources[name], non_blocking=True)
            self._sent, self._copy = then, dataclasses.replace(then, **targets)
        return ready
