from pathlib import Path

from descant.errors import DescantError
from descant.tasks.speaker import Speaker


class FailsWhileMarked(Speaker):
    """Cannot calibrate while the working directory holds a file named `marked`."""

    def calibrate(self, utterances, measurements):
        if Path("marked").exists():
            raise DescantError("The mark is there.", "Remove it.")
        return super().calibrate(utterances, measurements)
