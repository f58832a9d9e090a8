"""Transcribing audio as it arrives."""

from collections.abc import Iterable

import numpy as np
import soxr
import torch
from torch import Tensor

from descant.data.audio.forms import Audio, Raw, plain_form, several
from descant.data.audio.recording import open_file
from descant.data.audio.samples import SampleReader, check_stream_level, checked_rate
from descant.errors import DescantError
from descant.search.streaming import BeamStream, Emission, as_hypothesis
from descant.tasks.abilities import Transcribes
from descant.transcripts.transcript import RankedTranscript, Transcript, Word, shortened


class Session:
    """One stream of audio, from `TrainedModel.stream`. Many sessions can use one model.

    Apart from the transcript, a session's memory and its work for each chunk do not grow with the stream's length.
    """

    def __init__(self, task: Transcribes, sample_rate: int, nbest: int | None = None) -> None:
        task.tokenizer.require_text()
        self._encoder, self._search = task.open_stream()
        self._model_rate, self._text = sample_rate, _GrowingTranscript(task)
        self._resampler: _Resampler | None = None
        self._samples_heard, self._nbest = 0, nbest
        self._result, self._finished = Transcript("", []), False
        self._reader = SampleReader()

    def __repr__(self) -> str:
        seconds, state = self._samples_heard / self._model_rate, "finished" if self._finished else "open"
        return f"<Session, {state}, after {seconds:.2f} s: {shortened(self._result.text)!r}>"

    def accept(self, samples: Audio | Iterable[Audio], sample_rate: float | None = None) -> Transcript:
        """Take the next piece of audio, however short, and return the transcript so far.

        The last words may still change. A piece is any audio that `transcribe` takes, and a list holds consecutive
        pieces. `sample_rate` defaults to the rate of the earlier pieces, or else to the model's.
        """
        if self._finished:
            raise DescantError("This session is finished, and takes no more audio.", "Start a new one.")
        rate = None if sample_rate is None else checked_rate(sample_rate)
        for form in map(plain_form, several(samples) or [samples]):
            if isinstance(form, Raw):
                piece = self._reader.mono(form.samples, is_one=bool(form.rate))
                check_stream_level(piece)
                self._take(piece, form.rate or rate)
                continue
            file = open_file(form)
            file_rate = self._resampler.rate if self._resampler else file.rate
            for block in file.blocks(file_rate):
                self._take(block, file_rate)
        return self._result

    def _take(self, piece: np.ndarray, rate: float | None) -> None:
        if self._resampler is None:
            self._resampler = _Resampler(rate or self._model_rate, self._model_rate)
        elif rate not in (None, self._resampler.rate):
            raise DescantError(
                f"This stream began at {self._resampler.rate:.10g} Hz, and cannot go on at {rate:.10g} Hz.",
                "Keep to one rate, or start a new session.",
            )
        self._hear(self._resampler.convert(piece))

    def finish(self) -> Transcript:
        """Decode the rest of the audio, and return the final transcript. Times count from the start of the stream."""
        if self._resampler is not None and not self._finished:
            self._hear(self._resampler.convert(np.zeros(0, np.float32), last=True))
            self._decode(self._encoder.finish())
        if self._nbest and isinstance(self._search, BeamStream):
            guesses = self._search.guesses()
            scored = ((score, self._text.followed_by(guess, self._samples_heard)) for score, guess in guesses)
            self._result = RankedTranscript.of(scored, self._nbest)
        self._finished = True
        return self._result

    def _hear(self, samples: np.ndarray) -> None:
        self._samples_heard += len(samples)
        self._decode(self._encoder.accept(samples))

    @torch.no_grad()
    def _decode(self, chunks: Iterable[Tensor]) -> None:
        guess = None
        for encoded in chunks:
            final, guess = self._search.advance(encoded)
            self._text.extend(final, self._samples_heard)
        if guess is not None:
            self._result = self._text.followed_by(guess, self._samples_heard)


class _GrowingTranscript:
    """Spells each word for good once another has begun, so that old tokens are not read again."""

    def __init__(self, task: Transcribes) -> None:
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
        return self._task.transcript(as_hypothesis(emissions), samples_heard)


class _Resampler:
    def __init__(self, rate: float, model_rate: int) -> None:
        self.rate = rate
        self._stream = None if rate == model_rate else soxr.ResampleStream(rate, model_rate, 1)

    def convert(self, samples: np.ndarray, last: bool = False) -> np.ndarray:
        return samples if self._stream is None else self._stream.resample_chunk(samples, last)
