"""Finding where a text is spoken in a recording."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from descant.arguments import describe
from descant.data.audio import AudioError
from descant.data.audio.forms import Audio
from descant.data.audio.recording import Given, Recording, open_recording
from descant.errors import DescantError
from descant.inference.hearing import hear
from descant.inference.loaded import LoadedModel
from descant.inference.phrases import to_phrases
from descant.inference.segmenting import segment
from descant.inference.texts import MAX_CHARACTERS, names_a_file, read_text, too_long
from descant.messages import counted
from descant.tasks.abilities import Aligns
from descant.text.sentences import Split, split_text
from descant.text.spelling import Speller
from descant.transcripts.alignment import Alignment

MIN_SCORE = 0.3
MAX_SECONDS = 20.0
MAX_HOURS = 24

Text = str | Sequence[str] | os.PathLike[str]


class Aligner:
    """Refuses at once a model or a setting that will not do."""

    def __init__(self, model: LoadedModel, split: Split, min_score: float, max_seconds: float) -> None:
        if split not in get_args(Split):
            raise DescantError(f"Text cannot be split by {split!r}.", f"Give one of {', '.join(get_args(Split))}.")
        if not 0 <= min_score <= 1:
            raise DescantError(f"The minimum score {min_score} is not usable.", "Give a lowest score from 0 to 1.")
        if not 1 <= max_seconds < math.inf:
            raise DescantError(f"Segments cannot be limited to {max_seconds} s.", "Give 1 s or more.")
        task = model.offering(Aligns, "a recogniser with a CTC head")
        task.frame_scorer()
        task.tokenizer.require_text()
        self._model, self._speller = model, Speller(task.tokenizer)
        self._split, self._min_score, self._max_seconds = split, min_score, max_seconds

    def align_each(self, given: Given, text: Any) -> Iterator[Alignment]:
        if not given.is_list:
            return (self.align(recording, text) for recording in given.recordings())
        recordings = list(given.recordings())
        texts = list(text) if isinstance(text, Iterable) and not isinstance(text, str | bytes | Mapping) else None
        if texts is None or len(texts) != len(recordings):
            has = describe(text) if texts is None else counted(len(texts), "text")
            raise DescantError(
                f"Cannot align {counted(len(recordings), 'recording')} with {has}.",
                "Give a list with one text for each recording.",
            )
        return map(self.align, recordings, texts)

    def align(self, audio: Audio | Recording, text: Text, sample_rate: float | None = None) -> Alignment:
        if isinstance(text, str) and names_a_file(text):
            text = Path(text)
        name = str(text) if isinstance(text, os.PathLike) else "The text"
        is_list = not isinstance(text, str | os.PathLike)
        sentences, is_running = split_text(_lines(text), "lines" if is_list and self._split == "auto" else self._split)
        if not sentences:
            raise DescantError(f"{name} holds no words.", "Give what is said in the recording.")
        phrases, target = to_phrases(sentences, is_running, self._speller)
        unwritten = sum(sum(word.unwritten.values()) for phrase in phrases for word in phrase.spelt)
        if not len(target.tokens):
            raise DescantError(
                f"{name} holds nothing that the model can write; it starts with {sentences[0][0].text[:40]!r}.",
                "Use a model of the text's language and script, or spell numbers out.",
            )
        recording = open_recording(audio, sample_rate, self._model.sample_rate)
        duration, delay = recording.duration, recording.delay
        _check_duration(recording.name, duration)
        heard = hear(self._model, self._speller.classes, recording.blocks(self._model.sample_rate), duration)
        max_seconds = self._max_seconds if is_running else None
        segments, left_out = segment(heard, phrases, target, max_seconds, self._min_score, delay)
        return Alignment(segments, left_out, duration, delay, is_running, unwritten)


def _check_duration(name: str, seconds: float) -> None:
    if seconds > MAX_HOURS * 3600:
        raise AudioError(
            f"{name} lasts over {MAX_HOURS} hours, which is too long to align.",
            "Split the recording and its text into parts.",
        )


def _lines(text: Text) -> list[str]:
    if isinstance(text, os.PathLike):
        return read_text(Path(text))
    if isinstance(text, str):
        text = text.removeprefix("\ufeff").splitlines()
    lines: list[Any] = list(text) if isinstance(text, Iterable) and not isinstance(text, Mapping) else [text]
    if not all(isinstance(line, str) for line in lines):
        raise DescantError(f"Cannot use this {type(text).__name__} as text.", "Give a str, a list of them, or a Path.")
    if sum(map(len, lines)) > MAX_CHARACTERS:
        raise too_long("The text")
    return lines
