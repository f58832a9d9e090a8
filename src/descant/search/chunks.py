"""The chunks in which a causal model decodes."""

from typing import Annotated

from pydantic import AfterValidator, Field

from descant.settings import Settings

NO_LIMIT = -1


def _not_zero(frames: int) -> int:
    if frames == 0:
        raise ValueError(f"give a positive number of frames, or {NO_LIMIT} for no limit")
    return frames


ChunkFrames = Annotated[int, Field(ge=NO_LIMIT, le=8192), AfterValidator(_not_zero)]


class ChunkSettings(Settings):
    """The part of the search settings that concerns a causal model."""

    chunk_frames: ChunkFrames | None = None
    """A causal model's chunk size in decoding, in frames of 20 ms; -1 for full context. Default: the trained size
    nearest to 16."""
    left_frames: ChunkFrames | None = None
    """A causal model's left context in decoding, in frames of 20 ms; -1 for no limit. Default: the trained context
    nearest to 128."""
