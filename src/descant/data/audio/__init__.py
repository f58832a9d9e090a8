"""Audio files to mono float32 samples at the model's rate."""

import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soxr

from descant import pulse
from descant.data.audio.flaws import CANCELLING, UNFINISHED, Flaw, warn_once
from descant.data.audio.mixing import Mixer
from descant.data.codecs import AUDIO_SUFFIXES, AudioError, Stream, open_audio
from descant.data.utterance import DOWNMIX, Utterance
from descant.messages import counted

__all__ = [
    "AUDIO_SUFFIXES",
    "AudioError",
    "Decoded",
    "decode",
    "read_audio",
    "read_blocks",
    "render",
    "resample",
    "whole_file",
]

MAX_SHORTFALL_SECONDS = 0.25
"""How much of a declared duration may be missing (and never more than half of it)."""
MAX_SURPLUS_SECONDS = 0.1
"""A file that is at most this much longer than an utterance that starts with it is read whole."""

_BLOCK_FRAMES = 1 << 22
_SURVEY_FRAMES = 1 << 18
_MAX_OVERSHOOT = 2.0
"""Lossy codecs and resampling pass full scale by less than this."""
_CORRECT = "Correct the manifest, or replace the file."


class Decoded(NamedTuple):
    """An utterance's mono samples at the file's own rate, with the file's format."""

    samples: np.ndarray
    rate: int
    channels: int


class Survey(NamedTuple):
    """What decoding an utterance shows."""

    seconds: float
    rate: int
    channels: int
    peak: float
    """Before the utterance's volume applies."""
    flaws: list[Flaw]


def read_audio(utterance: Utterance, sample_rate: int, speed: float = 1.0) -> np.ndarray:
    """Mono float32 samples in [-1, 1]. `speed` applies on top of the utterance's own."""
    return render(decode(utterance), utterance, sample_rate, speed)


def read_blocks(utterance: Utterance, sample_rate: int, seconds: float = 10.0) -> Iterator[np.ndarray]:
    """The samples of `read_audio`, about `seconds` at a time, in bounded memory.

    Audio that may lie far beyond full scale is read twice, to be turned down evenly. A mere overshoot is clipped.
    """
    divisor: float | None = None
    with open_audio(utterance.source) as stream:
        blocks = _mono_blocks(stream, utterance, max(1, round(seconds * utterance.speed * stream.rate)))
        for block in filter(len, _resample_blocks(blocks, stream.rate * utterance.speed, sample_rate)):
            if divisor is None and (stream.is_float or utterance.volume > 1 or _peak(block) > _MAX_OVERSHOOT):
                divisor = survey(utterance, sample_rate).peak
            if divisor is not None and divisor * utterance.volume > 1:
                yield np.clip(block / np.float32(divisor), -1, 1)
            else:
                yield np.clip(block * np.float32(utterance.volume), -1, 1)


def survey(utterance: Utterance, sample_rate: int) -> Survey:
    """Decode an utterance of any length in bounded memory, failing where `read_audio` would."""
    flaws: dict[Flaw, str] = {}
    length, peak = 0, 0.0
    with open_audio(utterance.source) as stream:
        blocks = _mono_blocks(stream, utterance, _SURVEY_FRAMES, lambda source, flaw: flaws.update({flaw: source}))
        for block in _resample_blocks(blocks, stream.rate * utterance.speed, sample_rate):
            pulse.beat()
            if not math.isfinite(block_peak := _peak(block)):
                raise _unconvertible(utterance, sample_rate)
            length, peak = length + len(block), max(peak, block_peak)
    if not length:
        raise _unconvertible(utterance, sample_rate)
    return Survey(length / sample_rate, stream.rate, stream.channels, peak, list(flaws))


def whole_file(path: str | os.PathLike[str]) -> Utterance:
    """The utterance that is all of a file, from its header."""
    source = str(Path(path).absolute())
    with open_audio(source) as stream:
        return Utterance(id=os.fspath(path), source=source, duration=stream.frames / stream.rate)


