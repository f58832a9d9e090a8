"""Whether stored tensors fit a model. Loading, resuming, --init and importing all ask here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from torch import Tensor

from descant.errors import DescantError

NAMED_FAULTS = 10


@dataclass(frozen=True)
class Fit:
    """A caller that can do without some tensors takes them out of `missing` or `surplus` before it calls `require`."""

    shared: Sequence[str]
    missing: Sequence[str]
    """The model has them, and the file does not."""
    surplus: Sequence[str]
    unusable: Sequence[str]
    """A line for each shared tensor that cannot take the place of the model's."""

    @classmethod
    def of(cls, stored: Mapping[str, Tensor], wanted: Mapping[str, Tensor], *, finite: bool = False) -> Self:
        """`finite` also looks at the values. That is for foreign files, as a task's own constants may be infinite."""
        shared = [name for name in wanted if name in stored]
        return cls(
            shared,
            [name for name in wanted if name not in stored],
            [name for name in stored if name not in wanted],
            [f"{name} {fault}" for name in shared if (fault := _fault(stored[name], wanted[name], finite))],
        )

    def require(self, problem: str, remedy: str) -> None:
        faults = [
            *self.unusable,
            *(f"{name} is missing" for name in self.missing),
            *(f"{name} is not a tensor of this model" for name in self.surplus),
        ]
        if faults:
            more = [f"and {len(faults) - NAMED_FAULTS} more"] if len(faults) > NAMED_FAULTS else []
            raise DescantError("\n  ".join([problem, *faults[:NAMED_FAULTS], *more]), remedy)


def _fault(stored: Tensor, wanted: Tensor, finite: bool) -> str | None:
    if stored.shape != wanted.shape:
        return f"is shaped {tuple(stored.shape)}, not {tuple(wanted.shape)}"
    if finite and wanted.is_floating_point() and not (stored.is_floating_point() and stored.isfinite().all()):
        return "does not hold finite floating-point numbers"
    return None
