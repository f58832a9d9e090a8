"""Text to an n-gram language model."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from descant.cli.options import Model, Overwrite


class Units(StrEnum):
    AUTO = "auto"
    WORDS = "words"
    TOKENS = "tokens"


def lm(
    model: Model,
    text: Annotated[list[Path], Argument(help="Text files with a sentence on each line, or manifests.")],
    out: Annotated[Path, Option(help="The ARPA file to write. A name that ends in .gz is compressed.")],
    units: Annotated[
        Units, Option(case_sensitive=False, help="The n-gram's units. auto chooses from the recogniser and the text.")
    ] = Units.AUTO,
    order: Annotated[int | None, Option(help="The longest n-gram. Default: about three words.")] = None,
    min_count: Annotated[int, Option(help="Leave out n-grams that occur less often. All words are kept.")] = 1,
    overwrite: Overwrite = False,
) -> None:
    """Estimate an n-gram language model for a recogniser, to use with --lm."""
    from descant.api.ngrams import estimate_lm

    estimate_lm(model, text, out=out, units=units.value, order=order, min_count=min_count, overwrite=overwrite)