def resample(samples: np.ndarray, from_rate: float, to_rate: float) -> np.ndarray:
    """Band-limited conversion along the first axis, to float32."""
    samples = np.ascontiguousarray(samples, dtype=np.float32)
    return samples if from_rate == to_rate else soxr.resample(samples, from_rate, to_rate)


def decode(utterance: Utterance) -> Decoded:
    with open_audio(utterance.source) as stream:
        blocks = list(_mono_blocks(stream, utterance, _BLOCK_FRAMES))
    return Decoded(blocks[0] if len(blocks) == 1 else np.concatenate(blocks), stream.rate, stream.channels)


def render(decoded: Decoded, utterance: Utterance, sample_rate: int, speed: float = 1.0) -> np.ndarray:
    """Apply rate, speed and volume, leaving `decoded` as it is. Audio beyond full scale is turned down, not clipped."""
    samples = resample(decoded.samples, decoded.rate * utterance.speed * speed, sample_rate)
    peak = _peak(samples)
    if not len(samples) or not math.isfinite(peak):
        raise _unconvertible(utterance, sample_rate)
    if peak * utterance.volume > 1:
        return samples / np.float32(peak)
    return samples if utterance.volume == 1 else samples * np.float32(utterance.volume)


def turned_down(samples: np.ndarray) -> np.ndarray:
    """Within full scale, as `render` leaves a file's samples."""
    return samples / np.float32(peak) if (peak := _peak(samples)) > 1 else samples


def _peak(samples: np.ndarray) -> float:
    return max(float(samples.max(initial=0)), -float(samples.min(initial=0)))


def _unconvertible(utterance: Utterance, sample_rate: int) -> AudioError:
    return AudioError(f"{utterance.source} is too short or too loud to convert to {sample_rate} Hz", _CORRECT)


def _mono_blocks(
    stream: Stream, utterance: Utterance, size: int, warn: Callable[[str, Flaw], None] = warn_once
) -> Iterator[np.ndarray]:
    """The utterance at the file's own rate, about `size` samples at a time."""
    source, rate = utterance.source, stream.rate
    if utterance.channel >= stream.channels:
        raise AudioError(
            f"{source} has {counted(stream.channels, 'channel')}, so no channel {utterance.channel} (counting from 0)",
            _CORRECT,
        )
    start, declared = (round(seconds * utterance.speed * rate) for seconds in (utterance.offset, utterance.duration))
    if start >= stream.frames:
        raise AudioError(
            f"{source} ends at {stream.frames / rate:.2f} s, before the segment starts at {start / rate:.2f} s",
            _CORRECT,
        )
    if declared == 0:
        raise AudioError(f"the segment of {source} has no duration", _CORRECT)
    is_whole = start == 0 and stream.frames <= declared + MAX_SURPLUS_SECONDS * rate
    found, mixer = 0, Mixer()
    if stream.is_unfinished:
        warn(source, UNFINISHED)
    for frames in stream.blocks(start, stream.frames if is_whole else min(declared, stream.frames - start), size):
        if not np.isfinite(frames).all():
            raise AudioError(f"{source} holds NaN or infinite samples", "Replace the file.")
        found += len(frames)
        if utterance.channel != DOWNMIX or stream.channels == 1:
            yield np.ascontiguousarray(frames[:, max(utterance.channel, 0)])
            continue
        mixed = mixer.mix(frames)
        if mixer.lone_channel is not None:
            warn(source, CANCELLING)
        yield mixed
    if declared - found > min(MAX_SHORTFALL_SECONDS * rate, declared / 2):
        raise AudioError(
            f"{source} has only {found / rate:.2f} s of audio after {start / rate:.2f} s, "
            f"but {declared / rate:.2f} s are declared",
            _CORRECT,
        )


def _resample_blocks(blocks: Iterator[np.ndarray], from_rate: float, to_rate: float) -> Iterator[np.ndarray]:
    if from_rate == to_rate:
        yield from blocks
        return
    resampler = soxr.ResampleStream(from_rate, to_rate, 1)
    yield from map(resampler.resample_chunk, blocks)
    yield resampler.resample_chunk(np.empty(0, np.float32), last=True)
