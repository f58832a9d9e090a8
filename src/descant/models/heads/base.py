"""What the recognition task asks of a head.

Shapes: N rows, T frames, D channels, V classes.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor, nn

from descant.controls import Controls
from descant.data.batch import Batch
from descant.kernels.agreement import KernelCheck
from descant.models.heads.settings import LossSettings
from descant.models.layers.edits import Regularisers
from descant.models.layers.speed import SpeedSettings
from descant.search.hypothesis import Hypothesis
from descant.search.scorers import Scorers
from descant.search.settings import SearchSettings
from descant.search.streaming import StreamSearch

if TYPE_CHECKING:
    from descant.models.settings import ModelSettings

Terms = dict[str, tuple[Tensor | float, Tensor]]
"""Each part of a loss: its weight, and its value for each row."""


@dataclass(frozen=True)
class HeadContext:
    model: "ModelSettings"
    loss: LossSettings
    input_dim: int
    vocab_size: int
    edits: Regularisers
    earlier: Sequence["Head"]
    """The model's heads that were built before this one."""
    speed: SpeedSettings = field(default_factory=SpeedSettings)


class Head(ABC):
    """A network on the encoder's output, with its loss and its search. It is built from a `HeadContext`."""

    parts: Mapping[str, nn.Module]
    """The modules that the model holds, by the names that their stored tensors begin with."""
    vocabulary_tensors: ClassVar[tuple[str, ...]]
    """See `Task.vocabulary_tensors`."""
    own_settings: ClassVar[tuple[str, ...]] = ()
    """The settings, or sections of them, that nothing reads in a model without this head."""
    draws: int = 0
    """How many values `draw` gives."""

    def __init__(self, context: HeadContext) -> None:
        self.context = context

    def kernel_checks(self, device: torch.device, dtype: torch.dtype) -> Sequence[KernelCheck]:
        return ()

    def check_tokens(self, pieces: Sequence[str]) -> None:
        """Refuse a vocabulary that this head cannot use."""
        return

    @abstractmethod
    def fits(self, frames: np.ndarray, tokens: np.ndarray, repeats: np.ndarray) -> np.ndarray:
        """Whether each utterance can be learned. `repeats` counts the tokens that equal their predecessor."""

    def draw(self, step: int, total_steps: int, rng: np.random.Generator) -> Sequence[float]:
        """Its own scheduled weights and coins for one micro-batch."""
        return ()

    @abstractmethod
    def losses(self, encoded: Tensor, frames: Tensor, batch: Batch, controls: Controls, drawn: Controls) -> Terms:
        """Without a read from the device. `drawn` holds the values of `draw`, and `controls` those of `edits.table`."""

    @abstractmethod
    def search(self, encoded: Tensor, frames: Tensor, settings: SearchSettings, scorers: Scorers) -> list[Hypothesis]:
        """The best hypothesis for each row of `encoded` (N, T, D). The scorers follow `settings.width` of them.

        With `settings.nbest`, each comes with its `others`.
        """


@runtime_checkable
class SearchesStreams(Protocol):
    def stream(self, settings: SearchSettings, scorers: Scorers) -> StreamSearch: ...


@runtime_checkable
class ScoresFrames(Protocol):
    """A head that lends others its view of where each token lies."""

    def log_probs(self, encoded: Tensor) -> Tensor:
        """(N, T, D) to (N, T, V), with the blank as in CTC."""


@runtime_checkable
class KnowsLanguage(Protocol):
    """A head that can tell, without audio, what it has learned to expect."""

    def surprises(self, phrases: Sequence[Sequence[int]]) -> list[list[float]]:
        """Each token's negative log-probability after those before it."""
