from pathlib import Path

import torch

from descant.errors import DescantError
from descant.tasks.speaker import Speaker


class FailsWhileMarked(Speaker):
    """Cannot calibrate while the working directory holds a file named `marked`."""

    def calibrate(self, utterances, measurements):
        if Path("marked").exists():
            raise DescantError("The mark is there.", "Remove it.")
        return super().calibrate(utterances, measurements)


class CountsClips(Speaker):
    """Also calibrates a buffer of integers."""

    def __init__(self, settings, folder):
        super().__init__(settings, folder)
        self.model.register_buffer("clips", torch.tensor(0))

    def calibrate(self, utterances, measurements):
        return super().calibrate(utterances, measurements) | {"clips": torch.tensor(len(utterances))}
