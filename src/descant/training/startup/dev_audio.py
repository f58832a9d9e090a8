"""Trying the dev audio before the first step, since the first validation may be hours away."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from descant import pulse
from descant.data.codecs import AudioError, open_audio
from descant.data.index import Index, Utterance
from descant.errors import DescantError
from descant.messages import counted
from descant.training.run import Run

SAMPLED_UTTERANCES = 32


def try_dev_audio(run: Run) -> None:
    """Opens a few recordings of each --dev, and all of them if one of those fails."""
    for name, utterances in run.dev_utterances.items():
        if (index := run.dev[name]).has_audio and index is not run.corpus.held_out():
            pulse.beat("trying the dev audio")
            _try(utterances, index.path, run.unreadable_allowance)


def _try(index: Index | Sequence[Utterance], path: Path, allowance: int) -> None:
    if not _faults(index[row] for row in range(0, len(index), 1 + len(index) // SAMPLED_UTTERANCES)):
        return
    faults = _faults(index)
    if len(faults) == len(index) or len(faults) > allowance:
        count = (
            "No dev utterance is readable"
            if len(faults) == len(index)
            else f"{counted(len(faults), 'recording is', 'recordings are')} unreadable"
        )
        raise DescantError(
            f"{count} in {path}, which --dev names. The first: {faults[0]}",
            "Correct the paths, or give --audio-root. `descant data check MANIFEST` lists every problem.",
        )


def _faults(utterances: Iterable[Utterance]) -> list[str]:
    faults = []
    for utterance in utterances:
        pulse.beat()
        try:
            with open_audio(utterance.source):
                pass
        except AudioError as error:
            faults.append(error.problem)
    return faults
