"""Transcribing the pieces of a part."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from descant import pulse
from descant.data.audio import AudioError
from descant.data.audio.long_cutting import Piece, PieceLimits
from descant.data.cache import short_digest
from descant.data.codecs import mp3
from descant.data.utterance import Utterance
from descant.data.writing import as_manifest_line
from descant.errors import DescantError
from descant.files import checksum
from descant.inference.labelling.filters import score_of
from descant.inference.labelling.parts import Stretch, read_pieces
from descant.inference.labelling.progress import Labelled
from descant.inference.loaded import LoadedModel
from descant.inference.prediction import BATCH_SECONDS, batch_rows, predict_waveforms, whole_seconds
from descant.inference.transcription import recogniser
from descant.settings import flatten
from descant.storage.kinds import LABELLED_BY
from descant.storage.layout import WEIGHTS_FILE
from descant.tasks.abilities import window_seconds
from descant.transcripts.transcript import Transcript

LONGEST_SECONDS = 20.0
"""The usual limit of training recipes."""
BATCH_SHARE = 0.25
"""Of the batches that `transcribe` makes. A part holds too few pieces to fill those without much padding."""

Read = list[tuple[Utterance, Piece | None]] | AudioError


class Labeller:
    def __init__(self, model: LoadedModel, max_seconds: float | None) -> None:
        tokenizer = recogniser(model).tokenizer
        tokenizer.require_text()
        self._model = model
        self._name = short_digest(checksum(model.folder / WEIGHTS_FILE) + tokenizer.vocabulary_fingerprint)[:12]
        trained_on = model.facts.get("longest_seconds")
        self._heard_whole = whole_seconds(model.task, trained_on)
        whole = min(LONGEST_SECONDS, self._heard_whole)
        suiting = PieceLimits.suiting(trained_on, window_seconds(model.task))
        piece = min(whole, suiting.piece) if trained_on else whole
        self._limits = PieceLimits(max_seconds or whole, max_seconds or piece, suiting.packed)

    def identity(self) -> dict[str, Any]:
        """All that its transcripts depend on, by the names that a user knows."""
        settings = flatten(self._model.settings.model_dump(mode="json"))
        search = {name: value for name, value in settings.items() if name.startswith("search.")}
        return {
            "the model": self._name,
            "--max-seconds": self._limits.whole,
            "longest cut": self._limits.piece,
        } | search

    def read(self, stretches: list[Stretch]) -> list[Read]:
        """From any thread, and the same whatever that has read before."""
        mp3.forget_kept()
        return list(map(self._read, stretches))

    def _read(self, stretch: Stretch) -> Read:
        try:
            return read_pieces(stretch, self._model.sample_rate, self._limits)
        except AudioError as error:
            return error
        finally:
            pulse.beat()

    def label(self, part: Iterable[Read], is_stopped: Callable[[], bool]) -> Labelled | None:
        """None if it was stopped on the way."""
        reads = list(part)
        rows = [row for read in reads if not isinstance(read, AudioError) for row in read]
        numbers = [number for number, (_, piece) in enumerate(rows) if piece]
        pieces = [piece for _, piece in rows if piece]
        transcripts = [Transcript("", [])] * len(rows)
        for batch in batch_rows(pieces, BATCH_SHARE * BATCH_SECONDS[self._model.device.type]):
            if is_stopped():
                return None
            for position, transcript in zip(batch, self._transcribe([pieces[each] for each in batch]), strict=True):
                transcripts[numbers[position]] = transcript
            pulse.beat("transcribing")
        lines = [
            as_manifest_line(replace(row, text=heard.text.strip()))
            | {"score": score_of(heard), LABELLED_BY: self._name}
            for (row, _), heard in zip(rows, transcripts, strict=True)
        ]
        return Labelled(lines, [explained(read) for read in reads if isinstance(read, AudioError)])

    def _transcribe(self, pieces: list[Piece]) -> Iterable[Transcript]:
        if pieces[0].duration > self._heard_whole:  # --max-seconds may ask for more than the model hears at once.
            return self._model.predict_recordings(list(self._model.given([piece.samples for piece in pieces], None)))
        return predict_waveforms(self._model.task, [piece.samples for piece in pieces], self._model.device)


def explained(error: DescantError) -> str:
    return f"{error.problem.rstrip('.')}. {error.remedy}"
