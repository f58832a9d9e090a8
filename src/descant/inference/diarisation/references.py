"""Scoring turns against RTTM files: a model's turns for the recordings, or those in another RTTM file."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from descant.data.index import Index
from descant.errors import DescantError
from descant.inference.diarisation.diariser import Diariser
from descant.inference.recordings import find_recordings, is_recording
from descant.messages import list_some
from descant.scoring.diarisation import COLLAR, der_figures
from descant.transcripts.rttm import as_field, read_rttm, read_uem
from descant.transcripts.turns import Turn

logger = logging.getLogger(__name__)


class Reference:
    """The true turns of some recordings, and how others are scored against them."""

    def __init__(
        self, rttm: str | Path, uem: str | Path | None = None, collar: float = COLLAR, skip_overlap: bool = False
    ) -> None:
        self._source, self._turns = rttm, read_rttm(rttm)
        self._settings = (spans := None if uem is None else read_uem(uem)), collar, skip_overlap
        if spans is not None and (unlisted := [name for name in self._turns if name not in spans]):
            raise DescantError(
                f"{uem} has no line for {list_some(unlisted, 3)}, of the recordings in {rttm}.",
                "Give each recording a span to score, or remove its turns from the reference.",
            )
        # A recording that only the UEM file lists has no speech, and its false alarms count.
        self._silent = set(spans or ()) - set(self._turns)
        der_figures(self._turns, {}, *self._settings)  # What cannot be scored is refused before any audio is read.

    def score_file(self, rttm: str | Path) -> dict[str, float | str]:
        output = read_rttm(rttm)
        if output and not set(output) & set(self._turns):
            raise DescantError(
                f"{rttm} is about {list_some(list(output), 3)}, and {self._source} about "
                f"{list_some(list(self._turns), 3)}.",
                "Give each recording the same name in the second field of both files.",
            )
        if absent := [name for name in self._turns if name not in output]:
            logger.warning("%s has no turns for %s, so all speech there is missed.", rttm, list_some(absent, 3))
        return der_figures(self._to_score(output), output, *self._settings)

    def score_model(self, diariser: Diariser, recordings: str | Path) -> dict[str, float | str]:
        """`recordings` is an audio file, a folder or a manifest."""
        files = _audio_files(Path(recordings))
        found = _by_name(files, {*self._turns, *self._silent})
        if len(files) == len(self._turns) == 1 and not found:
            found = dict(zip(self._turns, files, strict=True))
            logger.warning("%s is scored as the recording %s, although the names differ.", *files, *found)
        absent = [name for name in self._turns if name not in found]
        if len(absent) == len(self._turns):
            raise DescantError(
                f"{recordings} has no audio for {list_some(absent, 3)}, the recordings in {self._source}.",
                "Name each audio file as the second field of its RTTM lines does: meeting.wav for `meeting`.",
            )
        if absent:
            logger.warning("Not scored, as %s has no audio for them: %s.", recordings, list_some(absent, 3))
        if others := sorted(set(files) - set(found.values())):
            logger.warning("Not scored, as %s has no turns for them: %s.", self._source, list_some(others, 3))
        output = {name: diariser.diarise(file).turns for name, file in found.items()}
        return der_figures({name: self._turns.get(name, []) for name in output}, output, *self._settings)

    def _to_score(self, names: Iterable[str]) -> dict[str, list[Turn]]:
        if others := [name for name in names if name not in self._turns and name not in self._silent]:
            logger.warning("Not scored, as %s has no turns for them: %s.", self._source, list_some(others, 3))
        return self._turns | {name: [] for name in self._silent}


def _audio_files(recordings: Path) -> dict[str, set[str]]:
    """Each file, with the ids that a manifest gives to it."""
    files: dict[str, set[str]] = defaultdict(set)
    if (recordings.is_dir() and not (recordings / "wav.scp").exists()) or is_recording(recordings):
        for path, error in find_recordings([str(recordings)]):
            if error:
                raise error
            files[path] = set()
    else:
        for utterance in Index.open(recordings):
            files[utterance.source].add(utterance.id)
    return files


def _by_name(files: dict[str, set[str]], names: Collection[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for file, ids in files.items():
        # AMI's ES2004a.Mix-Headset.wav is ES2004a.
        candidates = (*sorted(ids), Path(file).stem, Path(file).name, Path(file).name.partition(".")[0])
        name = next((each for each in map(as_field, candidates) if each in names), None)
        if name and found.setdefault(name, file) != file:
            raise DescantError(
                f"Both {found[name]} and {file} may be the recording {name}.", "Leave out or rename one of them."
            )
    return found
