"""One recorded micro-batch for each planned shape, and the fixed tensors through which a batch reaches it."""

import logging
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from descant import pulse
from descant.controls import Controls
from descant.data.batch import Batch
from descant.data.upload import pinned_for
from descant.device_errors import is_out_of_memory
from descant.training.graphs.recorder import Recorder

logger = logging.getLogger(__name__)

Parts = dict[str, Tensor]
Layout = tuple[tuple[str, torch.Size, torch.dtype], ...]
"""The tensors that a micro-batch consists of, its controls included. Each layout needs its own graph."""


class CannotReplay(RuntimeError):
    """Says what the task does that a replay would not repeat."""


class _HostOnly:
    """Takes the place of a value that is different in every micro-batch, but is no tensor."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _refuse(self, *_: object) -> NoReturn:
        raise CannotReplay(f"it uses `{self._name}`, which only the host has")

    # Other operators are undefined, and so raise by themselves.
    __iter__ = __len__ = __getitem__ = __float__ = __bool__ = __eq__ = __str__ = _refuse


class Graphs:
    """Runs `accumulate` on a micro-batch: from a recording once there is one, and otherwise eagerly."""

    def __init__(
        self, accumulate: Callable[[Batch, Controls], Parts], model: nn.Module, device: torch.device, spare_bytes: int
    ) -> None:
        self._accumulate, self._model, self._device, self._spare_bytes = accumulate, model, device, spare_bytes
        self._kept_alive: list[Tensor] = []
        self._recorder: Recorder | None = None
        self._recorded: dict[Layout, tuple[dict[str, Tensor], Callable[[], Parts]]] = {}
        self._has_warned = False

    def __len__(self) -> int:
        return len(self._recorded)

    def run(self, batch: Batch, controls: np.ndarray) -> Parts:
        """A replay draws from the device's generator as it is seeded now. Its result lasts until the next call."""
        if recorded := self._recorded.get(layout_of(batch, controls)):
            pulse.beat("replaying a graph")
            inputs, replay = recorded
            for name, source in batch.tensors().items():
                inputs[name].copy_(source, non_blocking=True)
            inputs["controls"].copy_(pinned_for(self._device, torch.from_numpy(controls)), non_blocking=True)
            return replay()
        if self._recorded and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "Some steps run eagerly, and so more slowly: `draw` does not always give the same number of values."
            )
        return self._accumulate(batch.to(self._device), Controls.on(self._device, controls))

    def rehearse(self, batch: Batch, controls: np.ndarray, recorder: Recorder) -> None:
        """Run eagerly under the rules of a capture. Unlike a capture that fails, this can break nothing."""
        inputs = batch.to(self._device).tensors() | {"controls": torch.from_numpy(controls).to(self._device)}
        with recorder.forbidding_host_reads():
            self._without_the_host(inputs)

    def record(self, layouts: Sequence[Layout], recorder: Recorder) -> None:
        """Each layout must have run eagerly before. If this raises, call `release`."""
        self._recorder = recorder
        self.release()
        most: dict[tuple[str, torch.dtype], int] = {}
        for name, shape, dtype in (entry for layout in layouts for entry in layout):
            most[name, dtype] = max(most.get((name, dtype), 0), math.prod(shape))
        # One graph runs at a time, so all read the same memory.
        shared = {name: torch.zeros(size, dtype=dtype, device=self._device) for (name, dtype), size in most.items()}
        # Held while the graphs claim their memory, so that it is free afterwards; a batch is uploaded as another runs.
        spare_bytes = self._spare_bytes + 2 * sum(tensor.nbytes for tensor in shared.values())
        spare = torch.empty(spare_bytes, dtype=torch.uint8, device=self._device)
        for layout in layouts:
            pulse.beat("capturing the CUDA graphs")
            inputs = {name: shared[name][: math.prod(shape)].view(shape) for name, shape, _ in layout}
            self._recorded[layout] = inputs, recorder.record(partial(self._without_the_host, inputs))
        del spare
        # A module may later replace a table that the graphs read, say with a longer one for a dev utterance.
        attributes = (value for module in self._model.modules() for value in vars(module).values())
        self._kept_alive = [value for value in (*self._model.buffers(), *attributes) if isinstance(value, Tensor)]

    def release(self) -> None:
        self._recorded.clear()
        self._kept_alive.clear()
        if self._recorder:
            self._recorder.release()

    def leave_room(self) -> bool:
        """Whether there are graphs, and as much memory is free beside them as they hold."""
        return bool(self._recorded and self._recorder and not self._recorder.is_crowded())

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """For other work on the device, which cannot use the graphs' memory while they exist."""
        layouts, recorder = list(self._recorded), self._recorder
        if not (layouts and recorder):
            yield
            return
        self.release()
        yield
        try:
            self.record(layouts, recorder)
            return
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            logger.warning("The CUDA graphs no longer fit the device's memory, so steps run eagerly and more slowly.")
        self.release()

    def _without_the_host(self, inputs: Mapping[str, Tensor]) -> Parts:
        fields: dict[str, Any] = {**inputs, "ids": _HostOnly("batch.ids"), "seconds": _HostOnly("batch.seconds")}
        controls, before = Controls(None, fields.pop("controls")), _host_generators(self._device)
        parts = self._accumulate(Batch(**fields), controls)
        for name, state in _host_generators(self._device).items():
            if state != before[name]:
                raise CannotReplay(f"it draws from {name}, whose numbers would be the same in every replay")
        return parts


def layout_of(batch: Batch, controls: np.ndarray) -> Layout:
    tensors = batch.tensors() | {"controls": torch.from_numpy(controls)}
    return tuple((name, tensor.shape, tensor.dtype) for name, tensor in tensors.items())


def _host_generators(device: torch.device) -> dict[str, object]:
    numpy_state = tuple(part.tobytes() if isinstance(part, np.ndarray) else part for part in np.random.get_state())
    states: dict[str, object] = {"Python's generator": random.getstate(), "NumPy's generator": numpy_state}
    if device.type != "cpu":
        states["torch's CPU generator"] = torch.get_rng_state().tolist()
    return states
