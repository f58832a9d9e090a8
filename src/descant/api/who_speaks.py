"""The methods of a trained speaker model that identify people and diarise recordings.

Diarisation is imported late, because SciPy takes a while to load and no other use of a model needs it.
"""

from pathlib import Path

from descant.inference.identification import Identification, Identifier, People, enrol
from descant.inference.loaded import Audio, LoadedModel
from descant.inference.voices import Voices
from descant.transcripts.turns import Diarisation


class WhoSpeaks(LoadedModel):
    def enrol(self, people: People, sample_rate: int | None = None) -> Voices:
        """From a folder with a sub-folder for each person, a manifest, or names with their files or samples."""
        return enrol(self, people, sample_rate)

    def identify(
        self, audio: Audio, voices: Voices | str | Path, threshold: float | None = None, sample_rate: int | None = None
    ) -> Identification:
        """Which of the enrolled people speaks in a file or in samples, if any does."""
        return Identifier(self, voices, threshold).identify(audio, sample_rate)

    def diarise(
        self,
        audio: Audio,
        sample_rate: int | None = None,
        *,
        speakers: int | None = None,
        voices: Voices | str | Path | None = None,
        threshold: float | None = None,
    ) -> Diarisation:
        """Who speaks when in a file or in samples. The number of `speakers` is found, unless it is given.

        A speaker who matches one of the `voices` by more than `threshold` gets that name.
        """
        from descant.inference.diarisation.diariser import Diariser

        return Diariser(self, speakers, voices, threshold).diarise(audio, sample_rate)

    def evaluate_diarisation(
        self,
        recordings: str | Path,
        rttm: str | Path,
        *,
        uem: str | Path | None = None,
        collar: float = 0.25,
        skip_overlap: bool = False,
        speakers: int | None = None,
    ) -> dict[str, float | str]:
        """The DER in percent, of an audio file, a folder or a manifest, against an RTTM file or a folder of them."""
        from descant.inference.diarisation.diariser import Diariser
        from descant.inference.diarisation.references import Reference

        return Reference(rttm, uem, collar, skip_overlap).score_model(Diariser(self, speakers), recordings)

    enroll, diarize = enrol, diarise
