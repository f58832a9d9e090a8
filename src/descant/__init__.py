"""Train speech models on one GPU or many, with the same result."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from descant.api import import_checkpoint, label, load, train
    from descant.api.ngrams import estimate_lm

__version__ = "0.1.0"
__all__ = ["estimate_lm", "import_checkpoint", "label", "load", "train"]
# These import what `train` must leave to its ranks.
_MODULES = {"estimate_lm": "descant.api.ngrams"}


def __getattr__(name: str) -> Any:
    # Lazy, so that `descant --help` does not import torch and `descant.rnnt` does not import the trainer.
    if name in __all__:
        import importlib

        return getattr(importlib.import_module(_MODULES.get(name, "descant.api")), name)
    raise AttributeError(f"module 'descant' has no attribute {name!r}")
