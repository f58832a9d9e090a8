"""Enrolling people, and saying which of them speaks."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from descant.arguments import describe
from descant.data.audio import AudioError, read_blocks
from descant.data.audio.forms import Audio
from descant.data.audio.recording import Recording, open_recording, unless_failed
from descant.data.audio.voiceless import is_steady
from descant.data.index import Index
from descant.errors import DescantError
from descant.files import checksum
from descant.inference import speakers
from descant.inference.loaded import LoadedModel
from descant.inference.voices import Voices
from descant.messages import list_some
from descant.repeats import listed
from descant.scoring.similarity import unit, voiceprint
from descant.storage.layout import WEIGHTS_FILE
from descant.tasks.abilities import Embeds
from descant.transcripts.rttm import as_field
from descant.transcripts.turns import UNKNOWN

logger = logging.getLogger(__name__)

STRANGERS_REJECTED = 0.9
"""The fraction of strangers that the threshold from the enrolled voices is to reject."""
MOST_STRANGER_RECORDINGS = 2000

People = str | PathLike[str] | Mapping[str, Audio | Iterable[Audio]]


@dataclass(frozen=True)
class Identification:
    """Which enrolled person speaks in a recording."""

    speaker: str | None
    """The person's name, or None for an unknown speaker."""
    score: float
    """The cosine with the nearest enrolled voice."""
    nearest: str | None
    """The name of the nearest enrolled voice, or None if the audio holds no voice."""
    threshold: float
    """The threshold that was used."""


class Identifier:
    """Enrolled voices that fit a model, and the threshold by which a speaker is one of them."""

    def __init__(
        self, model: LoadedModel, voices: Voices | str | PathLike[str], threshold: float | None = None
    ) -> None:
        model.offering(Embeds, "a speaker model")
        if threshold is not None:
            speakers.check_threshold(threshold)
        if not isinstance(voices, Voices | str | PathLike):
            raise DescantError(f"Cannot use {describe(voices)} as `voices`.", "Give what `enrol` returns, or its file.")
        self._model = model
        self.voices = voices if isinstance(voices, Voices) else Voices.load(voices)
        if self.voices.model != fingerprint(model):
            source = "The voices" if isinstance(voices, Voices) else f"The voices in {voices}"
            raise DescantError(
                f"{source} were enrolled with another model than the one in {model.folder}.",
                "Use that model, or enrol the people again with this one. Embeddings of two models cannot be compared.",
            )
        self.threshold = _default_threshold(model, self.voices) if threshold is None else threshold

    def scores(self, embeddings: np.ndarray) -> np.ndarray:
        """(..., D) to cosines (..., names)."""
        if embeddings.shape[-1] != self.voices.voiceprints.shape[1]:
            raise DescantError("The voiceprints do not have the size of this model's embeddings.", "Enrol again.")
        return np.clip(unit(embeddings) @ self.voices.voiceprints.T, -1, 1)

    def identify(self, audio: Audio, sample_rate: float | None = None) -> Identification:
        return next(self.identify_each([open_recording(audio, sample_rate, self._model.sample_rate)]))

    def identify_each(self, recordings: Iterable[Recording]) -> Iterator[Identification]:
        return map(self._nearest, speakers.embed_voices(self._model, recordings))

    def _nearest(self, embedding: np.ndarray | None) -> Identification:
        if embedding is None:
            return Identification(None, 0.0, None, self.threshold)
        scores = self.scores(embedding)
        nearest, score = self.voices.names[scores.argmax()], float(scores.max())
        return Identification(nearest if score > self.threshold else None, score, nearest, self.threshold)


def fingerprint(model: LoadedModel) -> str:
    return checksum(model.folder / WEIGHTS_FILE)


def enrol(model: LoadedModel, people: People, sample_rate: float | None) -> Voices:
    model.offering(Embeds, "a speaker model")
    if isinstance(people, str | PathLike):
        embeddings = _embed_manifest(model, Path(people))
    elif isinstance(people, Mapping):
        _check_names(list(people))
        embeddings = {name: _embed_person(model, name, audio, sample_rate) for name, audio in people.items()}
    else:
        raise DescantError(
            f"Cannot enrol people from a {type(people).__name__}.",
            'Give a folder, a manifest, or names with their audio, as in {"ann": ["a.wav", "b.wav"]}.',
        )
    voiceprints = unit(np.stack([voiceprint(each) for each in embeddings.values()]))
    score = _stranger_score(list(embeddings.values()), voiceprints)
    return Voices(list(embeddings), voiceprints, fingerprint(model), score)


