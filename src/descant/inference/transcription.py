"""What a recogniser can do."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from os import PathLike
from pathlib import Path

import torch
from torch import Tensor

from descant.data.audio import AudioError, read_blocks
from descant.data.codecs import open_audio
from descant.data.index import Utterance
from descant.inference.loaded import BLOCK_SECONDS, Audio, LoadedModel, open_file
from descant.inference.prediction import in_groups
from descant.inference.streaming import Session
from descant.tasks.abilities import TakesGuide, Transcribes
from descant.transcripts.transcript import RankedTranscript, Timed, Transcript


def recogniser(model: LoadedModel) -> Transcribes:
    return model.offering(Transcribes, "a recogniser")


def transcribe(model: LoadedModel, audio: Audio, sample_rate: int | None) -> Transcript:
    if not isinstance(audio, str | PathLike):
        recogniser(model).tokenizer.require_text()
        return model.predict_samples(audio, sample_rate)
    (result,) = transcribe_each(model, [audio], stream=False)
    if isinstance(result, AudioError):
        raise result
    return result


def transcribe_each(model: LoadedModel, paths: Iterable[str | Path], stream: bool) -> Iterator[Transcript | AudioError]:
    recogniser(model).tokenizer.require_text()
    opened = map(open_file, paths)
    if stream:
        open_session(model)  # A model that cannot stream is refused before any file is blamed.
        yield from (
            _on_its_clock(_streamed(model, each), each) if isinstance(each, Utterance) else each for each in opened
        )
        return
    for group in in_groups(opened, lambda each: each.duration if isinstance(each, Utterance) else 0, model.device):
        results = iter(model.predict([each for each in group if isinstance(each, Utterance)]))
        yield from (_on_its_clock(next(results), each) if isinstance(each, Utterance) else each for each in group)


def open_session(model: LoadedModel) -> Session:
    task = recogniser(model)
    return Session(task, model.sample_rate, task.search.nbest if isinstance(task, TakesGuide) else None)


@torch.no_grad()
def encode(model: LoadedModel, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    features = torch.as_tensor(features, dtype=torch.float32, device=model.device)
    return recogniser(model).encode(features, torch.as_tensor(lengths, device=model.device))


def _on_its_clock(result: Transcript | AudioError, recording: Utterance) -> Transcript | AudioError:
    """With the times that a player shows, which in a video may start before the audio does."""
    if isinstance(result, AudioError):
        return result
    try:
        with open_audio(recording.source) as stream:
            delay = stream.delay
    except AudioError as error:
        return error
    return _delayed(result, delay) if delay else result


def _delayed(result: Timed, delay: float) -> Timed:
    if isinstance(result, RankedTranscript):
        result = replace(result, nbest=[_delayed(each, delay) for each in result.nbest])
    words = [replace(word, start=round(word.start + delay, 3), end=round(word.end + delay, 3)) for word in result.words]
    return replace(result, words=words)


def _streamed(model: LoadedModel, utterance: Utterance) -> Transcript | AudioError:
    session = open_session(model)
    try:
        for block in read_blocks(utterance, model.sample_rate, BLOCK_SECONDS):
            session.accept(block)
    except AudioError as error:
        return error
    return session.finish()
