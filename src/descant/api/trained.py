"""A trained model in use."""

from pathlib import Path

from descant.api.loaded import choose_device
from descant.api.transcription import Transcribing
from descant.data.index import Index

__all__ = ["TrainedModel", "choose_device"]


class TrainedModel(Transcribing):
    def evaluate(self, manifest: str | Path) -> dict[str, float]:
        """The task's figures, such as "wer" and "cer" in percent."""
        utterances = list(Index.open(Path(manifest)))
        return self.task.score(utterances, self._predict_all(utterances, manifest)).metrics
