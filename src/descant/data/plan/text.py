"""The plan for training on text."""

from dataclasses import replace

import numpy as np

from descant.data.plan import BatchSettings, Planner
from descant.data.plan.shapes import HOP_SAMPLES
from descant.errors import DescantError

# Text needs more updates in an epoch than audio, which augmentation lets a model pass through far more often.
_SMALL_CORPUS_STEP_FACTOR = 5


class TextPlanner(Planner):
    """The planner of audio, at a rate at which a token is one hop and lasts a second. So `seconds` counts tokens."""

    sample_rate = HOP_SAMPLES

    def __init__(self, sizes: np.ndarray, settings: BatchSettings, *, seed: int) -> None:
        self.lengths = sizes[:, 0] + 1
        """Of each sentence, with its end."""
        most = settings.tokens
        if not ((self.lengths > 1) & (self.lengths <= most)).any():
            raise DescantError(
                f"No sentence is left to train on: each is empty or longer than batch.tokens ({most}).",
                "Raise batch.tokens, or check the text.* settings.",
            )
        super().__init__(
            self.lengths,
            sizes,
            settings.model_copy(update={"seconds": most, "min_duration": 0, "max_duration": most}),
            sample_rate=self.sample_rate,
            speeds=(1.0,),
            seed=seed,
            fits=lambda _, sizes: sizes[:, 0] > 0,
            repeats=_SMALL_CORPUS_STEP_FACTOR,
        )
        reasons = ("empty after normalisation", f"longer than batch.tokens ({most})")
        codes = (self.lengths[self.excluded.rows] > most).astype(np.int8)
        self.excluded = replace(self.excluded, codes=codes, reasons=reasons)
