"""Batches of text. Their audio is one silent sample a row, so that they are laid out as any other batch."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from descant import pulse
from descant.data.batch import Batch, pad_batch
from descant.data.loader import Loaded, Loader
from descant.data.plan import Shape, Step
from descant.data.utterance import Utterance

_SILENCE = np.zeros(1, np.float32)


def text_batch(tokens: Sequence[Sequence[int]], ids: Sequence[str] = (), shape: Shape | None = None) -> Batch:
    return pad_batch([_SILENCE] * len(tokens), tokens, ids, shape and replace(shape, samples=1))


class TextLoader(Loader):
    def dummy_batch(self, shape: Shape, tokens: Sequence[int]) -> Batch:
        rows = [np.resize(np.roll(tokens, row), shape.tokens).tolist() for row in range(shape.rows)]
        return self._pinned(text_batch(rows, ["made up"] * shape.rows, shape))

    def _load(self, step: Step, j: int, is_abandoned: Callable[[], bool]) -> Loaded:
        pulse.beat()
        rows = step.micro_batches[j].utterances.tolist()
        if not rows or is_abandoned():
            return Loaded(None)
        ids, texts = (self._index.cells(name, rows) for name in ("id", "text"))
        sentences = (
            Utterance(id=name, source="", duration=0, text=text) for name, text in zip(ids, texts, strict=True)
        )
        return Loaded(self._pinned(text_batch(list(map(self._targets, sentences)), ids, step.shape)))

    def _pinned(self, batch: Batch) -> Batch:
        if self._pinning_device is None:
            return batch
        with torch.cuda.device(self._pinning_device):
            return batch.pin_memory()
