"""What a task may offer beyond `Task`. Code that uses a model asks for one of these, and never for a kind of task."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
from torch import Tensor

from descant.data.audio import AudioError
from descant.data.audio.long_cutting import Piece
from descant.data.batch import Batch
from descant.data.index import Index
from descant.data.utterance import Utterance
from descant.models.encoders.base import EncoderStream
from descant.scoring.detection import Tradeoff
from descant.search.guide import Guide
from descant.search.hypothesis import Hypothesis
from descant.search.settings import SearchSettings
from descant.search.streaming import StreamSearch
from descant.search.token_model import TokenModel
from descant.text.units import Tokenizer
from descant.transcripts.transcript import Transcript

# Attention needs memory in proportion to the square of the length: about 5 GB at this limit.
MAX_SECONDS = 180.0


@runtime_checkable
class Transcribes(Protocol):
    """Its `predict` gives transcripts."""

    tokenizer: Tokenizer

    def encode(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]: ...

    def transcript(self, found: Hypothesis, samples: int | None = None) -> Transcript: ...

    def open_stream(self) -> tuple[EncoderStream, StreamSearch]:
        """Or refuse, naming the part that cannot stream."""


@runtime_checkable
class TakesGuide(Protocol):
    """Its searches can use hot words and language models. It also `Transcribes`."""

    @property
    def search(self) -> SearchSettings:
        """With the `head` that decodes."""

    def guided(self, search: SearchSettings, guide: Guide) -> Any:
        """A task with the same weights that searches so. The chunks of a causal model stay as they are."""

    def encode_batch(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The part of `predict` that no search setting changes."""

    def surprises(self, phrases: Sequence[Sequence[int]]) -> list[list[float]] | None:
        """As `KnowsLanguage`, or None if the head that decodes cannot tell."""


@runtime_checkable
class Aligns(Protocol):
    """It says how likely each token is at each frame, with the blank as in CTC. It also `HearsInPieces`."""

    tokenizer: Tokenizer
    frame_seconds: float

    def frame_scorer(self) -> Callable[[Batch], list[Tensor]]:
        """What gives each row's log-probabilities (T, V). Or refuse, naming the heads that the model has."""


@runtime_checkable
class LearnsFromSurroundings(Protocol):
    """Its targets are what is said, in order: silence leaves them as they are, and noise alone has none.

    Only such a task can take margins, joined utterances and rows of noise alone.
    """

    def joined_targets(self, first: Utterance, second: Utterance) -> Sequence[int]:
        """Of one said after the other: at most one more than the two have apart."""


@runtime_checkable
class ModelsText(Protocol):
    """A language model over a recogniser's tokens."""

    tokenizer: Tokenizer
    token_model: TokenModel


class TooShort(AudioError):
    """A recording that has no embedding."""


class Silent(AudioError):
    """A recording without a voice, which belongs to no speaker."""


@runtime_checkable
class PreparesValidation(Protocol):
    """It chooses what is validated on, and may change that audio. Neither may depend on the rank or the step."""

    def validation_utterances(self, dev: Sequence[Utterance], held_out: bool) -> Sequence[Utterance]:
        """What `score` is given in place of `dev`, which was `held_out` of the training data or else is a --dev."""

    def validation_audio(self, utterance: Utterance, waveform: np.ndarray) -> np.ndarray: ...


@runtime_checkable
class Calibrates(Protocol):
    """Some of its buffers are fitted to the weights, in a pass over training data. The loss must not read them."""

    def calibration_utterances(self, train: Index, rows: np.ndarray) -> Sequence[Utterance]:
        """What that pass reads, of these rows; nothing if there is nothing to fit. See also `validation_audio`."""

    def measuring(self) -> Any:
        """A task with the same weights, whose `predict` gives what `calibrate` takes."""

    def calibrate(self, utterances: Sequence[Utterance], measurements: Sequence[Any]) -> Mapping[str, Tensor]:
        """New values of those buffers, by name."""


@runtime_checkable
class Embeds(Protocol):
    """Its `predict` gives embeddings. That of silence is all zeros, so its cosine with any other is 0."""

    def embed(self, audio: Tensor, lengths: Tensor) -> Tensor: ...

    def figures(self, tradeoff: Tradeoff, trials: int) -> dict[str, float]: ...


@runtime_checkable
class HearsWindows(Protocol):
    fixed_window_seconds: float | None
    """If set, every row costs as much as one of this length, and none may be longer."""


def window_seconds(task: object) -> float | None:
    return task.fixed_window_seconds if isinstance(task, HearsWindows) else None


@runtime_checkable
class HearsInPieces(Protocol):
    """It takes recordings of any length. `longest_seconds` is that of the utterances that it was trained on."""

    def whole_seconds(self, longest_seconds: float | None) -> float:
        """The most that it hears at once."""

    def cut(self, blocks: Iterable[np.ndarray], longest_seconds: float | None) -> Iterator[Piece]:
        """From a recording's consecutive blocks of samples."""

    def join(self, predictions: Iterable[tuple[Piece, Any]]) -> Any: ...
