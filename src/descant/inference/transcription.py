"""What a recogniser can do."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from descant.arguments import describe
from descant.data.audio import AudioError
from descant.data.audio.recording import Recording
from descant.errors import DescantError
from descant.inference.loaded import LoadedModel
from descant.inference.prediction import in_groups
from descant.inference.streaming import Session
from descant.tasks.abilities import TakesGuide, Transcribes
from descant.transcripts.transcript import RankedTranscript, Timed, Transcript


def recogniser(model: LoadedModel) -> Transcribes:
    return model.offering(Transcribes, "a recogniser")


def transcribe_each(
    model: LoadedModel, recordings: Iterable[Recording | AudioError], stream: bool = False
) -> Iterator[Transcript | AudioError]:
    recogniser(model).tokenizer.require_text()
    if stream:
        open_session(model)  # A model that cannot stream is refused before any file is blamed.
        yield from (_on_its_clock(_streamed(model, each), each) for each in recordings)
        return
    for group in in_groups(recordings, lambda each: 0 if isinstance(each, AudioError) else each.duration, model.device):
        yield from map(_on_its_clock, model.predict_recordings(group), group)


def open_session(model: LoadedModel) -> Session:
    task = recogniser(model)
    return Session(task, model.sample_rate, task.search.nbest if isinstance(task, TakesGuide) else None)


@torch.no_grad()
def encode(model: LoadedModel, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    task = recogniser(model)
    remedy = "Give features shaped (N, T, bins), and N whole numbers as their lengths."
    try:
        inputs = torch.as_tensor(features, dtype=torch.float32, device=model.device)
        counts = torch.as_tensor(lengths, device=model.device)
    except (TypeError, ValueError, RuntimeError):
        raise DescantError(f"Cannot encode {describe(features)} with {describe(lengths)}.", remedy) from None
    if inputs.ndim != 3 or counts.shape != inputs.shape[:1]:
        shapes = f"features shaped {tuple(inputs.shape)} with lengths shaped {tuple(counts.shape)}"
        raise DescantError(f"Cannot encode {shapes}.", remedy)
    return task.encode(inputs, counts)


def _on_its_clock(result: Transcript | AudioError, recording: Recording | AudioError) -> Transcript | AudioError:
    """With the times that a player shows, which in a video may start before the audio does."""
    if isinstance(result, AudioError) or isinstance(recording, AudioError) or not recording.delay:
        return result
    return _delayed(result, recording.delay)


def _delayed(result: Timed, delay: float) -> Timed:
    if isinstance(result, RankedTranscript):
        result = replace(result, nbest=[_delayed(each, delay) for each in result.nbest])
    words = [replace(word, start=round(word.start + delay, 3), end=round(word.end + delay, 3)) for word in result.words]
    return replace(result, words=words)


def _streamed(model: LoadedModel, recording: Recording | AudioError) -> Transcript | AudioError:
    if isinstance(recording, AudioError):
        return recording
    session = open_session(model)
    try:
        for block in recording.blocks(model.sample_rate):
            session.accept(block)
    except AudioError as error:
        return error
    return session.finish()
