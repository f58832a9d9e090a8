"""All of a model's parameters in one buffer, so that a step costs a few operations and not a few for each tensor."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from descant.errors import DescantError

# Each tensor starts on a block. That keeps it aligned for matrix products, and gives each block a single owner.
BLOCK = 128


class FlatParameters:
    """Moves the parameters into `values` (blocks, BLOCK), of which they become views. The gaps hold zeros."""

    def __init__(self, parameters: Mapping[str, nn.Parameter]) -> None:
        self.names = [name for name, parameter in parameters.items() if parameter.numel()]
        self.parameters = [parameters[name] for name in self.names]
        odd = [name for name in self.names if parameters[name].dtype != torch.float32]
        if odd or not self.names:
            raise DescantError(
                f"The parameter {odd[0]} is not float32." if odd else "The model has no parameters.",
                "Build the model with float32 parameters; train.precision decides how it computes.",
            )
        device = self.parameters[0].device
        sizes = torch.tensor([parameter.numel() for parameter in self.parameters], device="cpu")
        blocks = (sizes + BLOCK - 1) // BLOCK
        self._starts = ((blocks.cumsum(0) - blocks) * BLOCK).tolist()
        self.sizes = sizes.to(device)
        self._blocks = blocks.to(device)
        self._owner = torch.repeat_interleave(blocks).to(device)
        self.values = torch.zeros(len(self._owner), BLOCK, device=device)
        for parameter, view in zip(self.parameters, self.views(self.values), strict=True):
            parameter.data = view.copy_(parameter.detach())

    def views(self, flat: Tensor) -> list[Tensor]:
        """Each parameter's part of a buffer that is laid out like `values`."""
        flat = flat.view(-1)
        return [
            flat[start : start + math.prod(parameter.shape)].view(parameter.shape)
            for start, parameter in zip(self._starts, self.parameters, strict=True)
        ]

    def sums(self, flat: Tensor) -> Tensor:
        """(blocks, BLOCK) to each tensor's sum (tensors,), added in a fixed order."""
        return self._block_sums_to_tensors(flat.sum(1))

    def square_sums(self, flat: Tensor) -> Tensor:
        return self._block_sums_to_tensors(torch.linalg.vector_norm(flat, dim=1).square_())

    def spread(self, per_tensor: Tensor) -> Tensor:
        """(tensors,) to (blocks, 1)."""
        return per_tensor[self._owner, None]

    def _block_sums_to_tensors(self, per_block: Tensor) -> Tensor:
        # Checking the lengths would read them back to the host.
        return torch.segment_reduce(per_block, "sum", lengths=self._blocks, unsafe=True)
