"""A model that holds the parts of its encoder and heads directly, so that each decides its tensors' names."""

from collections.abc import Mapping
from typing import Generic, TypeVar

from torch import nn

from descant.errors import DescantError
from descant.models.encoders.base import Encoder

Kind = TypeVar("Kind", bound=Encoder)


class Assembly(nn.Module, Generic[Kind]):
    whole_encoder: Kind
    """Not to be confused with the part named `encoder`, which may be only its main network."""

    def __init__(self, encoder: Kind) -> None:
        super().__init__()
        # Assigning it would make it a submodule, and store its tensors a second time.
        vars(self)["whole_encoder"] = encoder
        self.mount(encoder.parts)
        if set(encoder.parameters()) - set(self.parameters()):
            raise DescantError(
                f"{type(encoder).__name__} has parameters outside its `parts`, which would never learn.",
                "Add their modules to `parts`, or leave `parts` as it is inherited.",
            )
        if set(encoder.buffers()) - set(self.buffers()):
            raise DescantError(
                f"{type(encoder).__name__} has buffers outside its `parts`, which would not follow it to a GPU.",
                "Add their modules to `parts`, `fbank` included, or leave `parts` as it is inherited.",
            )

    def mount(self, parts: Mapping[str, nn.Module]) -> None:
        for name, part in parts.items():
            if hasattr(self, name):
                raise DescantError(f"Two parts of the model are named {name}.", "Rename your encoder's part.")
            self.add_module(name, part)
