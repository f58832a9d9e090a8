"""Finding where a text is spoken in a recording."""

import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import get_args

import numpy as np

from descant.data.audio import AudioError, read_blocks, resample, turned_down, whole_file
from descant.data.audio.samples import checked_rate, checked_samples
from descant.data.codecs import open_audio
from descant.errors import DescantError
from descant.inference.hearing import hear
from descant.inference.loaded import Audio, LoadedModel
from descant.inference.phrases import to_phrases
from descant.inference.segmenting import segment
from descant.inference.texts import MAX_CHARACTERS, names_a_file, read_text, too_long
from descant.tasks.abilities import Aligns
from descant.text.sentences import Split, split_text
from descant.text.spelling import Speller
from descant.transcripts.alignment import Alignment

MIN_SCORE = 0.3
MAX_SECONDS = 20.0
MAX_HOURS = 24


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

    def align(self, audio: Audio, text: str | Sequence[str] | Path, sample_rate: int | None = None) -> Alignment:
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
        blocks, duration, delay = self._open(audio, sample_rate)
        heard = hear(self._model, self._speller.classes, blocks, duration)
        max_seconds = self._max_seconds if is_running else None
        segments, left_out = segment(heard, phrases, target, max_seconds, self._min_score, delay)
        return Alignment(segments, left_out, duration, delay, is_running, unwritten)

    def _open(self, audio: Audio, sample_rate: int | None) -> tuple[Iterable[np.ndarray], float, float]:
        """Its blocks, its seconds and its delay."""
        rate = self._model.sample_rate
        if isinstance(audio, str | os.PathLike):
            recording = whole_file(audio)
            _check_duration(recording.id, recording.duration)
            with open_audio(recording.source) as stream:
                return read_blocks(recording, rate), recording.duration, stream.delay
        samples, given_rate = checked_samples(audio), rate if sample_rate is None else checked_rate(sample_rate)
        _check_duration("The audio", len(samples) / given_rate)
        waveform = turned_down(resample(samples, given_rate, rate))
        return self._model.in_blocks(waveform), len(samples) / given_rate, 0.0


def _check_duration(name: str, seconds: float) -> None:
    if seconds > MAX_HOURS * 3600:
        raise AudioError(
            f"{name} lasts over {MAX_HOURS} hours, which is too long to align.",
            "Split the recording and its text into parts.",
        )


def _lines(text: str | Sequence[str] | Path) -> list[str]:
    if isinstance(text, os.PathLike):
        return read_text(Path(text))
    if isinstance(text, str):
        text = text.removeprefix("\ufeff").splitlines()
    lines = list(text) if isinstance(text, Iterable) else [text]
    if not all(isinstance(line, str) for line in lines):
        raise DescantError(f"Cannot use this {type(text).__name__} as text.", "Give a str, a list of them, or a Path.")
    if sum(map(len, lines)) > MAX_CHARACTERS:
        raise too_long("The text")
    return lines
