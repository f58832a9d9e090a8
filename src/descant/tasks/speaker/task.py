"""An encoder of speakers, trained to tell its training speakers apart and scored on others."""

import copy
import hashlib
import json
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from descant.controls import Controls
from descant.data.audio import AudioError
from descant.data.audio.long_cutting import Piece, cut_evenly
from descant.data.audio.voiceless import silent_rows
from descant.data.batch import Batch
from descant.data.index import Index, Utterance
from descant.errors import DescantError
from descant.features.fbank import without_autocast
from descant.features.padding import valid_positions
from descant.features.simulation import simulate_recording
from descant.features.speaker_fbank import without_mean
from descant.features.specaugment import spec_augment
from descant.formats import check_format
from descant.kernels.agreement import KernelCheck
from descant.messages import counted
from descant.models.assembly import Assembly
from descant.models.encoders.base import SpeakerEncoder
from descant.models.heads.margin import MarginSoftmax
from descant.models.heads.softmax import PlainSoftmax
from descant.models.layers.whitening import Whitening, fit_whitening
from descant.scoring.detection import Tradeoff
from descant.scoring.similarity import cosine_scores, voiceprints
from descant.tasks.abilities import MAX_SECONDS, TooShort
from descant.tasks.speaker import split, validation
from descant.tasks.speaker.calibration import calibration_clips
from descant.tasks.speaker.harder_trials import SimulatedClip
from descant.tasks.speaker.settings import SpeakerSettings
from descant.tasks.task import Loss, Progress, Score, Task

SPEAKERS_FILE = "speakers.json"
SPEAKERS_FORMAT = 1
PIECE_SECONDS = 60
WIDEST_WHITENED = 2048
"""The cost of fitting is cubic in the width. Of a wider network the embedding is whitened, not the statistics."""
MARGIN, MASKS_ON = range(2)


class SpeakerModel(Assembly[SpeakerEncoder]):
    def __init__(self, settings: SpeakerSettings, classes: int) -> None:
        super().__init__(settings.model.build_encoder(settings.features))
        classifier_type = PlainSoftmax if settings.model.classifier == "softmax" else MarginSoftmax
        self.classifier = classifier_type(self.whole_encoder.output_dim, classes)
        self.whitening, self.whitens_pooled = None, False
        if settings.model.whitening:
            output_dim, pooled_dim = self.whole_encoder.output_dim, self.whole_encoder.pooled_statistics_dim()
            self.whitens_pooled = pooled_dim <= WIDEST_WHITENED
            views = 2 if settings.features.remove_mean == "both" else 1
            self.whitening = Whitening(views, pooled_dim if self.whitens_pooled else output_dim, output_dim)

    def embed(self, features: Tensor, lengths: Tensor, weights: Tensor | None) -> Tensor:
        """`SpeakerEncoder.embed`, with its shape checked."""
        encoder = self.whole_encoder
        embeddings = encoder.embed(features, lengths, weights)
        if embeddings.shape != (len(lengths), encoder.output_dim):
            raise DescantError(
                f"{type(encoder).__name__} gave embeddings shaped {tuple(embeddings.shape)} for "
                f"{counted(len(lengths), 'row')}.",
                f"Pool over the frames, and return (rows, output_dim), with output_dim={encoder.output_dim}.",
            )
        return embeddings


