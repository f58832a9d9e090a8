"""How a transcript is searched for."""

from typing import Literal

from pydantic import Field

from descant.settings import Settings


class SearchSettings(Settings):
    method: Literal["greedy", "beam"] = "beam"
    """Take the best token at each frame, or keep several hypotheses."""
    beam: int = Field(4, ge=1, le=256)
    """Number of hypotheses that the beam search keeps."""
    blank_penalty: float = Field(0.0, ge=-100, le=100)
    """Subtracted from the blank's logit; raise it if words go missing."""
