"""The options that choose how a recogniser decodes: its search, its head and its chunks."""

from typing import Annotated

from typer import Option

Method = Annotated[str | None, Option("--search", help="greedy or beam. Default: the model's setting.")]
Beam = Annotated[int | None, Option(help="Hypotheses that the beam search keeps.")]
Head = Annotated[str | None, Option(help="transducer, ctc or attention. Default: the model's setting.")]
ChunkFrames = Annotated[int | None, Option(help="A causal model's chunk, in frames of 20 ms; -1 for full context.")]
LeftFrames = Annotated[int | None, Option(help="How far such a chunk looks back, in frames of 20 ms.")]


def search_overrides(**options: object) -> dict[str, object]:
    """The `search` settings of these names, for the options that were given."""
    return {f"search.{name}": value for name, value in options.items() if value is not None}