def _embed_manifest(model: LoadedModel, manifest: Path) -> dict[str, list[np.ndarray]]:
    utterances = list(Index.open(manifest))
    if unnamed := [each.id for each in utterances if not each.speaker]:
        raise DescantError(
            f"{manifest} has no speaker for {list_some(unnamed, 3)}.",
            "Give a folder with one sub-folder for each person, or a manifest with a `speaker` in each row.",
        )
    _check_names(list({each.speaker for each in utterances}))
    embeddings, failures = defaultdict(list), []
    for utterance, result in zip(utterances, model.predict(utterances), strict=True):
        if isinstance(result, AudioError):
            failures.append((utterance.id, result.problem))
        elif not result.any():
            failures.append((utterance.id, "it is silent"))
        elif is_steady(read_blocks(utterance, model.sample_rate), model.sample_rate):
            failures.append((utterance.id, speakers.STEADY))
        else:
            embeddings[utterance.speaker].append(result)
    if failures:
        raise DescantError(
            f"Cannot enrol {len(failures)} of the recordings in {manifest}:{listed(failures)}",
            "Replace or remove them.",
        )
    return dict(sorted(embeddings.items()))


def _embed_person(model: LoadedModel, name: str, audio: object, sample_rate: float | None) -> list[np.ndarray]:
    try:
        recordings = model.given(audio, sample_rate).recordings()
        embeddings = list(map(unless_failed, speakers.embed_each(model, recordings, needs_voice=True)))
    except DescantError as error:
        raise DescantError(f"Cannot enrol {name!r}: {error.problem}", error.remedy) from None
    if not embeddings:
        raise DescantError(f"{name!r} has no recordings.", "Give at least one for each person.")
    return embeddings


def _check_names(names: Sequence[object]) -> None:
    if not names:
        raise DescantError("There is nobody to enrol.", "Give at least one person.")
    in_rttm: dict[str, str] = {}
    for name in names:
        if not isinstance(name, str) or not name.strip() or "\0" in name:
            raise DescantError(f"Cannot use {name!r} as a person's name.", "Give each name as text that is not empty.")
        if name == UNKNOWN:
            raise DescantError(f"{name!r} is the answer for a person who is not enrolled.", "Choose another name.")
        if (other := in_rttm.setdefault(as_field(name), name)) != name:
            raise DescantError(f"{other!r} and {name!r} would be one name in an RTTM file.", "Rename one of them.")


def _stranger_score(people: Sequence[Sequence[np.ndarray]], voiceprints: np.ndarray) -> float | None:
    """Each person is a stranger to the others. The best wrong score rises with their number, as a stranger's does."""
    if len(people) < 2:
        return None
    recordings = [(person, each) for person, embeddings in enumerate(people) for each in embeddings]
    owners, embeddings = zip(*recordings[:: 1 + len(recordings) // MOST_STRANGER_RECORDINGS], strict=True)
    scores = unit(np.stack(embeddings)) @ voiceprints.T
    scores[np.arange(len(owners)), owners] = -1
    score = float(np.quantile(scores.max(1), STRANGERS_REJECTED))
    # A few people are a poor sample of strangers: the next one is likely to be nearer than any of them.
    return score + (1 - score) / (len(people) + 1)


def _default_threshold(model: LoadedModel, voices: Voices) -> float:
    """The model's own threshold is for one comparison, and would let in more strangers with every enrolled person."""
    if known := [each for each in (model.facts.get("threshold"), voices.stranger_score) if each is not None]:
        return max(known)
    logger.warning(
        "This model has no threshold of its own, and only one person is enrolled, so %g is used. "
        "Give --threshold, enrol more people, or run `descant evaluate MODEL MANIFEST --false-accepts 1`.",
        speakers.FALLBACK_THRESHOLD,
    )
    return speakers.FALLBACK_THRESHOLD
