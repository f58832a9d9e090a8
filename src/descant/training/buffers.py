"""State that a forward pass changes, such as BatchNorm's running statistics, kept alike on all ranks."""

import torch
from torch import Tensor, nn


class SharedBuffers:
    """Each micro-batch starts from the step's values. Their changes are averaged by count if the step is accepted."""

    def __init__(self, model: nn.Module) -> None:
        stored = model.state_dict().keys()
        self.live = {name: buffer for name, buffer in model.named_buffers() if name in stored}
        self._model = model
        self._at_start = {name: buffer.clone() for name, buffer in self.live.items()}
        self._sizes = [buffer.numel() for buffer in self.live.values()]
        self.size = sum(self._sizes)

    def begin_step(self) -> None:
        for name, buffer in self.live.items():
            self._at_start[name].copy_(buffer)

    def move_changes_to(self, changes: Tensor, count: Tensor) -> None:
        """Add what a micro-batch changed, times its count, to `changes` (size,), and undo it."""
        for (name, start), change in zip(self._at_start.items(), changes.split(self._sizes), strict=False):
            now = self._model.get_buffer(name)
            difference = now.float() - start.float() if now.dtype == torch.bool else now - start
            # Compared first, because a constant may be infinite.
            change += (torch.where(now == start, 0, difference) * count).flatten()
        self.undo()

    def undo(self) -> None:
        for name, buffer in self.live.items():
            # A module may have replaced its buffer instead of changing it.
            owner, _, attribute = name.rpartition(".")
            setattr(self._model.get_submodule(owner), attribute, buffer.copy_(self._at_start[name]))

    def apply(self, mean_changes: Tensor, accept: Tensor) -> None:
        for buffer, change in zip(self.live.values(), mean_changes.split(self._sizes), strict=False):
            change = torch.where(accept, change, 0).view_as(buffer)
            buffer.copy_(buffer + (change if buffer.is_floating_point() else change.round().long()))
