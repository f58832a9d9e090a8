"""What a search knows of a neural language model. Shapes: N utterances, B prefixes of each, V classes."""

from typing import Protocol

from torch import Tensor

State = list[Tensor]
"""Each is (N, B, ...), so that a search can reorder the prefixes."""


class TokenModel(Protocol):
    end_id: int
    """The class that stands for the end of a sentence."""

    def start(self, rows: int, width: int) -> tuple[Tensor, State]:
        """The log-probabilities (N, B, V) of the first token, and the state of the empty prefix."""

    def step(self, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        """The same after `tokens` (N, B). Every token is read, so the caller must undo the step for a blank."""
