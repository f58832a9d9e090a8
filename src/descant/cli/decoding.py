"""The options that choose which part of a recogniser is used, and in what chunks."""

from typing import Annotated

from typer import Option

Head = Annotated[str | None, Option(help="transducer, ctc or attention. Default: the model's setting.")]
ChunkFrames = Annotated[int | None, Option(help="A causal model's chunk, in frames of 20 ms; -1 for full context.")]
LeftFrames = Annotated[int | None, Option(help="How far such a chunk looks back, in frames of 20 ms.")]


def decoding_overrides(head: str | None, chunk_frames: int | None, left_frames: int | None) -> dict[str, object]:
    given = {"search.head": head, "search.chunk_frames": chunk_frames, "search.left_frames": left_frames}
    return {name: value for name, value in given.items() if value is not None}
