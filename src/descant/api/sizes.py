"""The size of a recipe's network, before there is any data."""

import tempfile
from pathlib import Path
from typing import Any

import torch

from descant.tasks.speaker.task import write_speakers
from descant.text.imported import PlaceholderTokenizer
from descant.text.reading import load_tokenizer
from descant.training.recipe import Recipe

ASSUMED_LETTERS = 32


def size_of(recipe: Recipe) -> dict[str, Any]:
    """Empty for a language model, whose size follows from the amount of text."""
    task, text = recipe.trainer.task, recipe.text
    if task not in ("recognition", "speaker"):
        return {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if text:
            PlaceholderTokenizer(text.vocab_size if text.units in ("subword", "byte") else ASSUMED_LETTERS).save(folder)
            assumption = f"with {len(load_tokenizer(folder)):,} tokens"
        else:
            write_speakers(folder, ["a", "b"])
            assumption = "without the classifier"
        with torch.device("meta"):
            built = recipe.task_type(recipe.task, folder)
    left_out = () if text else built.vocabulary_tensors
    count = sum(each.numel() for name, each in built.model.named_parameters() if not name.startswith(left_out))
    return {"parameters": count, "parameters_counted": assumption}
