"""What a recipe would make of a manifest, without training."""

import tempfile
from pathlib import Path
from typing import Any

from descant import recipes
from descant.data.index import Index
from descant.training.corpus import Corpus, Manifests
from descant.training.recipe import Recipe


def plan(recipe: str | Path, overrides: recipes.Overrides = (), *, train: str | Path) -> dict[str, Any]:
    """Reads no audio, apart from the headers of files whose duration the manifest does not give."""
    checked = Recipe.check(recipes.resolve(recipe, overrides), f"the recipe {recipe}")
    index = Index.open(Path(train))
    with tempfile.TemporaryDirectory() as folder:
        checked.task_type.prepare(checked.task, index, Path(folder))
        task = checked.task_type(checked.task, Path(folder))
    corpus = Corpus(checked, task, Manifests(index, None, None, None), task.sizes(index))
    corpus.announce()
    return corpus.summary()
