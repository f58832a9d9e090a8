"""Samples that a program hands over, in place of a file: any type of number, in any usual layout."""

import sys
from contextlib import suppress
from typing import Any, SupportsFloat, TypeGuard

import numpy as np

from descant.arguments import describe
from descant.data.audio.mixing import Mixer
from descant.data.codecs import AudioError
from descant.errors import DescantError

LOWEST_RATE, HIGHEST_RATE = 200, 10_000_000
"""In Hz. A lower number is a rate in kHz, and would stretch the audio a thousandfold."""
MAX_CHANNELS = 64
TAKEN = (
    "Give a path, the bytes of an audio file, an open binary file, an array or tensor of samples, "
    'a dict such as {"array": samples, "sampling_rate": 16000}, or a list of these.'
)
HEADERLESS = "For 16-bit PCM without a header, give np.frombuffer(data, np.int16)."

_MAX_STREAM_PEAK = 8
_WIDTHS = {4: (16, 32), 8: (16, 24, 32, 64)}
"""The bits that signed integers of so many bytes may really have. Python, NumPy and torch widen int16 unasked, and
a true 32-bit recording that fits 16 bits would lie below -96 dB."""


class SampleReader:
    """Reads a recording, or consecutive pieces of one. What the earlier pieces showed decides for a doubtful one."""

    def __init__(self) -> None:
        self._bits, self._mixer = 0, Mixer()
        self._layout: tuple[int, int] | None = None
        """The axis of the channels, and their number."""

    def frames(self, samples: object, *, is_one: bool = False) -> np.ndarray:
        """Float32 (frames, channels), which may share the caller's memory. `is_one` rules out a batch."""
        given = _as_array(samples)
        frames = self._scaled(self._arranged(given, is_one))
        if not np.isfinite(frames).all():
            raise AudioError("Cannot use samples that hold NaN or infinity.", "Give finite floats in [-1, 1].")
        return frames

    def mono(self, samples: object, *, is_one: bool = False) -> np.ndarray:
        """A float32 vector. Channels are mixed as those of a file are.

        It is a copy, because a sound card or a generator fills its buffer again while these samples still wait.
        """
        frames = self.frames(samples, is_one=is_one)
        return (frames if frames.shape[1] == 1 else self._mixer.mix(frames)).flatten()

    def _arranged(self, given: np.ndarray, is_one: bool) -> np.ndarray:
        """Sound cards and soundfile give (frames, channels), and torch and librosa (channels, frames)."""
        if self._layout and given.ndim == 2 and given.shape[self._layout[0]] == self._layout[1]:
            return given if self._layout[0] else given.T
        table = given.squeeze()
        if table.ndim <= 1 or not table.size:
            return table.reshape(-1, 1)
        axis = int(table.shape[1] <= table.shape[0])
        channels, shape = table.shape[axis], f"samples shaped {given.shape}"
        if table.ndim > 2 or channels > MAX_CHANNELS:
            remedy = "Give (frames,), (frames, channels) or (channels, frames). For a batch, give list(samples)."
            raise AudioError(f"Cannot use {shape} as one recording.", remedy)
        if axis == 0 and channels > 2 and not is_one:
            raise AudioError(
                f"Cannot use {shape}: the {channels} rows may be channels or recordings.",
                "For recordings, give list(samples). For channels, give samples.T.",
            )
        self._layout = axis, channels
        return table if axis else table.T

    def _scaled(self, given: np.ndarray) -> np.ndarray:
        bits = 8 * given.itemsize
        if given.dtype.kind == "f":
            with np.errstate(over="ignore"):
                return given.astype(np.float32, copy=False)
        if given.dtype.kind == "u":  # Silence is in the middle of the range, as in an 8-bit WAV file.
            return (given / 2.0 ** (bits - 1) - 1).astype(np.float32)
        if given.itemsize in _WIDTHS:
            peak = max(int(given.max(initial=0)), -int(given.min(initial=0)))
            able = (each for each in _WIDTHS[given.itemsize] if each >= self._bits and peak <= 2 ** (each - 1))
            self._bits = bits = next(able, bits)
        return given.astype(np.float32) / np.float32(2 ** (bits - 1))


def is_bytes(value: object) -> TypeGuard[bytes | bytearray | memoryview]:
    return isinstance(value, bytes | bytearray) or (isinstance(value, memoryview) and value.itemsize == 1)


def _as_array(samples: Any) -> np.ndarray:
    if is_bytes(samples):
        raise AudioError("Cannot use bytes as samples, since their type is unknown.", HEADERLESS)
    # Not imported here, since `train` forks its ranks only from a process without torch.
    if (torch := sys.modules.get("torch")) and isinstance(samples, torch.Tensor):
        samples = (samples.float() if samples.is_floating_point() else samples).to_dense().numpy(force=True)
    try:
        given = np.asarray(samples)
    except (ValueError, TypeError, RuntimeError):
        remedy = "Give one array or tensor, or lists of plain numbers that have one length."
        raise AudioError(f"Cannot use {describe(samples)} of uneven or mixed items as samples.", remedy) from None
    if given.ndim == 0:
        raise AudioError(f"Cannot use {describe(samples)} as audio.", TAKEN)
    if given.dtype.kind not in "fiu":
        raise AudioError(f"Cannot use samples of the type {given.dtype}.", "Give floats in [-1, 1], or integers.")
    return given


def check_stream_level(piece: np.ndarray) -> None:
    """A stream cannot be turned down as a whole recording is, since its peak is yet to come."""
    if (peak := np.abs(piece).max(initial=0)) > _MAX_STREAM_PEAK:
        raise AudioError(
            f"Cannot stream float samples that reach {peak:.0f}, far beyond [-1, 1].",
            "If they were cast from int16, pass them as int16 or divide them by 32768.",
        )


def checked_rate(rate: object) -> float:
    with suppress(TypeError, ValueError, RuntimeError):  # An array of several numbers has `__float__` too.
        if isinstance(rate, SupportsFloat) and LOWEST_RATE <= float(rate) <= HIGHEST_RATE:
            return float(rate)
    raise DescantError(
        f"Cannot use a sample rate of {rate!r}.",
        f"Give a number of Hz from {LOWEST_RATE} to {HIGHEST_RATE:,}, such as 16000 for 16 kHz.",
    )
