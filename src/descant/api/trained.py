"""A trained model in use."""

# A str and an array are iterable too, and the first overload is the one that applies to them.
# mypy: disable-error-code="overload-overlap"

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import Any, Self, overload

import numpy as np
import torch
from torch import Tensor

from descant.api import evaluation, guidance
from descant.api.who_speaks import WhoSpeaks
from descant.arguments import AnyPath, checked, user_path
from descant.data.audio import AudioError
from descant.data.audio.forms import AUDIO_KEYS, Audio
from descant.data.audio.recording import Given
from descant.errors import DescantError
from descant.inference import alignment, speakers, thresholds, transcription
from descant.inference.guidance.knowledge import HotWordList
from descant.inference.loaded import choose_device
from descant.inference.plda import requested_plda
from descant.inference.speakers import Verification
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
    """A model on its device, from `descant.load`.

    A recogniser can `transcribe`, `stream` and `align`. A speaker model can `embed`, `verify`, `enrol`, `identify` and
    `diarise`. The attributes `device`, `sample_rate`, `folder` and `settings` describe the model.
    """

    def __init__(
        self, path: Path, overrides: Mapping[str, Any], device: str | torch.device | None, trust_task: bool
    ) -> None:
        super().__init__(imported(path), overrides, device, trust_task)

    def __repr__(self) -> str:
        encoder = getattr(getattr(self.settings, "model", None), "encoder", None)
        parameters = sum(each.numel() for each in self.task.model.parameters())
        facts = [
            self._task_name + (f" ({encoder})" if encoder else ""),
            f"{parameters:,} parameters",
            f"{self.sample_rate} Hz" if self.task.reads_audio else "",
            "with hot words" if self.knowledge.hot_words else "",
            "with a language model" if self.knowledge.lm else "",
            f"on {self.device}",
        ]
        return f"<TrainedModel {self.folder}: {', '.join(filter(None, facts))}>"

    @checked
    def with_search(
        self,
        *,
        hot_words: HotWordList | None = None,
        lm: AnyPath | None = None,
        lodr: AnyPath | None = None,
        nbest: int | None = None,
    ) -> Self:
        """Return a recogniser that shares these weights and uses these options in every call.

        `hot_words` is a file, a list of phrases, or a dict from phrases to weights. `lm` is an ARPA file or a neural
        language model, and `lodr` is an ARPA file of the training transcripts. With `nbest`, each transcript has
        `.nbest`. An option that is left out stays as it is.
        """
        return guidance.with_search(self, hot_words, lm, lodr, nbest)

    @checked
    def tune(self, manifest: str | Path) -> tuple[Self, dict[str, float]]:
        """Find the best weights for the hot words and the language model on a dev set.

        Returns the tuned model, and the weights by the names of their settings.
        """
        return guidance.tune(self, manifest)

    @overload
    def transcribe(
        self,
        audio: Audio,
        sample_rate: float | None = None,
        *,
        hot_words: HotWordList | None = None,
        nbest: int | None = None,
    ) -> Transcript: ...
    @overload
    def transcribe(
        self,
        audio: Iterable[Audio],
        sample_rate: float | None = None,
        *,
        hot_words: HotWordList | None = None,
        nbest: int | None = None,
    ) -> list[Transcript]: ...
    @checked
    def transcribe(
        self,
        audio: Audio | Iterable[Audio],
        sample_rate: float | None = None,
        *,
        hot_words: HotWordList | None = None,
        nbest: int | None = None,
    ) -> Transcript | list[Transcript]:
        """Transcribe a recording of any length. A list is decoded in batches, and gives a list.

        `sample_rate` is the rate in Hz of samples that do not bring their own; the default is the model's rate.
        `hot_words` and `nbest` are those of `with_search`, for this call alone.
        """
        given = self.given(audio, sample_rate)
        return given.answer(transcription.transcribe_each(self.with_search(hot_words=hot_words, nbest=nbest), given))

    def transcribe_files(
        self, paths: Audio | Iterable[Audio], *, hot_words: HotWordList | None = None, nbest: int | None = None
    ) -> list[Transcript | AudioError]:
        """As `transcribe`, but the result is always a list, and a bad recording does not stop the others.

        The `AudioError` of a bad recording stands in its place in the list.
        """
        return list(self.with_search(hot_words=hot_words, nbest=nbest).transcribe_each(paths))

    @checked
    def transcribe_each(
        self, paths: Audio | Iterable[Audio], stream: bool = False
    ) -> Iterator[Transcript | AudioError]:
        """As `transcribe_files`, but yield each result when it is ready. `stream` decodes through a session."""
        return transcription.transcribe_each(self, self._given_files(paths), stream)

    def stream(self, *, hot_words: HotWordList | None = None, nbest: int | None = None) -> Session:
        """Open a session, which transcribes audio as it arrives. The model must be causal."""
        return transcription.open_session(self.with_search(hot_words=hot_words, nbest=nbest))

    @overload
    def align(
        self,
        audio: Audio,
        text: alignment.Text,
        sample_rate: float | None = None,
        *,
        split: Split = "auto",
        min_score: float = alignment.MIN_SCORE,
        max_seconds: float = alignment.MAX_SECONDS,
    ) -> Alignment: ...
    @overload
    def align(
        self,
        audio: Iterable[Audio],
        text: Iterable[alignment.Text],
        sample_rate: float | None = None,
        *,
        split: Split = "auto",
        min_score: float = alignment.MIN_SCORE,
        max_seconds: float = alignment.MAX_SECONDS,
    ) -> list[Alignment]: ...
    @checked
    def align(
        self,
        audio: Audio | Iterable[Audio],
        text: alignment.Text | Iterable[alignment.Text],
        sample_rate: float | None = None,
        *,
        split: Split = "auto",
        min_score: float = alignment.MIN_SCORE,
        max_seconds: float = alignment.MAX_SECONDS,
    ) -> Alignment | list[Alignment]:
        """Find where a text is spoken in a recording of any length. The model needs a CTC head.

        `text` is a string, a list of the segments' texts, or the path of a file. `split` makes segments of its "lines",
        or of its "sentences", which are cut at pauses to at most `max_seconds`. A segment that scores under `min_score`
        is left out. A list of recordings needs a list with one text for each, and gives a list.
        """
        aligner, given = alignment.Aligner(self, split, min_score, max_seconds), self.given(audio, sample_rate)
        return given.answer(aligner.align_each(given, text))

    def encode(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Run the encoder on features (N, T, bins) with their lengths (N,). Returns (N, T', D) and its lengths."""
        return transcription.encode(self, features, lengths)

    @overload
    def embed(self, audio: Audio, sample_rate: float | None = None) -> np.ndarray: ...
    @overload
    def embed(self, audio: Iterable[Audio], sample_rate: float | None = None) -> list[np.ndarray]: ...
    @checked
    def embed(self, audio: Audio | Iterable[Audio], sample_rate: float | None = None) -> np.ndarray | list[np.ndarray]:
        """Compute a speaker embedding: a float32 vector, which is not scaled to length 1.

        A list is embedded in batches, and gives a list. `sample_rate` is as in `transcribe`.
        """
        given = self.given(audio, sample_rate)
        return given.answer(speakers.embed_each(self, given))

    def embed_files(self, paths: Audio | Iterable[Audio]) -> list[np.ndarray | AudioError]:
        """As `embed`, but the result is always a list, with an `AudioError` in the place of each bad recording."""
        return list(speakers.embed_each(self, self._given_files(paths)))

    def _given_files(self, paths: object) -> Given:
        """A set of paths and the keys of a dict count as a list, as they did in the first release."""
        if isinstance(paths, Set) or (isinstance(paths, Mapping) and not paths.keys() & AUDIO_KEYS):
            paths = list(paths)
        return self.given(paths, None, "paths")

    @overload
    def verify(
        self, first: Audio, second: Audio, threshold: float | None = None, sample_rate: float | None = None
    ) -> Verification: ...
    @overload
    def verify(
        self,
        first: Audio | Iterable[Audio],
        second: Audio | Iterable[Audio],
        threshold: float | None = None,
        sample_rate: float | None = None,
    ) -> list[Verification]: ...
    @checked
    def verify(
        self,
        first: Audio | Iterable[Audio],
        second: Audio | Iterable[Audio],
        threshold: float | None = None,
        sample_rate: float | None = None,
    ) -> Verification | list[Verification]:
        """Say whether one person speaks in both recordings. Silence and steady noise match nobody.

        The default `threshold` is the one that training chose on the dev data. Two lists are compared in pairs, and one
        recording is compared with each recording of a list; both give a list.
        """
        return speakers.verify(self, first, second, threshold, sample_rate)

    @checked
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

        Scores are cosines. With a manifest of other speakers as the `cohort`, the scores are s-normalised against the
        `top` nearest speakers. With a manifest as `plda`, the scores are the log-likelihood ratios of a PLDA that is
        fitted on that manifest, with `plda_rank` and `plda_scale`. The result has `scores` and `figures`.
        """
        return speakers.score_trials(self, manifest, trials, cohort, top, requested_plda(plda, plda_rank, plda_scale))

    @checked
    def store_threshold(self, threshold: float) -> None:
        """Make `threshold` the model's default for `verify`, and write it to the model's folder."""
        thresholds.store_threshold(self, threshold)

    @checked
    def set_threshold(
        self, manifest: str | Path, trials: str | Path | None = None, *, false_accepts: float | None = None
    ) -> dict[str, float]:
        """Store the threshold that accepts `false_accepts` percent of the impostors, or else the one of the EER.

        Returns the figures of `evaluate` with "threshold", "false_accepts" and "misses". Too few trials are refused.
        """
        return thresholds.set_threshold(self, manifest, trials, false_accepts)

    @checked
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
        """Score the model on a manifest, and return figures such as "wer" and "cer", or "eer", in percent.

        A speaker model is scored on `trials` if they are given. A recogniser writes its aligned errors to the file
        `errors`; replacing another kind of file needs `overwrite`. An .html file also lists the words that the `train`
        manifests lack. If case or punctuation causes many errors, "wer_normalised" and "cer_normalised" leave those
        errors out. `by` names "speaker", "duration" or a column, and adds the figures of each group under "by".
        """
        return evaluation.evaluate(self, manifest, trials, errors, overwrite, by, train)

    @checked
    def export(
        self,
        out: str | Path,
        *,
        int8: bool = False,
        check: str | Path | Sequence[str | Path] = (),
        overwrite: bool = False,
    ) -> list[Path]:
        """Write ONNX files for sherpa-onnx into the folder `out`, and return their paths.

        The folder appears only if the files agree with the model, on synthetic sounds and on the recordings in
        `check`. It takes `overwrite` to replace anything but an earlier export.
        The `search` settings choose the head and the chunks.
        If `out` ends in .descant, the model itself is written there as one file, with its stored settings.
        """
        if Path(out).suffix == SUFFIX:
            if int8 or check:
                raise DescantError(
                    f"`int8` and `check` are for ONNX files, and {out} is a model file.",
                    "Leave them out, or give a folder as `out`.",
                )
            return [export_model_file(self.folder, user_path(out), overwrite)]
        return export(self, out, int8, [check] if isinstance(check, str | os.PathLike) else check, overwrite)
