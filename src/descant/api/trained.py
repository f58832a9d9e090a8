"""A trained model in use."""

from pathlib import Path

from descant.api.exporting import Exporting
from descant.api.loaded import choose_device
from descant.api.speakers import Verifying
from descant.api.transcription import Transcribing
from descant.data.index import Index
from descant.tasks.speaker import Speaker
from descant.tasks.transcript_errors import write_error_report

__all__ = ["TrainedModel", "choose_device"]


class TrainedModel(Transcribing, Verifying, Exporting):
    def evaluate(
        self, manifest: str | Path, trials: str | Path | None = None, *, errors: str | Path | None = None
    ) -> dict[str, float]:
        """The task's figures, such as "wer" and "cer", or "eer", in percent.

        A speaker model is scored on `trials` if they are given. A recogniser can write its aligned `errors` to a file.
        """
        tokenizer = self._recognition().tokenizer if errors else None
        if trials or isinstance(self.task, Speaker):
            return self.score_trials(manifest, trials).figures
        utterances = list(Index.open(Path(manifest)))
        predictions = self._predict_all(utterances, manifest)
        if errors and tokenizer:
            write_error_report(Path(errors), utterances, [each.text for each in predictions], tokenizer)
        return self.task.score(utterances, predictions).metrics
