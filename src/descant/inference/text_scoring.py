"""Running a task that reads no audio over sentences, in batches of similar length."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from descant import pulse
from descant.data.index import Index, Utterance
from descant.data.index.text import open_text
from descant.data.text_loader import text_batch
from descant.errors import DescantError
from descant.tasks.task import Task

logger = logging.getLogger(__name__)

BATCH_TOKENS = 2000
MAX_SCORED_SENTENCES = 500_000
"""Unlike training text, they are all held in memory."""


def open_scored_text(path: Path) -> Index:
    if len(index := open_text(path)) > MAX_SCORED_SENTENCES:
        raise DescantError(
            f"{path} has {len(index):,} sentences, and at most {MAX_SCORED_SENTENCES:,} are scored.",
            "Give a part of it. A few thousand sentences measure perplexity well.",
        )
    return index


@torch.no_grad()
def predict_text(
    task: Task, sentences: Sequence[Utterance], device: torch.device, part: slice = slice(None)
) -> dict[int, Any]:
    """The predictions by position, for this `part` of the batches."""
    tokens, found = [task.targets(sentence) for sentence in sentences], dict[int, Any]()
    for rows in list(_batches([len(each) + 1 for each in tokens]))[part]:
        pulse.beat()
        found.update(zip(rows, task.predict(text_batch([tokens[row] for row in rows]).to(device)), strict=True))
    return found


def evaluate_text(task: Task, path: Path, device: torch.device) -> dict[str, float]:
    sentences = list(index := open_scored_text(path))
    warn_of_unknown_text(task, index)
    found = predict_text(task, sentences, device)
    return task.score(sentences, [found[row] for row in range(len(sentences))]).metrics


def warn_of_unknown_text(task: Task, index: Index) -> None:
    if type(task).lacks is not Task.lacks and (missing := task.lacks(index)):
        logger.warning(
            "%s: the model's tokens cannot write %s, so the score will mislead. "
            "Match the text to the tokens with text.case and text.punctuation.",
            index.path,
            missing,
        )


def _batches(lengths: list[int]) -> Iterator[list[int]]:
    order, start = sorted(range(len(lengths)), key=lambda row: -lengths[row]), 0
    while start < len(order):
        rows = max(1, BATCH_TOKENS // lengths[order[start]])
        yield order[start : start + rows]
        start += rows
