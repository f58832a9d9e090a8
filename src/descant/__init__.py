"""Train speech models on one GPU or many, with the same result. Start with `train` and `load`."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from descant.api import compare, download, estimate_lm, import_checkpoint, info, label, load, presets, report, train
    from descant.api.labelling import Labels
    from descant.api.ngrams import EstimatedLm
    from descant.api.runs import Event, TrainedRun
    from descant.api.trained import TrainedModel
    from descant.data.audio import AudioError
    from descant.errors import DescantError, RunFailure
    from descant.inference.identification import Identification
    from descant.inference.speakers import Verification
    from descant.inference.streaming import Session
    from descant.inference.voices import Voices
    from descant.transcripts.alignment import Alignment, Segment
    from descant.transcripts.subtitles import to_srt, to_vtt
    from descant.transcripts.transcript import Alternative, RankedTranscript, Transcript, Word
    from descant.transcripts.turns import Diarisation, Turn

__version__ = "0.1.0"
__all__ = [
    "Alignment",
    "Alternative",
    "AudioError",
    "DescantError",
    "Diarisation",
    "EstimatedLm",
    "Event",
    "Identification",
    "Labels",
    "RankedTranscript",
    "RunFailure",
    "Segment",
    "Session",
    "TrainedModel",
    "TrainedRun",
    "Transcript",
    "Turn",
    "Verification",
    "Voices",
    "Word",
    "compare",
    "download",
    "estimate_lm",
    "import_checkpoint",
    "info",
    "label",
    "load",
    "presets",
    "report",
    "to_srt",
    "to_vtt",
    "train",
]

_HOMES = {
    "api.runs": ("TrainedRun", "Event"),
    "api.trained": ("TrainedModel",),
    "inference.streaming": ("Session",),
    "transcripts.transcript": ("Transcript", "Word", "RankedTranscript", "Alternative"),
    "transcripts.subtitles": ("to_srt", "to_vtt"),
    "transcripts.alignment": ("Alignment", "Segment"),
    "inference.speakers": ("Verification",),
    "inference.voices": ("Voices",),
    "inference.identification": ("Identification",),
    "transcripts.turns": ("Diarisation", "Turn"),
    "api.labelling": ("Labels",),
    "api.ngrams": ("EstimatedLm",),
    "errors": ("DescantError", "RunFailure"),
    "data.audio": ("AudioError",),
}
"""The module of each name that is not a function of `descant.api`."""


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:  # So that a type checker still finds a mistyped name.

    def __getattr__(name: str) -> Any:
        # Lazy, so that `descant --help` does not import torch and `descant.rnnt` does not import the trainer.
        if name in __all__:
            import importlib

            home = next((module for module, names in _HOMES.items() if name in names), "api")
            return getattr(importlib.import_module(f"descant.{home}"), name)
        raise AttributeError(f"module 'descant' has no attribute {name!r}")
