"""What a recogniser can do."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from descant.api.loaded import Audio, LoadedModel, open_file
from descant.data.audio import AudioError
from descant.data.index import Utterance
from descant.tasks.prediction import check_length, predict_waveforms
from descant.tasks.recognition import Recognition
from descant.tasks.transcript import Transcript


class Transcribing(LoadedModel):
    def transcribe(self, audio: Audio, sample_rate: int | None = None) -> Transcript:
        """A file, or mono samples in [-1, 1] or as int16, at `sample_rate` or else the model's."""
        if not isinstance(audio, np.ndarray | Tensor):
            (result,) = self.transcribe_files([audio])
            if isinstance(result, AudioError):
                raise result
            return result
        waveform = self._waveform(audio, sample_rate)
        check_length("The audio", len(waveform) / self.sample_rate)
        return predict_waveforms(self._recognition(), [waveform], self.device)[0]

    def transcribe_files(self, paths: Sequence[str | Path]) -> list[Transcript | AudioError]:
        """In batches. A file that cannot be read has its error in its place, and does not stop the others."""
        self._recognition()
        opened = [open_file(path) for path in paths]
        results = iter(self._predict([each for each in opened if isinstance(each, Utterance)]))
        return [next(results) if isinstance(each, Utterance) else each for each in opened]

    @torch.no_grad()
    def encode(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Features (N, T, bins) and their lengths (N,) to the encoder's output (N, T', D) and its lengths."""
        features = torch.as_tensor(features, dtype=torch.float32, device=self.device)
        return self._recognition().model.encode(features, torch.as_tensor(lengths, device=self.device))

    def _recognition(self) -> Recognition:
        return self._task_as(Recognition, "a recogniser")
