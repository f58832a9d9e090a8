"""Transcribing audio as it arrives."""

import numpy as np
import soxr
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from descant.errors import DescantError
from descant.models.zipformer.streaming import StreamingEncoder
from descant.search.streaming import CtcStream, Emission, StreamSearch, TransducerStream, as_hypothesis
from descant.tasks.recognition import Recognition
from descant.tasks.stream_end import complete_chunks, silent_samples, within_audio
from descant.tasks.transcript import Transcript, Word

LOWEST_RATE, HIGHEST_RATE = 1000, 768000


class Session:
    """One stream of audio through a causal model, which any number of sessions can share.

    Apart from the transcript itself, neither its memory nor its work for a chunk grows with the stream's length.
    """

    def __init__(self, task: Recognition, device: torch.device) -> None:
        task.tokenizer.require_text()
        self._task, self._device = task, device
        self._encoder = StreamingEncoder(task.model.encoder_embed, task.model.encoder)
        self._states = list(self._encoder.initial_states().values())
        self._search, self._text = _search_for(task), _GrowingTranscript(task)
        self._resampler: _Resampler | None = None
        # The samples that later chunks need, at the model's rate, and the place of the first in the stream.
        self._waiting, self._waiting_from = np.zeros(0, np.float32), 0
        self._samples_heard = self._chunks_done = 0
        self._result, self._finished = Transcript("", []), False

    def accept(self, samples: ArrayLike | Tensor, sample_rate: int | None = None) -> Transcript:
        """Take the next mono samples, however few, in [-1, 1] or as int16, and give all that was heard so far.

        The last words may still change. `sample_rate` defaults to that of the earlier pieces, or else the model's.
        """
        if self._finished:
            raise DescantError("This session is finished, and takes no more audio.", "Start a new one.")
        piece, model_rate = _as_floats(samples), self._task.settings.features.sample_rate
        if self._resampler is None:
            self._resampler = _Resampler(model_rate if sample_rate is None else sample_rate, model_rate)
        elif sample_rate not in (None, self._resampler.rate):
            raise DescantError(
                f"This stream began at {self._resampler.rate} Hz, and cannot go on at {sample_rate} Hz.",
                "Keep to one rate, or start a new session.",
            )
        self._hear(self._resampler.convert(piece))
        self._decode(self._samples_heard // self._task.fbank.hop_samples)
        return self._result

    def finish(self) -> Transcript:
        """Decode what is left, and give the final transcript. Times count from the start of the stream."""
        if self._resampler is not None and not self._finished:
            self._hear(self._resampler.convert(np.zeros(0, np.float32), last=True))
            silence = silent_samples(self._task.fbank, self._encoder.chunks) if self._samples_heard else 0
            self._waiting = np.pad(self._waiting, (0, silence))
            self._decode(self._task.fbank.frames(self._samples_heard + silence))
        self._finished = True
        return self._result

    def _hear(self, samples: np.ndarray) -> None:
        self._waiting = np.concatenate([self._waiting, samples])
        self._samples_heard += len(samples)

    @torch.no_grad()
    def _decode(self, feature_frames: int) -> None:
        guess = None
        while self._chunks_done < complete_chunks(feature_frames, self._encoder.chunks):
            encoded, *self._states = self._encoder(self._next_features(), *self._states)
            final, guess = self._search.advance(encoded[0])
            self._text.extend(final, self._samples_heard)
            self._chunks_done += 1
        if guess is not None:
            self._result = self._text.followed_by(guess, self._samples_heard)

    def _next_features(self) -> Tensor:
        """(1, window, F). A frame to each side is computed and dropped, since the filterbank mirrors its input."""
        encoder, hop = self._encoder, self._task.fbank.hop_samples
        first = self._chunks_done * encoder.hop_frames
        margin = min(first, 1)
        start = (first - margin) * hop
        self._waiting, self._waiting_from = self._waiting[start - self._waiting_from :], start
        audio = torch.from_numpy(self._waiting[None, : (margin + encoder.window_frames + 1) * hop]).to(self._device)
        features, _ = self._task.fbank(audio, torch.tensor([audio.shape[1]], device=self._device))
        return features[:, margin : margin + encoder.window_frames]


def _search_for(task: Recognition) -> StreamSearch:
    model, search = task.model, task.settings.search
    if task.settings.head == "ctc":
        return CtcStream(model.ctc_log_probs)
    beam = search.beam if search.method == "beam" else 1
    return TransducerStream(model.decoder, model.joiner, beam, search.blank_penalty)


class _GrowingTranscript:
    """Spells each word for good once another has begun, so that old tokens are not read again."""

    def __init__(self, task: Recognition) -> None:
        self._task, self._text, self._words, self._open = task, "", list[Word](), list[Emission]()

    def extend(self, emissions: list[Emission], samples_heard: int) -> None:
        self._open += emissions
        spans = self._task.tokenizer.words(emission.token for emission in self._open) if emissions else []
        if len(spans) < 2:
            return
        _, cut, _ = spans[-1]
        whole, last = (self._spell(part, samples_heard) for part in (self._open, self._open[cut:]))
        # A token may hold the end of one word and the start of the next; then we wait for a clean cut.
        if last.words == whole.words[-1:] and whole.text.endswith(last.text) and spans[-2][2] < cut:
            self._text += whole.text.removesuffix(last.text)
            self._words += whole.words[:-1]
            del self._open[:cut]

    def followed_by(self, guess: list[Emission], samples_heard: int) -> Transcript:
        rest = self._spell(self._open + guess, samples_heard)
        return Transcript(self._text + rest.text, self._words + rest.words)

    def _spell(self, emissions: list[Emission], samples_heard: int) -> Transcript:
        return self._task.transcript(within_audio(as_hypothesis(emissions), samples_heard, self._task.fbank))


class _Resampler:
    def __init__(self, rate: int, model_rate: int) -> None:
        if not (isinstance(rate, int | float | np.number) and LOWEST_RATE <= rate <= HIGHEST_RATE):
            raise DescantError(
                f"Cannot use a sample rate of {rate!r}.", f"Give it in Hz, from {LOWEST_RATE} to {HIGHEST_RATE}."
            )
        self.rate = rate
        self._stream = None if rate == model_rate else soxr.ResampleStream(float(rate), model_rate, 1)

    def convert(self, samples: np.ndarray, last: bool = False) -> np.ndarray:
        return samples if self._stream is None else self._stream.resample_chunk(samples, last)


def _as_floats(samples: ArrayLike | Tensor) -> np.ndarray:
    if isinstance(samples, Tensor):
        samples = (samples.float() if samples.is_floating_point() else samples).numpy(force=True)
    if isinstance(samples, bytes | bytearray):
        raise DescantError("Cannot use bytes as samples.", "For 16-bit PCM, pass np.frombuffer(piece, np.int16).")
    piece = np.asarray(samples)
    # Devices deliver (frames, channels), and torch (channels, frames).
    is_mono = piece.ndim == 1 or (piece.ndim == 2 and 1 in piece.shape)
    if not is_mono or not (piece.dtype == np.int16 or (piece.dtype.kind == "f" and np.isfinite(piece).all())):
        raise DescantError(
            f"Cannot use {piece.dtype} samples shaped {piece.shape}.",
            "Give one channel of finite floats in [-1, 1] or of int16.",
        )
    return piece.ravel().astype(np.float32) / (32768 if piece.dtype == np.int16 else 1)
