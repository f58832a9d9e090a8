"""A recording in, turns out. The audio is read for each stage, a block at a time, so its length costs little memory."""

import logging
from dataclasses import replace
from numbers import Integral
from os import PathLike

import numpy as np

from descant.data.audio import AudioError
from descant.data.audio.forms import Audio
from descant.data.audio.recording import Recording, open_recording
from descant.errors import DescantError
from descant.inference.diarisation import speech
from descant.inference.diarisation.changes import join_turns, split_at_changes
from descant.inference.diarisation.clustering import MOST_SPEAKERS, cluster
from descant.inference.diarisation.naming import with_names
from descant.inference.diarisation.windows import cut_windows, embed_windows
from descant.inference.identification import Identifier
from descant.inference.loaded import LoadedModel
from descant.inference.voices import Voices
from descant.messages import counted, format_duration
from descant.repeats import warn_of
from descant.tasks.abilities import Embeds
from descant.transcripts.turns import Diarisation, Turn

logger = logging.getLogger(__name__)

MAX_HOURS = 24


class Diariser:
    def __init__(
        self,
        model: LoadedModel,
        speakers: int | None = None,
        voices: Voices | str | PathLike[str] | None = None,
        threshold: float | None = None,
    ) -> None:
        model.offering(Embeds, "a speaker model")
        if speakers is not None and not (isinstance(speakers, Integral) and 1 <= speakers <= MOST_SPEAKERS):
            raise DescantError(
                f"Cannot split a recording among {speakers!r} speakers.",
                f"Give a whole number from 1 to {MOST_SPEAKERS}, or leave it out to have the number estimated.",
            )
        if threshold is not None and voices is None:
            logger.warning("The threshold has no effect: it is for naming enrolled voices, and none are given.")
        self._model, self._speakers = model, speakers
        self._identifier = None if voices is None else Identifier(model, voices, threshold)

    def diarise(self, audio: Audio | Recording, sample_rate: float | None = None) -> Diarisation:
        recording = open_recording(audio, sample_rate, self._model.sample_rate)
        name, seconds = recording.name, recording.duration
        if seconds > MAX_HOURS * 3600:
            raise AudioError(
                f"{name} lasts {format_duration(seconds)}, and at most {MAX_HOURS} hours are diarised.",
                "Cut it into parts.",
            )

        def embed(windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return embed_windows(self._model, recording.blocks(self._model.sample_rate), windows)

        stretches = speech.find_speech(recording.blocks(speech.RATE))
        windows, embeddings = embed(cut_windows(stretches))
        if not len(windows):
            return Diarisation([])
        labels = cluster(embeddings, windows, self._speakers)
        parts, labels = split_at_changes(stretches, windows, embeddings, labels, embed)
        turns = with_names(join_turns(parts, list(map(str, labels)), seconds), self._identifier, embed)
        # As for words, times are those that a player shows.
        found = Diarisation([_on_the_clock(turn, recording.delay) for turn in turns])
        if self._speakers and (count := len(found.speakers)) < self._speakers:
            warn_of(name, f"{name} has too little speech for {counted(self._speakers, 'speaker')}; it gets {count}.")
        return found


def _on_the_clock(turn: Turn, delay: float) -> Turn:
    return replace(turn, start=round(turn.start + delay, 3), end=round(turn.end + delay, 3))
