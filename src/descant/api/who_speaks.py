"""The methods of a trained speaker model that identify people and diarise recordings.

Diarisation is imported late, because SciPy takes a while to load and no other use of a model needs it.
"""

# A str and an array are iterable too, and the first overload is the one that applies to them.
# mypy: disable-error-code="overload-overlap"

from collections.abc import Iterable
from pathlib import Path
from typing import overload

from descant.arguments import AnyPath, checked
from descant.data.audio.forms import Audio
from descant.inference.identification import Identification, Identifier, People, enrol
from descant.inference.loaded import LoadedModel
from descant.inference.voices import Voices
from descant.transcripts.turns import Diarisation


class WhoSpeaks(LoadedModel):
    def enrol(self, people: People, sample_rate: float | None = None) -> Voices:
        """Compute a voiceprint for each person, for `identify` and `diarise`. `enroll` is the same method.

        `people` is a folder with a sub-folder for each person, a manifest with speakers, or a dict from each name to
        one recording or a list of recordings.
        """
        return enrol(self, people, sample_rate)

    @overload
    def identify(
        self, audio: Audio, voices: Voices | AnyPath, threshold: float | None = None, sample_rate: float | None = None
    ) -> Identification: ...
    @overload
    def identify(
        self,
        audio: Iterable[Audio],
        voices: Voices | AnyPath,
        threshold: float | None = None,
        sample_rate: float | None = None,
    ) -> list[Identification]: ...
    @checked
    def identify(
        self,
        audio: Audio | Iterable[Audio],
        voices: Voices | AnyPath,
        threshold: float | None = None,
        sample_rate: float | None = None,
    ) -> Identification | list[Identification]:
        """Say which of the enrolled people speaks in a recording, if any does. A list gives a list.

        `voices` is the result of `enrol`, or its file. A person is named if the cosine is above `threshold`. The
        default threshold suits the model and the enrolled voices.
        """
        identifier, given = Identifier(self, voices, threshold), self.given(audio, sample_rate)
        return given.answer(identifier.identify_each(given.recordings()))

    @overload
    def diarise(
        self,
        audio: Audio,
        sample_rate: float | None = None,
        *,
        speakers: int | None = None,
        voices: Voices | AnyPath | None = None,
        threshold: float | None = None,
    ) -> Diarisation: ...
    @overload
    def diarise(
        self,
        audio: Iterable[Audio],
        sample_rate: float | None = None,
        *,
        speakers: int | None = None,
        voices: Voices | AnyPath | None = None,
        threshold: float | None = None,
    ) -> list[Diarisation]: ...
    @checked
    def diarise(
        self,
        audio: Audio | Iterable[Audio],
        sample_rate: float | None = None,
        *,
        speakers: int | None = None,
        voices: Voices | AnyPath | None = None,
        threshold: float | None = None,
    ) -> Diarisation | list[Diarisation]:
        """Find who speaks when in a recording. A list gives a list. `diarize` is the same method.

        The number of `speakers` is estimated unless it is given. A speaker whose cosine with one of the enrolled
        `voices` is above `threshold` gets that person's name.
        """
        from descant.inference.diarisation.diariser import Diariser

        diariser, given = Diariser(self, speakers, voices, threshold), self.given(audio, sample_rate)
        return given.answer(map(diariser.diarise, given.recordings()))

    @checked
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
        """Diarise an audio file, a folder or a manifest, and return the DER and its parts in percent.

        `rttm` is the reference: a file or a folder. Only the times in the `uem` file are scored. `collar` seconds
        around each boundary of a reference turn are not scored, and with `skip_overlap` neither is overlapped speech.
        """
        from descant.inference.diarisation.diariser import Diariser
        from descant.inference.diarisation.references import Reference

        return Reference(rttm, uem, collar, skip_overlap).score_model(Diariser(self, speakers), recordings)

    enroll, diarize = enrol, diarise
