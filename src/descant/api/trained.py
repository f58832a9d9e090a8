"""A trained model in use."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from torch import Tensor

from descant.api import evaluation, guidance
from descant.api.who_speaks import WhoSpeaks
from descant.data.audio import AudioError
from descant.inference import alignment, speakers, thresholds, transcription
from descant.inference.guidance.knowledge import HotWordList
from descant.inference.loaded import Audio, choose_device
from descant.inference.plda import requested_plda
from descant.inference.streaming import Session
from descant.interop.importers.pretrained import imported
from descant.interop.onnx.folder import export
from descant.interop.sharing import export_model_file
from descant.scoring.trials import ScoredTrials
from descant.storage.model_file import SUFFIX
from descant.text.sentences import Split
from descant.transcripts.alignment import Alignment
from descant.transcripts.transcript import Transcript

__all__ = ["TrainedModel", "choose_device"]


class TrainedModel(WhoSpeaks):
    def __init__(self, path: Path, overrides: Mapping[str, Any], device: str | None, trust_task: bool) -> None:
        super().__init__(imported(path), overrides, device, trust_task)

    def with_search(
        self,
        *,
        hot_words: HotWordList | None = None,
        lm: guidance.File | None = None,
        lodr: guidance.File | None = None,
        nbest: int | None = None,
    ) -> Self:
        """A recogniser with the same weights that uses these in every call. What is left out stays as it is.

        `hot_words` is a file, a list of phrases, or a mapping from phrases to weights. `lm` is an ARPA file or a neural
        language model, and `lodr` an ARPA file of the training transcripts. With `nbest`, each transcript has `.nbest`.
        """
        return guidance.with_search(self, hot_words, lm, lodr, nbest)

    def tune(self, manifest: str | Path) -> tuple[Self, dict[str, float]]:
        """The model with the best weights for its hot words and language model on a dev set, and those settings."""
        return guidance.tune(self, manifest)

    def transcribe(
        self,
        audio: Audio,
        sample_rate: int | None = None,
        *,
        hot_words: HotWordList | None = None,
        nbest: int | None = None,
    ) -> Transcript:
        """A file, or mono samples in [-1, 1] or as int16, at `sample_rate` or else the model's. Of any length.

        `hot_words` and `nbest` are those of `with_search`, for this call alone.
        """
        return transcription.transcribe(self.with_search(hot_words=hot_words, nbest=nbest), audio, sample_rate)

    def transcribe_files(
        self, paths: Sequence[str | Path], *, hot_words: HotWordList | None = None, nbest: int | None = None
    ) -> list[Transcript | AudioError]:
        """In batches. A file that cannot be read has its error in its place, and does not stop the others."""
        return list(self.with_search(hot_words=hot_words, nbest=nbest).transcribe_each(paths))

    def transcribe_each(self, paths: Iterable[str | Path], stream: bool = False) -> Iterator[Transcript | AudioError]:
        """The same, each result as soon as it is ready. With `stream`, every file goes through a session."""
        return transcription.transcribe_each(self, paths, stream)

    def stream(self, *, hot_words: HotWordList | None = None, nbest: int | None = None) -> Session:
        """A session of a causal model, which takes audio piece by piece with `accept` and ends with `finish`."""
        return transcription.open_session(self.with_search(hot_words=hot_words, nbest=nbest))

    def align(
        self,
        audio: Audio,
        text: str | Sequence[str] | Path,
        sample_rate: int | None = None,
        *,
        split: Split = "auto",
        min_score: float = alignment.MIN_SCORE,
        max_seconds: float = alignment.MAX_SECONDS,
    ) -> Alignment:
        """Find where a text is spoken in a file or in samples, of any length. The model needs a CTC head.

        `text` is the text itself, a list of segments' texts, or the `Path` of a file. Segments are its `lines`, or its
        `sentences` cut at pauses to at most `max_seconds`. Those that score under `min_score` are left out.
        """
        return alignment.Aligner(self, split, min_score, max_seconds).align(audio, text, sample_rate)

    def encode(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Features (N, T, bins) and their lengths (N,) to the encoder's output (N, T', D) and its lengths."""
        return transcription.encode(self, features, lengths)

    def embed(self, audio: Audio, sample_rate: int | None = None) -> np.ndarray:
        """A file, or mono samples in [-1, 1] or as int16, to a float32 vector that is not scaled to length 1."""
        return speakers.embed(self, audio, sample_rate)

    def embed_files(self, paths: Sequence[str | Path]) -> list[np.ndarray | AudioError]:
        """In batches, each file once. One that cannot be used has its error in its place."""
        return speakers.embed_files(self, paths)

    def verify(
        self, first: Audio, second: Audio, threshold: float | None = None, sample_rate: int | None = None
    ) -> speakers.Verification:
        """Whether one person speaks in both, by `threshold` or else the one that was chosen on the dev data.

        Each is a file or samples, as `embed` takes them. Silence and steady noise match nobody.
        """
        return speakers.verify(self, first, second, threshold, sample_rate)

    def score_trials(
        self,
        manifest: str | Path,
        trials: str | Path | None = None,
        cohort: str | Path | None = None,
        top: int = speakers.COHORT_TOP,
        *,
        plda: str | Path | None = None,
        plda_rank: int | None = None,
        plda_scale: float | None = None,
    ) -> ScoredTrials:
        """Score a list of trials, or trials drawn from the manifest, embedding each recording once.

        Scores are cosines. With a manifest of other speakers as the `cohort`, they are adaptively s-normalised.
        With a manifest as `plda`, the log-likelihood ratios of a PLDA fitted on it take the place of the cosines.
        """
        return speakers.score_trials(self, manifest, trials, cohort, top, requested_plda(plda, plda_rank, plda_scale))

    def store_threshold(self, threshold: float) -> None:
        """Make it the model's own, on disk too."""
        thresholds.store_threshold(self, threshold)

    def set_threshold(
        self, manifest: str | Path, trials: str | Path | None = None, *, false_accepts: float | None = None
    ) -> dict[str, float]:
        """Store the threshold that accepts `false_accepts` percent of the impostors, or else the one of the EER.

        Returns the figures of `evaluate` with "threshold", "false_accepts" and "misses". Too few trials are refused.
        """
        return thresholds.set_threshold(self, manifest, trials, false_accepts)

    def evaluate(
        self,
        manifest: str | Path,
        trials: str | Path | None = None,
        *,
        errors: str | Path | None = None,
        overwrite: bool = False,
        by: str | Sequence[str] = (),
        train: str | Path | Sequence[str | Path] = (),
    ) -> dict[str, Any]:
        """The task's figures, such as "wer" and "cer", or "eer", in percent.

        A speaker model is scored on `trials` if they are given. A recogniser can write its aligned `errors` to a file.
        If case or punctuation makes much of its errors, "wer_normalised" and "cer_normalised" are without those.
        With `by`, the key "by" has the figures of each speaker, duration or value of a manifest's column. An `errors`
        page (.html) takes the training words from the `train` manifests, or else from the model.
        """
        return evaluation.evaluate(self, manifest, trials, errors, overwrite, by, train)

    def export(
        self, out: str | Path, *, int8: bool = False, check: Sequence[str | Path] = (), overwrite: bool = False
    ) -> list[Path]:
        """Write ONNX files for sherpa-onnx into the folder `out`, and return their paths.

        The folder appears only if the files agree with the model, on synthetic sounds and on the recordings in
        `check`. It takes `overwrite` to replace anything but an earlier export.
        The `search` settings choose the head and the chunks.
        If `out` ends in .descant, the model itself is written there as one file, with its stored settings.
        """
        if Path(out).suffix == SUFFIX:
            return [export_model_file(self.folder, Path(out).expanduser(), overwrite)]
        return export(self, out, int8, check, overwrite)
