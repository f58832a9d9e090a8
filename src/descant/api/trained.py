"""A trained model in use."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from descant.data.audio import AudioError, resample, whole_file
from descant.data.index import Index, Utterance
from descant.errors import DescantError
from descant.settings import flatten
from descant.tasks.prediction import BATCH_SECONDS, batch_rows, check_length, predict, predict_waveforms
from descant.tasks.recognition import Recognition
from descant.tasks.transcript import Transcript
from descant.training.checkpoints import find_model
from descant.training.model_folder import Model

NAMED_FAILURES = 10


def choose_device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        if device.type not in BATCH_SECONDS:
            raise RuntimeError("only the CPU and CUDA are supported")
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise DescantError(
            f"The device {name!r} cannot be used with torch {torch.__version__}: {str(error).splitlines()[0]}",
            "Give cpu, cuda or cuda:N; `descant doctor` checks the cards.",
        ) from None
    return device


class TrainedModel:
    def __init__(self, path: Path, overrides: Mapping[str, Any], device: str | None, trust_task: bool) -> None:
        if fixed := [name for name in flatten(overrides) if not name.startswith("search.")]:
            raise DescantError(f"{fixed[0]} is fixed by training.", "Only search.* settings can be given here.")
        self.device = choose_device(device)
        stored = Model.load(find_model(path), trust_task=trust_task, search=overrides.get("search"))
        self.task, self.settings = stored.task, stored.settings
        self.sample_rate = stored.settings.features.sample_rate
        self.task.model.to(self.device).eval()

    def transcribe(self, audio: str | Path | np.ndarray | Tensor, sample_rate: int | None = None) -> Transcript:
        """A file, or mono samples in [-1, 1] or as int16, at `sample_rate` or else the model's."""
        if not isinstance(audio, np.ndarray | Tensor):
            (result,) = self.transcribe_files([audio])
            if isinstance(result, AudioError):
                raise result
            return result
        waveform = self._waveform(audio, self.sample_rate if sample_rate is None else sample_rate)
        return predict_waveforms(self._recognition(), [waveform], self.device)[0]

    def transcribe_files(self, paths: Sequence[str | Path]) -> list[Transcript | AudioError]:
        """In batches. A file that cannot be read has its error in its place, and does not stop the others."""
        self._recognition()
        opened = [_open(path) for path in paths]
        results = iter(self._predict([each for each in opened if isinstance(each, Utterance)]))
        return [next(results) if isinstance(each, Utterance) else each for each in opened]

    def evaluate(self, manifest: str | Path) -> dict[str, float]:
        """The task's figures, such as "wer" and "cer" in percent."""
        utterances = list(Index.open(Path(manifest)))
        results = self._predict(utterances)
        failures = [
            f"\n  {utterance.id!r}: {result.problem}"
            for utterance, result in zip(utterances, results, strict=True)
            if isinstance(result, AudioError)
        ]
        if failures:
            raise DescantError(
                f"{len(failures)} of the {len(utterances)} utterances in {manifest} cannot be decoded, "
                f"and a score without them would mislead:{''.join(failures[:NAMED_FAILURES])}",
                "Restore or remove them; `descant data check` lists every problem.",
            )
        return self.task.score(utterances, results).metrics

    @torch.no_grad()
    def encode(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Features (N, T, bins) and their lengths (N,) to the encoder's output (N, T', D) and its lengths."""
        features = torch.as_tensor(features, dtype=torch.float32, device=self.device)
        return self._recognition().model.encode(features, torch.as_tensor(lengths, device=self.device))

    def _recognition(self) -> Recognition:
        if not isinstance(self.task, Recognition):
            raise DescantError(f"This is a {type(self.task).__name__} model, not a recogniser.", "Use `evaluate`.")
        return self.task

    def _predict(self, utterances: Sequence[Utterance]) -> list[Any]:
        batches = batch_rows(utterances, BATCH_SECONDS[self.device.type])
        results = dict(predict(self.task, utterances, batches, self.sample_rate, self.device))
        return [results[row] for row in range(len(utterances))]

    def _waveform(self, audio: np.ndarray | Tensor, sample_rate: int) -> np.ndarray:
        samples = np.squeeze(audio.detach().cpu().numpy() if isinstance(audio, Tensor) else audio)
        if samples.dtype == np.int16:
            samples = samples / 32768
        if samples.ndim != 1 or samples.dtype.kind != "f" or not np.isfinite(samples).all() or sample_rate <= 0:
            raise DescantError(
                f"Cannot transcribe {samples.dtype} samples shaped {samples.shape} at {sample_rate} Hz.",
                "Give one channel of finite floats in [-1, 1] or of int16, and a positive rate.",
            )
        check_length("The audio", len(samples) / sample_rate)
        return resample(samples.astype(np.float32), sample_rate, self.sample_rate)


def _open(path: str | Path) -> Utterance | AudioError:
    try:
        return whole_file(path)
    except AudioError as error:
        return error
