"""What `descant import` asks of an importer, which only translates."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from torch import Tensor

from descant.settings import flatten
from descant.storage.layout import read_json


@dataclass(frozen=True)
class Source:
    path: Path
    """The checkpoint's file, beside which others may lie."""
    checkpoint: Mapping[Any, Any]
    """The tensors, and whatever options are recorded with them."""
    tokens: Path | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """The user's settings, by section and as yet unchecked, for what shapes cannot tell."""

    @property
    def given_names(self) -> Collection[str]:
        """The dotted names of the user's settings."""
        return flatten(self.overrides).keys()

    def given(self, section: str) -> Mapping[str, Any]:
        values = self.overrides.get(section)
        return values if isinstance(values, Mapping) else {}

    def beside(self, name: str) -> dict[str, Any]:
        """The JSON file of this name in the checkpoint's folder, or nothing."""
        return read_json(file) if (file := self.path.with_name(name)).is_file() else {}


@dataclass(frozen=True)
class Converted:
    task: str
    settings: Mapping[str, Mapping[str, Any]]
    """The sections that the checkpoint decides. The user's overrides are laid over them."""
    tensors: Mapping[str, Tensor]
    """By descant's names. Whole parts that the model lacks are left out, with a warning."""
    write_files: Callable[[Path], None]
    """Writes what the task's `prepare` would have."""
    remedy: str
    """What to do if the tensors do not fit."""
    may_start_afresh: tuple[str, ...] = ()
    """Prefixes of the tensors that the model can do without until it is fine-tuned."""
    left_out: Sequence[str] = ()
    """The checkpoint's tensors that have no counterpart, even if descant has a part of that name."""


class Importer(Protocol):
    """A module with these members."""

    NETWORK: str
    """What it imports, for messages."""
    USUAL_FILES: str
    """What such checkpoints are called, for messages."""
    FILE_IN_FOLDER: str | None
    """The checkpoint to take if the user gives a folder."""

    def recognises(self, source: Source) -> bool: ...

    def convert(self, source: Source) -> Converted: ...
