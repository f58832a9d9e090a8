"""Train speech models on one GPU or many, with the same result."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from descant.api import compare, download, estimate_lm, import_checkpoint, info, label, load, presets, report, train

__version__ = "0.1.0"
__all__ = [
    "compare",
    "download",
    "estimate_lm",
    "import_checkpoint",
    "info",
    "label",
    "load",
    "presets",
    "report",
    "train",
]


def __getattr__(name: str) -> Any:
    # Lazy, so that `descant --help` does not import torch and `descant.rnnt` does not import the trainer.
    if name in __all__:
        import importlib

        return getattr(importlib.import_module("descant.api"), name)
    raise AttributeError(f"module 'descant' has no attribute {name!r}")
