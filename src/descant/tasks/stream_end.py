"""How a causal model hears the end of its audio, the same way in a stream and in a whole clip.

The model works in whole chunks, and may emit a word some time after it was said. So silence is appended, and every
chunk that is then complete is decoded. That is what sherpa-onnx does for a caller who feeds it the same silence.
"""

from dataclasses import replace
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from descant.features.fbank import Fbank
from descant.features.padding import valid_positions
from descant.models.recogniser import Recogniser
from descant.models.zipformer.chunks import LOOK_AHEAD, Chunks
from descant.models.zipformer.settings import NO_LIMIT
from descant.search.hypothesis import Hypothesis

# Feature frames of silence beyond one chunk's. With chunks of 16 that makes 0.66 s, as in sherpa-onnx's examples.
MARGIN = 34
FEATURES_PER_OUTPUT = 4

Count = TypeVar("Count", int, Tensor)


def silent_samples(fbank: Fbank, chunks: Chunks) -> int:
    return (2 * chunks.frames + MARGIN) * fbank.hop_samples


def complete_chunks(feature_frames: Count, chunks: Chunks) -> Count:
    """A chunk runs once there is more than it reads."""
    return (feature_frames - LOOK_AHEAD - 1) // (2 * chunks.frames)


def encode_as_streamed(model: Recogniser, fbank: Fbank, audio: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Audio (N, samples) to the encoder's output and its lengths, in one pass; flushed, if the model has chunks."""
    chunks = model.encoder.chunks
    if chunks.frames == NO_LIMIT:
        return model.encode(*fbank(audio, lengths))
    silence = silent_samples(fbank, chunks)
    audio = functional.pad(audio.where(valid_positions(lengths, audio.shape[1]), 0), (0, silence))
    features, frames = fbank(audio, lengths + silence)
    encoded, _ = model.encode(features, frames)
    return encoded, torch.where(lengths > 0, complete_chunks(frames, chunks) * (chunks.frames // 2), 0)


def within_audio(found: Hypothesis, samples: int, fbank: Fbank) -> Hypothesis:
    """Tokens that were emitted in the appended silence get the time of the audio's last frame."""
    last = max(samples // (FEATURES_PER_OUTPUT * fbank.hop_samples) - 1, 0)
    return replace(found, frames=[min(frame, last) for frame in found.frames])
