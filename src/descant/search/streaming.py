"""Searches that take the encoder's output a chunk at a time, and keep only what is still undecided."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from descant.search.ctc import PrefixBeam
from descant.search.hypothesis import Hypothesis, Step
from descant.search.scorers import Scorers
from descant.search.transducer import Beam, Joiner, Predictor
from descant.text.units import BLANK_ID

# Hypotheses that differ only long ago have the same future, and would stay in the beam for ever. After 30 s the best
# of them wins.
MAX_UNDECIDED_FRAMES = 750


class Emission(NamedTuple):
    token: int
    frame: int
    log_prob: float


def as_hypothesis(emissions: Sequence[Emission]) -> Hypothesis:
    tokens, frames = [each.token for each in emissions], [each.frame for each in emissions]
    return Hypothesis(tokens, frames, [each.log_prob for each in emissions])


class StreamSearch(Protocol):
    def advance(self, encoded: Tensor) -> tuple[list[Emission], list[Emission]]:
        """For the next frames (T, D): the tokens that have just become final, and the best guess at those after."""


class CtcStream:
    """Greedy, so that every token is final at once."""

    def __init__(self, log_probs: Callable[[Tensor], Tensor]) -> None:
        self._log_probs, self._frame, self._previous = log_probs, 0, BLANK_ID

    def advance(self, encoded: Tensor) -> tuple[list[Emission], list[Emission]]:
        best, tokens = self._log_probs(encoded).max(-1)
        emissions = []
        for token, log_prob in zip(tokens.tolist(), best.tolist(), strict=True):
            if token not in (BLANK_ID, self._previous):
                emissions.append(Emission(token, self._frame, log_prob))
            self._frame, self._previous = self._frame + 1, token
        return emissions, []


class BeamStream(ABC):
    """A beam search that goes frame by frame, carried from chunk to chunk."""

    held_back = 0
    """How many tokens at the end of a path may still move."""

    def __init__(self, beam: Beam | PrefixBeam) -> None:
        self._beam, self._frame = beam, 0
        self._paths: list[list[Emission]] = [[] for _ in range(beam.sizes.shape[1])]
        # Taken out of the beam's scores, which would otherwise outgrow the precision of float32.
        self._common_score = 0.0

    @abstractmethod
    def _steps(self, encoded: Tensor) -> list[Step]: ...

    def _after_blank(self, path: list[Emission], log_prob: float) -> list[Emission]:
        return path

    def advance(self, encoded: Tensor) -> tuple[list[Emission], list[Emission]]:
        steps = self._steps(encoded)
        for step in zip(*(torch.cat(part).tolist() for part in zip(*steps, strict=True)), strict=True):
            self._paths = [
                self._after_blank(self._paths[parent], log_prob)
                if token == BLANK_ID
                else [*self._paths[parent], Emission(token, self._frame, log_prob)]
                for parent, token, log_prob in zip(*step, strict=True)
            ]
            self._frame += 1
        highest = self._beam.scores.max()
        self._beam.subtract(highest)
        self._common_score += float(highest)
        best = self._paths[int(self._ranks().argmax())]
        decided = self._decide(best)
        return best[:decided], best[decided:]

    def guesses(self) -> list[tuple[float, list[Emission]]]:
        """Each hypothesis's score and its tokens that are not final yet, best first."""
        scored = sorted(zip(self._ranks().tolist(), self._paths, strict=True), key=lambda pair: -pair[0])
        return [pair for pair in scored if pair[0] > -torch.inf]

    def _ranks(self) -> Tensor:
        return ((self._beam.final_scores().double() + self._common_score) / self._beam.sizes)[0]

    def _decide(self, best: list[Emission]) -> int:
        """Drop the hypotheses that left the best one too long ago, cut off what the others share, and count that."""
        shared, penalties = [len(best)], [0.0] * len(self._paths)
        for slot, (path, score) in enumerate(zip(self._paths, self._beam.scores[0].tolist(), strict=True)):
            common = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(path, best, strict=False)))
            parted_at = min((each[common].frame for each in (path, best) if len(each) > common), default=self._frame)
            if score == -torch.inf or self._frame - parted_at > MAX_UNDECIDED_FRAMES:
                penalties[slot], self._paths[slot] = torch.inf, []
            else:
                shared.append(common)
        self._beam.subtract(self._beam.scores.new_tensor(penalties))
        decided = max(0, min(shared) - self.held_back)
        self._paths = [path[decided:] for path in self._paths]
        return decided


class TransducerStream(BeamStream):
    """The modified beam search. With a beam of 1 it is the greedy search."""

    def __init__(
        self, predictor: Predictor, joiner: Joiner, beam: int, blank_penalty: float, scorers: Scorers = ()
    ) -> None:
        self._joiner, self._kept = joiner, Beam(predictor, joiner, 1, beam, blank_penalty, scorers)
        super().__init__(self._kept)

    def _steps(self, encoded: Tensor) -> list[Step]:
        active = encoded.new_ones(1, 1, dtype=torch.bool)
        return [self._kept.advance(frame[None], active) for frame in self._joiner.encoder_proj(encoded)]


class CtcPrefixStream(BeamStream):
    """The prefix search. A token joins a prefix while it is still unlikely, and then moves on to its peak."""

    held_back = 1

    def __init__(
        self, log_probs: Callable[[Tensor], Tensor], beam: int, device: torch.device, scorers: Scorers = ()
    ) -> None:
        self._log_probs, self._kept = log_probs, PrefixBeam(1, beam, device, scorers)
        super().__init__(self._kept)

    def _steps(self, encoded: Tensor) -> list[Step]:
        return [self._kept.advance(column[None]) for column in self._log_probs(encoded)]

    def _after_blank(self, path: list[Emission], log_prob: float) -> list[Emission]:
        if path and log_prob > path[-1].log_prob:
            return [*path[:-1], Emission(path[-1].token, self._frame, log_prob)]
        return path