class Speaker(Task):
    settings_type = SpeakerSettings
    model: SpeakerModel
    vocabulary_tensors = ("classifier.",)
    _is_measuring = False

    @classmethod
    def hold_out(
        cls, settings: SpeakerSettings, train: Index, dev: Index | None, share: float, rng: np.random.Generator
    ) -> np.ndarray:
        _check_speakers(train)
        if settings.scoring.trials:
            return split.speakers_of_trials(train, dev, settings.scoring.trials)
        if dev is None:
            return split.speakers_to_hold_out(train, share, rng)
        split.check_dev_speakers(train, dev)
        return np.zeros(0, int)

    @classmethod
    def prepare(cls, settings: SpeakerSettings, index: Index, folder: Path) -> None:
        _check_speakers(index)
        write_speakers(folder, index.speakers()[0])

    def __init__(self, settings: SpeakerSettings, folder: Path) -> None:
        self.settings = settings
        self._speakers = {name: number for number, name in enumerate(_read_speakers(folder))}
        self._speeds = sorted(set(settings.augment.speeds)) if settings.augment.speeds_as_speakers else [1.0]
        digest = hashlib.sha256(json.dumps([list(self._speakers), self._speeds]).encode()).hexdigest()
        self.vocabulary = f"{len(self._speakers)} speakers at {len(self._speeds)} speeds, fingerprint {digest[:16]}"
        self.model = SpeakerModel(settings, len(self._speakers) * len(self._speeds))
        self.encoder = self.model.whole_encoder
        self.min_samples = bisect_left(range(2**31), self.encoder.min_frames, lo=1, key=self.encoder.fbank.frames)

    def kernel_checks(self, device: torch.device, dtype: torch.dtype) -> Sequence[KernelCheck]:
        return self.encoder.kernel_checks(device, dtype)

    def lacks(self, index: Index) -> str | None:
        new = [name for name in index.speakers()[0] if name not in self._speakers]
        return f"{len(new)} of the speakers, such as {new[0]!r}" if new else None

    def targets(self, utterance: Utterance) -> Sequence[int]:
        speed = min(range(len(self._speeds)), key=lambda place: abs(self._speeds[place] - utterance.speed))
        return [self._speakers[utterance.speaker] * len(self._speeds) + speed]

    def sizes(self, index: Index) -> np.ndarray:
        return np.ones((len(index), 1), np.int32)

    def fits(self, samples: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return samples >= self.min_samples

    def draw(self, progress: Progress, rng: np.random.Generator) -> np.ndarray:
        (start, end), done = self.settings.loss.margin_rise, progress.step / progress.total_steps
        risen = 1.0 if done >= end else 0.0 if done <= start else (done - start) / (end - start)
        return np.array([self.settings.loss.margin * risen, done >= self.settings.augment.masks_after])

    def loss(self, batch: Batch, controls: Controls) -> Loss:
        model, labels = self.model, batch.tokens[:, 0]
        features, frames = self.encoder.fbank(self._simulated(batch), batch.lengths)
        if self.settings.features.remove_mean == "both":
            # Each crop is seen one way, so a step costs no more. One classifier puts both ways in one space.
            is_second = torch.arange(len(frames), device=frames.device)[:, None, None] % 2 == 1
            features = torch.where(is_second, without_mean(features, frames, of_each_bin=True), features)
        if self.settings.augment.mask_probability:
            features = spec_augment(features, frames, self.settings.augment, controls.value(MASKS_ON))
        embeddings, margin = model.embed(features, frames, batch.weights), controls.value(MARGIN)
        scores, losses = model.classifier(embeddings, labels, batch.weights, margin, self.settings.loss.scale)
        mistakes = ((scores.argmax(1) != labels) * batch.weights).sum()
        return Loss((losses * batch.weights).sum(), batch.weights.sum(), {"misclassified": mistakes})

    def _simulated(self, batch: Batch) -> Tensor:
        augment = self.settings.augment
        with without_autocast(batch.audio.device):
            return simulate_recording(
                batch.audio,
                batch.lengths,
                self.settings.features.sample_rate,
                room=augment.simulated_room_probability,
                noise=augment.simulated_noise_probability,
                channel=augment.simulated_channel_probability,
            )

    def embed(self, audio: Tensor, lengths: Tensor) -> Tensor:
        """Audio (N, samples) and lengths (N,) of at least `min_samples` to embeddings (N, D)."""
        return self.embed_features(*self.encoder.fbank(audio, lengths))

    def embed_features(self, features: Tensor, frames: Tensor) -> Tensor:
        """The same from what `encoder.fbank` gives."""
        views = [features]
        if self.settings.features.remove_mean == "both":
            views.append(without_mean(features, frames, of_each_bin=True))
        if self.model.whitens_pooled:
            statistics = torch.stack([self.encoder.pooled_statistics(view, frames) for view in views], 1)
        else:
            statistics = torch.stack([self.encoder.embed(view, frames, None) for view in views], 1)
        if self._is_measuring:
            return statistics.flatten(1)
        return self.model.whitening(statistics) if self.model.whitening else statistics.mean(1)

    def predict(self, batch: Batch) -> list[np.ndarray | AudioError]:
        audio = nn.functional.pad(batch.audio, (0, max(0, self.min_samples - batch.audio.shape[1])))
        is_silent = silent_rows(audio, valid_positions(batch.lengths, audio.shape[1]))[:, None]
        embeddings = self.embed(audio, batch.lengths.clamp(min=self.min_samples)).where(~is_silent, 0).cpu().numpy()
        return [
            embedding if samples >= self.min_samples else self._too_short(samples)
            for embedding, samples in zip(embeddings, batch.lengths.tolist(), strict=True)
        ]

    def whole_seconds(self, longest_seconds: float | None) -> float:
        return MAX_SECONDS

    def cut(self, blocks: Iterable[np.ndarray], longest_seconds: float | None) -> Iterator[Piece]:
        pieces = cut_evenly(blocks, self.settings.features.sample_rate, PIECE_SECONDS)
        return (piece for piece in pieces if len(piece.samples) >= self.min_samples)

    def join(self, predictions: Iterable[tuple[Piece, np.ndarray]]) -> np.ndarray:
        """The mean of the pieces' embeddings, each weighted by its length."""
        lengths, embeddings = zip(*((len(piece.samples), each) for piece, each in predictions), strict=True)
        return np.average(embeddings, 0, lengths).astype(np.float32)

    def _too_short(self, samples: int) -> TooShort:
        found, least = (count / self.settings.features.sample_rate for count in (samples, self.min_samples))
        return TooShort(f"it lasts {found:.3f} s, and an embedding needs at least {least:g} s", "Give more speech.")

    def validation_utterances(self, dev: Sequence[Utterance], held_out: bool) -> Sequence[Utterance]:
        return validation.choose_utterances(self.settings.scoring, dev, held_out)

    def validation_audio(self, utterance: Utterance, waveform: np.ndarray) -> np.ndarray:
        rate = self.settings.features.sample_rate
        return utterance.simulate(waveform, rate) if isinstance(utterance, SimulatedClip) else waveform

    def calibration_utterances(self, train: Index, rows: np.ndarray) -> Sequence[Utterance]:
        return calibration_clips(train, rows) if self.model.whitening else ()

    def measuring(self) -> Self:
        view = copy.copy(self)
        view._is_measuring = True
        return view

    def calibrate(self, utterances: Sequence[Utterance], measurements: Sequence[np.ndarray]) -> dict[str, Tensor]:
        # Silence gives zeros.
        usable = [row for row, each in enumerate(measurements) if 0 < np.abs(each).max() < np.inf]
        names, speakers = np.unique([utterances[row].speaker for row in usable], return_inverse=True)
        if not self.model.whitening or not 2 <= len(names) < len(usable):
            return {}
        statistics = torch.from_numpy(np.stack([measurements[row] for row in usable]))
        statistics = statistics.unflatten(1, self.model.whitening.mean.shape)
        fitted = fit_whitening(statistics, torch.from_numpy(speakers), self.encoder.output_dim)
        return {f"whitening.{name}": each for name, each in fitted.items()}

    def score(self, utterances: Sequence[Utterance], predictions: Sequence[np.ndarray]) -> Score:
        trials = validation.trials_of(self.settings.scoring, utterances)
        scores = cosine_scores(voiceprints(trials, dict(enumerate(predictions))), trials.pairs)
        tradeoff = Tradeoff.of(scores, trials.is_target)
        threshold = validation.trusted_threshold(trials, utterances, tradeoff)
        return Score(self.figures(tradeoff, len(scores)), facts={"threshold": threshold})

    def figures(self, tradeoff: Tradeoff, trials: int) -> dict[str, float]:
        min_dcf = tradeoff.min_dcf(self.settings.scoring.target_prior)
        return {"eer": 100 * tradeoff.eer, "min_dcf": min_dcf, "trials": trials}


def write_speakers(folder: Path, names: Sequence[str]) -> None:
    (folder / SPEAKERS_FILE).write_text(json.dumps({"format": SPEAKERS_FORMAT, "speakers": names}))


def _read_speakers(folder: Path) -> list[str]:
    try:
        stored = json.loads((folder / SPEAKERS_FILE).read_bytes())
        check_format(stored["format"], SPEAKERS_FORMAT, folder / SPEAKERS_FILE)
        return list(map(str, stored["speakers"]))
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise DescantError(f"Cannot use {folder / SPEAKERS_FILE}: {error}.", "Copy it again from its run.") from None


def _check_speakers(index: Index) -> None:
    names, codes = index.speakers()
    if names[0] == "":
        unnamed = np.flatnonzero(codes == 0)
        raise DescantError(
            f"{index.path} has {counted(len(unnamed), 'utterance')} without a speaker, such as "
            f"{index[int(unnamed[0])].id!r}.",
            "Add a `speaker` to each utterance, or give a folder with one sub-folder for each speaker.",
        )
    if len(names) < 2:
        raise DescantError(f"{index.path} leaves one speaker to train on, {names[0]!r}.", "Give at least two.")
