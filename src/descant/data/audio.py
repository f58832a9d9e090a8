"""Audio files to mono float32 samples at the model's rate."""

import math
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import soxr

from descant.data.utterance import DOWNMIX, Utterance
from descant.errors import DescantError

MAX_SHORTFALL_SECONDS = 0.25
"""How much of a declared duration may be missing (and never more than half of it)."""
MAX_SURPLUS_SECONDS = 0.1
"""A file that is at most this much longer than an utterance that starts with it is read whole."""

_MP3_RUN_UP_SECONDS = 0.5
_UNKNOWN_FRAMES = 2**62  # libsndfile gives the largest integer for a stream without a length.
_CONVERT = "Use WAV, FLAC, Ogg/Opus or MP3; convert other formats with ffmpeg."
_CORRECT = "Correct the manifest, or replace the file."


class AudioError(DescantError):
    """One recording cannot be used. Others may be fine."""


class Decoded(NamedTuple):
    """An utterance's mono samples at the file's own rate, with the file's format."""

    samples: np.ndarray
    rate: int
    channels: int


def read_audio(utterance: Utterance, sample_rate: int, speed: float = 1.0) -> np.ndarray:
    """Mono float32 samples in [-1, 1]. `speed` applies on top of the utterance's own."""
    return render(decode(utterance), utterance, sample_rate, speed)


def whole_file(path: str | os.PathLike[str]) -> Utterance:
    """The utterance that is all of a file, from its header."""
    source = str(Path(path).absolute())
    with _opened(source) as file:
        return Utterance(id=os.fspath(path), source=source, duration=file.frames / file.samplerate)


def resample(samples: np.ndarray, from_rate: float, to_rate: float) -> np.ndarray:
    """Band-limited conversion along the first axis, to float32."""
    samples = np.ascontiguousarray(samples, dtype=np.float32)
    return samples if from_rate == to_rate else soxr.resample(samples, from_rate, to_rate)


def decode(utterance: Utterance) -> Decoded:
    with _opened(utterance.source) as file:
        rate, channels = file.samplerate, file.channels
        if utterance.channel >= channels:
            raise AudioError(
                f"{utterance.source} has {channels} channel(s), so no channel {utterance.channel} (counting from 0)",
                _CORRECT,
            )
        start, declared = (
            round(seconds * utterance.speed * rate) for seconds in (utterance.offset, utterance.duration)
        )
        if start >= file.frames:
            raise AudioError(
                f"{utterance.source} ends at {file.frames / rate:.2f} s, before the segment starts at "
                f"{start / rate:.2f} s",
                _CORRECT,
            )
        if declared == 0:
            raise AudioError(f"the segment of {utterance.source} has no duration", _CORRECT)
        is_whole = start == 0 and file.frames <= declared + MAX_SURPLUS_SECONDS * rate
        frames = _read(file, start, file.frames if is_whole else min(declared, file.frames - start))
    if declared - len(frames) > min(MAX_SHORTFALL_SECONDS * rate, declared / 2):
        raise AudioError(
            f"{utterance.source} has only {len(frames) / rate:.2f} s of audio after {start / rate:.2f} s, "
            f"but {declared / rate:.2f} s are declared",
            _CORRECT,
        )
    if not np.isfinite(frames).all():
        raise AudioError(f"{utterance.source} holds NaN or infinite samples", "Replace the file.")
    return Decoded(_to_mono(frames, utterance.channel), rate, channels)


def render(decoded: Decoded, utterance: Utterance, sample_rate: int, speed: float = 1.0) -> np.ndarray:
    """Apply rate, speed and volume, leaving `decoded` as it is. Audio beyond full scale is turned down, not clipped."""
    samples = resample(decoded.samples, decoded.rate * utterance.speed * speed, sample_rate)
    peak = max(float(samples.max(initial=0)), -float(samples.min(initial=0)))
    if not len(samples) or not math.isfinite(peak):
        raise AudioError(f"{utterance.source} is too short or too loud to convert to {sample_rate} Hz", _CORRECT)
    if peak * utterance.volume > 1:
        return samples / np.float32(peak)
    return samples if utterance.volume == 1 else samples * np.float32(utterance.volume)


def _read(file: soundfile.SoundFile, start: int, count: int) -> np.ndarray:
    """(frames, channels). An MP3 frame borrows bits from earlier ones, so decoding needs a run-up after a seek."""
    run_up = min(start, round(_MP3_RUN_UP_SECONDS * file.samplerate)) if file.format == "MP3" else 0
    if start > run_up:
        file.seek(start - run_up)
    return file.read(run_up + count, "float32", always_2d=True)[run_up:]


def _to_mono(frames: np.ndarray, channel: int) -> np.ndarray:
    channels = frames.shape[1]
    if channel != DOWNMIX or channels == 1:
        return np.ascontiguousarray(frames[:, max(channel, 0)])
    # Column by column, because numpy is slow to reduce over a short last axis.
    return sum((frames[:, i] for i in range(1, channels)), start=frames[:, 0]) / np.float32(channels)


@contextmanager
def _opened(source: str) -> Iterator[soundfile.SoundFile]:
    if source.lower().endswith(".raw"):
        raise AudioError(f"{source} is headerless audio, whose rate and encoding are unknown", _CONVERT)
    try:
        with soundfile.SoundFile(os.fsencode(source)) as file:
            if file.frames == 0:
                raise AudioError(f"{source} holds no samples", "Replace the file.")
            if file.frames >= _UNKNOWN_FRAMES:
                raise AudioError(f"{source} does not state its length; it may be cut short", "Encode the file again.")
            yield file
    except UnicodeEncodeError:
        raise AudioError(f"the path {source!a} cannot be spelled in this locale", "Set PYTHONUTF8=1.") from None
    except soundfile.LibsndfileError as error:
        raise _explain(source, error.error_string) from None


def _explain(source: str, library_message: str) -> AudioError:
    """libsndfile calls most causes a "system error", so ask the file system."""
    try:
        status = Path(source).stat()
    except FileNotFoundError:
        return AudioError(f"{source} does not exist", "Restore the file, or correct its path.")
    except OSError as error:
        return AudioError(f"{source} cannot be opened: {error.strerror}", "Check the path and its permissions.")
    if stat.S_ISDIR(status.st_mode):
        return AudioError(f"{source} is a folder, not an audio file", "Correct the path.")
    if not os.access(source, os.R_OK):
        return AudioError(f"{source} cannot be opened: permission denied", "Make the file readable.")
    if status.st_size == 0:
        return AudioError(f"{source} is empty", "Replace the file.")
    return AudioError(f"{source} is damaged or is not audio ({library_message.rstrip('.')})", _CONVERT)
