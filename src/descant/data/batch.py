"""Padded tensors of audio and tokens."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from descant.data.shapes import Shape


@dataclass
class Batch:
    """N rows, of which the real ones come first. The others are filler: copies of the first row, with weight 0."""

    audio: Tensor
    """(N, samples) float32, padded with zeros."""
    lengths: Tensor
    """(N,) int64, in samples."""
    weights: Tensor
    """(N,) float32: 1 for real rows and 0 for filler."""
    tokens: Tensor
    """(N, tokens) int64, padded with zeros."""
    token_lengths: Tensor
    """(N,) int64."""
    noise: Tensor | None = None
    """(N, samples): noise as long as the row, or zeros for a row that gets none."""
    impulse: Tensor | None = None
    """(N, at most a second): a room response, or zeros for a row that gets none."""
    ids: tuple[str, ...] = ()
    """Of the real rows."""
    seconds: float = 0.0
    """The audio in the real rows."""

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def to(self, device: torch.device | str) -> "Batch":
        """A copy on `device`. The host waits only for a copy to the CPU, which it could otherwise read too early."""
        non_blocking = torch.device(device).type != "cpu"
        return self._with({name: value.to(device, non_blocking=non_blocking) for name, value in self.tensors().items()})

    def pin_memory(self) -> "Batch":
        return self._with({name: value.pin_memory() for name, value in self.tensors().items()})

    def _with(self, tensors: dict[str, Any]) -> "Batch":
        return dataclasses.replace(self, **tensors)


def pad_batch(
    waveforms: Sequence[np.ndarray],
    tokens: Sequence[Sequence[int]] | None = None,
    ids: Sequence[str] = (),
    shape: Shape | None = None,
    *,
    sample_rate: int = 16000,
) -> Batch:
    """A batch of one or more waveforms, in `shape` or else the smallest that holds them.

    Audio longer than the shape is cropped. `sample_rate` serves only to count `Batch.seconds`.
    """
    real = len(waveforms)
    tokens = [()] * real if tokens is None else tokens
    if not real or len(tokens) != real:
        raise ValueError(f"a batch needs waveforms and a transcript for each, not {real} and {len(tokens)}")
    most_tokens = max(map(len, tokens))
    shape = shape or Shape(real, max(map(len, waveforms)), max(1, most_tokens))
    if real > shape.rows or most_tokens > shape.tokens:
        raise ValueError(f"{real} rows of up to {most_tokens} tokens do not fit {shape}")
    filler = shape.rows - real
    audio_rows = [waveform[: shape.samples] for waveform in (*waveforms, *[waveforms[0]] * filler)]
    token_rows = [*tokens, *[tokens[0]] * filler]
    return Batch(
        audio=pad_rows(audio_rows, shape.rows, shape.samples),
        lengths=torch.tensor([len(row) for row in audio_rows]),
        weights=torch.tensor([1.0] * real + [0.0] * filler, dtype=torch.float32),
        tokens=pad_rows(token_rows, shape.rows, shape.tokens, np.int64),
        token_lengths=torch.tensor([len(row) for row in token_rows]),
        ids=tuple(ids),
        seconds=sum(map(len, audio_rows[:real])) / sample_rate,
    )


def pad_rows(rows: Sequence[np.ndarray | Sequence[int]], height: int, width: int, dtype: type = np.float32) -> Tensor:
    """(height, width) zeros with these rows at the top left."""
    padded: np.ndarray = np.zeros((height, width), dtype)
    for target, row in zip(padded, rows, strict=False):
        target[: len(row)] = row
    return torch.from_numpy(padded)
