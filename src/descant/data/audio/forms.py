"""The forms in which a program may give audio, reduced to three: a path, an encoded file, or samples."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from numbers import Number
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, Union

import numpy as np

from descant.arguments import at_home, describe
from descant.data.audio.samples import TAKEN, checked_rate, is_bytes
from descant.data.codecs import AudioError

if TYPE_CHECKING:
    from torch import Tensor


class BinaryFile(Protocol):
    def read(self) -> bytes: ...


class Decoder(Protocol):
    """torchcodec's `AudioDecoder`, which `datasets` gives for an Audio column from release 4 on."""

    def get_all_samples(self) -> Any: ...


Samples: TypeAlias = Union[np.ndarray, "Tensor", Sequence[float]]
Audio: TypeAlias = Union[  # noqa: UP007  `|` cannot join a quoted name.
    str, os.PathLike[str], bytes, BinaryFile, Samples, tuple[Samples, int], Mapping[str, Any], Decoder
]

_SAMPLES_KEYS, _RATE_KEYS = ("array", "raw"), ("sampling_rate", "sample_rate")
AUDIO_KEYS = {*_SAMPLES_KEYS, "bytes", "path"}
"""A dict that is one recording has one of these."""
_MOST_IN_A_FRAME = 2
"""An item of a list that has so few numbers is one instant of a recording, and not a recording."""


@dataclass(frozen=True)
class Encoded:
    content: bytes
    name: str = ""
    """The file's, if it is known."""


@dataclass(frozen=True)
class Raw:
    samples: object
    rate: float | None = None
    """Samples that come with their own rate are known to be one recording."""


def plain_form(audio: Any) -> str | Encoded | Raw:
    """Of one recording. Samples are not checked yet."""
    if hasattr(audio, "as_py"):  # A cell of an Arrow table, whose text or bytes NumPy would take for samples.
        audio = audio.as_py()
    if isinstance(audio, str | os.PathLike):
        if "\0" in (path := os.fsdecode(audio)) or not path:
            raise AudioError(f"Cannot use {describe(path)} as the path of an audio file.", TAKEN)
        return at_home(path)
    if is_bytes(audio):
        return Encoded(bytes(audio))
    if isinstance(audio, Mapping):
        return _of_dict(audio)
    if hasattr(audio, "get_all_samples"):
        try:
            audio = audio.get_all_samples()
        except RuntimeError as error:
            raise AudioError(f"The {type(audio).__name__} has failed: {error}", "Replace the recording.") from None
    if hasattr(audio, "data") and hasattr(audio, "sample_rate"):
        return Raw(audio.data, checked_rate(audio.sample_rate))
    if hasattr(audio, "read"):
        return _of_file(audio)
    if _is_pair(audio):
        rate, samples = audio if _is_number(audio[0]) else reversed(audio)
        return Raw(samples, checked_rate(rate))
    return Raw(audio)


def several(audio: Any) -> Iterator[Any] | None:
    """The recordings of a list or another iterable. None if `audio` is one recording, as a list of numbers is."""
    if isinstance(audio, set | frozenset):
        raise AudioError("Cannot use a set as audio, since its results would have no order.", "Give a list.")
    if not isinstance(audio, Iterable) or isinstance(audio, str | bytes | bytearray | memoryview | Mapping):
        return None
    if hasattr(audio, "read") or hasattr(audio, "get_all_samples") or _is_pair(audio):
        return None
    if hasattr(audio, "columns"):
        raise AudioError(f"Cannot use {describe(audio)} as audio.", 'Give its column of audio, as in table["audio"].')
    if hasattr(audio, "dtype"):  # An array or a column may hold paths or arrays too.
        return iter(audio) if getattr(audio.dtype, "kind", "f") in "OUST" and getattr(audio, "ndim", 1) != 0 else None
    items = iter(audio)
    first = list(islice(items, 1))
    return None if first and isinstance(audio, Sequence) and _is_frame(first[0]) else chain(first, items)


def _is_number(value: object) -> bool:
    return isinstance(value, Number) or getattr(value, "ndim", None) == 0


def _is_frame(value: Any) -> bool:
    if _is_number(value):
        return True
    is_row = isinstance(value, list | tuple) or getattr(value, "ndim", None) == 1
    return is_row and 0 < len(value) <= _MOST_IN_A_FRAME and all(map(_is_number, value))


def _is_pair(audio: object) -> bool:
    """Samples and their rate, as soundfile and librosa give them; or the reverse, as SciPy and Gradio do."""
    return isinstance(audio, tuple) and len(audio) == 2 and _is_number(audio[0]) != _is_number(audio[1])


def _of_dict(audio: Mapping[str, Any]) -> str | Encoded | Raw:
    """The path beside samples or bytes tells only where they once came from."""

    def first_of(keys: Sequence[str]) -> Any:
        return next((audio[key] for key in keys if audio.get(key) is not None), None)

    if (samples := first_of(_SAMPLES_KEYS)) is not None:
        return Raw(samples, None if (rate := first_of(_RATE_KEYS)) is None else checked_rate(rate))
    content, path = audio.get("bytes"), audio.get("path")
    if isinstance(content, bytes | bytearray | memoryview):
        return Encoded(bytes(content), str(path or ""))
    if content is None and isinstance(path, str | os.PathLike):
        return plain_form(path)
    keys = ", ".join(f"{key!r} ({describe(value)})" for key, value in islice(audio.items(), 8))
    raise AudioError(
        f"Cannot use a dict with {keys or 'no keys'} as audio.",
        'Give "array" with "sampling_rate", or "bytes", or "path". Of a row of a data set, give row["audio"].',
    )


def _of_file(file: Any) -> Encoded:
    """All of it, wherever it stands, and it is left standing there: a buffer that was just written is at its end."""
    remedy = 'Give a file that is open for reading bytes, as from open(path, "rb").'
    if isinstance(file, io.TextIOBase):
        raise AudioError("Cannot use a file that is open as text.", remedy)
    try:
        place = file.tell() if getattr(file, "seekable", bool)() else None
        if place:
            file.seek(0)
        content = file.read()
        if place is not None:
            file.seek(place)
    except (OSError, ValueError, TypeError) as error:
        raise AudioError(f"Cannot read {describe(file)}: {error}.", remedy) from None
    if not isinstance(content, bytes | bytearray):
        raise AudioError(f"Cannot use {describe(file)}, whose read() gives {describe(content)}.", remedy)
    return Encoded(bytes(content), name if isinstance(name := getattr(file, "name", ""), str) else "")
