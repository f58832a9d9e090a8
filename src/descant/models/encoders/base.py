"""What tasks ask of an encoder, be it descant's or a user's own.

Shapes: N rows, T frames, F features, D channels.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor, nn

from descant.controls import Controls, ControlTable
from descant.features.fbank import Fbank, FeatureSettings
from descant.features.padding import Lengths
from descant.features.speaker_fbank import CentredFbank, SpeakerFbank, SpeakerFeatureSettings
from descant.kernels.agreement import KernelCheck
from descant.models.layers.edits import Regularisers
from descant.models.layers.speed import SpeedSettings
from descant.search.chunks import ChunkSettings
from descant.settings import Settings


@dataclass(frozen=True)
class EncoderContext:
    """What an encoder may need beside its own settings."""

    features: FeatureSettings = field(default_factory=FeatureSettings)
    speed: SpeedSettings = field(default_factory=SpeedSettings)
    chunks: ChunkSettings = field(default_factory=ChunkSettings)
    table: ControlTable = field(default_factory=ControlTable)
    """Where scheduled values and coins are reserved. They reach `encode` as `controls`."""
    causal: bool = False
    """`model.causal`, which stands outside an encoder's own section."""
    whole_window: bool = False
    """Whether a head attends to all of an encoder's window, so that the output must not end with the longest row."""


class Encoder(nn.Module, ABC):
    settings_type: ClassVar[type[Settings]] = Settings
    output_dim: int

    @property
    def parts(self) -> Mapping[str, nn.Module]:
        """The modules that the model holds, by the names that their stored tensors begin with."""
        return {"encoder": self}

    def kernel_checks(self, device: torch.device, dtype: torch.dtype) -> Sequence[KernelCheck]:
        return ()


class SpeechEncoder(Encoder):
    """From audio to frames, for a recogniser's heads. A subclass sets `output_dim` and defines `encode`.

    It hears log-mel filterbanks. For other features, override `features`, `feature_dim`, `frames` and `hop_samples`.
    """

    stride = 4
    """Feature frames to one frame of the output."""
    ignored_settings: ClassVar[tuple[str, ...]] = ()
    """Those of `clock` and `speed` that reach it through its context, and that neither it nor its `edits` follow."""
    fixed_window_seconds: float | None = None
    """Set by an encoder that fills every utterance up to one length, and is trained on no longer one."""

    def __init__(self, settings: Any, context: EncoderContext) -> None:
        super().__init__()
        self.fbank, self.feature_dim = Fbank(context.features), context.features.mel_bins
        self.edits = Regularisers(context.table, use_balancers=False, use_whiten=False)
        """The gradient edits that heads add to their own layers."""

    @property
    def hop_samples(self) -> int:
        """Samples in one frame of the output, from which the times of words follow."""
        return self.stride * self.fbank.hop_samples

    def frames(self, samples: Lengths) -> Lengths:
        """Frames of output for so many samples; 0 or less if they are too few. The planner asks this on the host."""
        return self.output_frames(self.fbank.frames(samples))

    def output_frames(self, feature_frames: Lengths) -> Lengths:
        return feature_frames // self.stride

    def widest_frames(self, samples: int) -> int:
        """See `Task.widest_frames`."""
        return self.fbank.frames(samples)

    def features(self, audio: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Audio (N, samples) to what SpecAugment masks, (N, T, F), and its lengths."""
        return self.fbank(audio, lengths)

    def training_controls(self, controls: Controls) -> Controls:
        """What this encoder and the heads are given in a pass of training."""
        return controls

    @abstractmethod
    def encode(
        self, features: Tensor, lengths: Tensor, controls: Controls | None, weights: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Features (N, T, F) and lengths (N,) to (N, T', D) and its lengths, 0 for a row that is too short.

        What the padding holds must not matter. `controls` and `weights` (N,) are None outside training. Rows of weight
        0 are filler, and take no part in any statistics. Their output, and that past a row's length, must be finite.
        """

    def encode_audio(self, audio: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """What a search is given for whole utterances."""
        return self.encode(*self.features(audio, lengths), None, None)


class EncoderStream(Protocol):
    """One stream of audio. Both methods give the output (T, D) of each chunk that has become complete."""

    def accept(self, samples: np.ndarray) -> Iterator[Tensor]: ...

    def finish(self) -> Iterator[Tensor]: ...


@runtime_checkable
class CanStream(Protocol):
    def stream(self) -> EncoderStream: ...


class SpeakerEncoder(Encoder):
    """From audio to one embedding for each row. A subclass sets `output_dim` and defines `embed`."""

    min_frames = 1
    """The fewest feature frames that have an embedding."""

    def __init__(self, settings: Any, features: SpeakerFeatureSettings) -> None:
        super().__init__()
        self.fbank = CentredFbank(features) if features.filterbank == "kaldi" else SpeakerFbank(features)

    @abstractmethod
    def embed(self, features: Tensor, lengths: Tensor, weights: Tensor | None) -> Tensor:
        """Features (N, T, F) and lengths (N,) to float32 (N, D). Padding and `weights` are as in `SpeechEncoder`."""

    def pooled_statistics(self, features: Tensor, lengths: Tensor) -> Tensor:
        """What `model.whitening` starts from, in evaluation: the input of the last layer, or else the embedding."""
        return self.embed(features, lengths, None)

    def pooled_statistics_dim(self) -> int:
        return self.output_dim
