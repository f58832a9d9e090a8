"""One recording that a model is to process, in whichever form it was given."""

import tempfile
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from descant.data.audio import read_blocks, resample, turned_down, whole_file
from descant.data.audio.forms import Encoded, Raw, plain_form, several
from descant.data.audio.samples import HEADERLESS, SampleReader, checked_rate
from descant.data.codecs import AudioError, open_audio
from descant.files import explain_write_errors

BLOCK_SECONDS = 10
UNNAMED = "The audio"


class InMemory:
    delay = 0.0

    def __init__(self, name: str, samples: np.ndarray, rate: float) -> None:
        self.name, self.rate, self._samples = name, rate, samples
        self.duration = len(samples) / rate

    def waveform(self, rate: float) -> np.ndarray:
        return turned_down(resample(self._samples, self.rate, rate))

    def blocks(self, rate: float) -> Iterator[np.ndarray]:
        waveform, size = self.waveform(rate), round(BLOCK_SECONDS * rate)
        return iter(np.split(waveform, range(size, len(waveform), size)))


class OnDisk:
    """A file is read a block at a time, so its length costs little memory."""

    def __init__(self, path: str, name: str | None = None) -> None:
        self.name, self._scratch = name or path, path if name else None
        with self._naming_errors():
            self.utterance = replace(whole_file(path), id=self.name)
            with open_audio(self.utterance.source) as stream:
                self.rate, self.delay = stream.rate, stream.delay
        self.duration = self.utterance.duration

    @classmethod
    def of(cls, encoded: Encoded, name: str) -> "OnDisk":
        """Through a scratch file, which lasts as long as the recording. So bytes meet the same decoders as files."""
        suffix = ".pcm" if encoded.name.lower().endswith(".pcm") else ""
        with ExitStack() as scratch:
            with explain_write_errors(Path(tempfile.gettempdir())):
                file = Path(scratch.enter_context(tempfile.TemporaryDirectory(prefix="descant-")), f"audio{suffix}")
                file.write_bytes(encoded.content)
            try:
                recording = cls(str(file), name)
            except AudioError as error:
                remedy = f"{error.remedy} Bytes must hold a whole audio file. {HEADERLESS}"
                raise AudioError(error.problem, remedy) from None
            weakref.finalize(recording, scratch.pop_all().close)
        return recording

    def blocks(self, rate: float) -> Iterator[np.ndarray]:
        with self._naming_errors():
            yield from read_blocks(self.utterance, round(rate), BLOCK_SECONDS)

    def named(self, error: AudioError) -> AudioError:
        """Without the name of a scratch file, which means nothing to the caller."""
        return type(error)(error.problem.replace(self._scratch, self.name), error.remedy) if self._scratch else error

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except AudioError as error:
            raise self.named(error) from None


Recording = InMemory | OnDisk


def open_recording(audio: object, sample_rate: object, model_rate: int, name: str = UNNAMED) -> Recording:
    """Samples that do not bring their own rate have `sample_rate`, or else the model's."""
    rate = model_rate if sample_rate is None else checked_rate(sample_rate)
    if isinstance(audio, Recording):
        return audio
    try:
        if isinstance(form := plain_form(audio), Raw):
            return InMemory(name, SampleReader().mono(form.samples, is_one=bool(form.rate)), form.rate or rate)
    except AudioError as error:
        raise error if name == UNNAMED else AudioError(f"{name}: {error.problem}", error.remedy) from None
    return open_file(form, name)


def open_file(form: str | Encoded, name: str = UNNAMED) -> OnDisk:
    return OnDisk(form) if isinstance(form, str) else OnDisk.of(form, form.name or name)


class Given:
    """The argument of a call, which is one recording or several. Each is opened only when it is reached."""

    def __init__(self, audio: object, sample_rate: object, model_rate: int, argument: str = "audio") -> None:
        self._rate = None if sample_rate is None else checked_rate(sample_rate)
        items = several(audio)
        self.is_list = items is not None
        self._items, self._model_rate, self._argument = items or iter([audio]), model_rate, argument

    def __iter__(self) -> Iterator[Recording | AudioError]:
        """One that cannot be opened has its error in its place."""
        for place, item in enumerate(self._items):
            name = f"{self._argument}[{place}]" if self.is_list else UNNAMED
            try:
                yield open_recording(item, self._rate, self._model_rate, name)
            except AudioError as error:
                yield error

    def recordings(self) -> Iterator[Recording]:
        """The first that cannot be opened is raised."""
        return map(unless_failed, self)

    def answer(self, results: Iterator[Any]) -> Any:
        """A list for a list, and one result for one recording. The first error among the results is raised."""
        found = list(map(unless_failed, results))
        return found if self.is_list else found[0]


def unless_failed(result: Any) -> Any:
    if isinstance(result, AudioError):
        raise result
    return result
