"""What a recogniser can do."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from descant.api.loaded import Audio, LoadedModel, open_file
from descant.data.audio import AudioError, read_blocks
from descant.data.index import Utterance
from descant.tasks.prediction import PieceLimits, in_groups, predict_waveforms, transcribe_in_pieces
from descant.tasks.recognition import Recognition
from descant.tasks.streaming import Session
from descant.tasks.transcript import Transcript

BLOCK_SECONDS = 10


class Transcribing(LoadedModel):
    def transcribe(self, audio: Audio, sample_rate: int | None = None) -> Transcript:
        """A file, or mono samples in [-1, 1] or as int16, at `sample_rate` or else the model's. Of any length."""
        if not isinstance(audio, np.ndarray | Tensor):
            (result,) = self.transcribe_files([audio])
            if isinstance(result, AudioError):
                raise result
            return result
        task, waveform = self._writer(), self._waveform(audio, sample_rate)
        limits = PieceLimits.suiting(self.facts.get("longest_seconds"))
        if len(waveform) <= limits.whole * self.sample_rate:
            return predict_waveforms(task, [waveform], self.device)[0]
        size = BLOCK_SECONDS * self.sample_rate
        blocks = (waveform[start : start + size] for start in range(0, len(waveform), size))
        return transcribe_in_pieces(task, blocks, self.sample_rate, self.device, limits.piece)

    def transcribe_files(self, paths: Sequence[str | Path]) -> list[Transcript | AudioError]:
        """In batches. A file that cannot be read has its error in its place, and does not stop the others."""
        return list(self.transcribe_each(paths))

    def transcribe_each(self, paths: Iterable[str | Path], stream: bool = False) -> Iterator[Transcript | AudioError]:
        """The same, each result as soon as it is ready. With `stream`, every file goes through a session."""
        self._writer()
        opened = map(open_file, paths)
        if stream:
            self.stream()  # A model that cannot stream is refused before any file is blamed.
            yield from (self._streamed(each) if isinstance(each, Utterance) else each for each in opened)
            return
        for group in in_groups(opened, lambda each: each.duration if isinstance(each, Utterance) else 0, self.device):
            results = iter(self._predict([each for each in group if isinstance(each, Utterance)]))
            yield from (next(results) if isinstance(each, Utterance) else each for each in group)

    def stream(self) -> Session:
        """A session of a causal model, which takes audio piece by piece with `accept` and ends with `finish`."""
        return Session(self._writer(), self.device)

    @torch.no_grad()
    def encode(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Features (N, T, bins) and their lengths (N,) to the encoder's output (N, T', D) and its lengths."""
        features = torch.as_tensor(features, dtype=torch.float32, device=self.device)
        return self._recognition().model.encode(features, torch.as_tensor(lengths, device=self.device))

    def _streamed(self, utterance: Utterance) -> Transcript | AudioError:
        session = self.stream()
        try:
            for block in read_blocks(utterance, self.sample_rate, BLOCK_SECONDS):
                session.accept(block)
        except AudioError as error:
            return error
        return session.finish()

    def _recognition(self) -> Recognition:
        return self._task_as(Recognition, "a recogniser")

    def _writer(self) -> Recognition:
        """A recogniser that knows what its tokens spell."""
        task = self._recognition()
        task.tokenizer.require_text()
        return task
