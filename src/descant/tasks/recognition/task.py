"""Training and decoding an encoder with its heads."""

import copy
import json
import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from descant import __version__, pulse
from descant.controls import Controls
from descant.data.audio.long_cutting import Piece, PieceLimits, cut
from descant.data.batch import Batch
from descant.data.index import Index, Utterance
from descant.errors import DescantError
from descant.features.check import kernel_check as features_check
from descant.features.specaugment import spec_augment
from descant.kernels.agreement import KernelCheck
from descant.models.encoders.base import CanStream, EncoderContext, EncoderStream
from descant.models.heads.base import KnowsLanguage, ScoresFrames, SearchesStreams, Terms
from descant.models.heads.table import HEADS
from descant.models.recogniser import Recogniser
from descant.search.chunks import NO_LIMIT
from descant.search.guide import Guide
from descant.search.hypothesis import Hypothesis
from descant.search.settings import SearchSettings
from descant.search.streaming import StreamSearch
from descant.tasks.recognition.settings import RecognitionSettings
from descant.tasks.recognition.transcript_scores import score_transcripts
from descant.tasks.recognition.two_views import two_views
from descant.tasks.task import Loss, Progress, Score, Task
from descant.tasks.task_files import TaskFiles, write_task_files
from descant.text.imported import SYMBOL
from descant.text.tokenizer import PlaceholderTokenizer, announce_notation, build_tokenizer, count_units, load_tokenizer
from descant.text.units import UNKNOWN_ID
from descant.transcripts.long_joining import join
from descant.transcripts.long_nbest import join_ranked
from descant.transcripts.transcript import RankedTranscript, Transcript, Word
from descant.user_code import names_a_class

CLOCK_TICK_SECONDS = 600
# The task's own control. Those of each head follow it, and then those of the model's table.
MASKS_ON, OWN_CONTROLS = range(2)


class Recognition(Task):
    settings_type = RecognitionSettings
    model: Recogniser
    vocabulary_tensors = tuple(prefix for head in HEADS.values() for prefix in head.vocabulary_tensors)
    guide = Guide()

    @classmethod
    def prepare(cls, settings: RecognitionSettings, index: Index, folder: Path) -> None:
        def build() -> np.ndarray:
            # Apart from `folder`, where a subclass may have put files that the cache must not hand to other tasks.
            with tempfile.TemporaryDirectory() as scratch:
                build_tokenizer(settings.text, index.texts).save(Path(scratch))
                files = {name: content.hex() for name, content in TaskFiles(Path(scratch)).items()}
            return np.frombuffer(json.dumps(files).encode(), np.uint8)

        if settings.text.tokenizer:
            # Every time, since the file may have changed and is checked against the transcripts.
            build_tokenizer(settings.text, index.texts).save(folder)
        else:
            # Cached, because going through millions of transcripts would delay every new run by seconds.
            packed = index.derived(f"tokenizer {__version__} {settings.text.model_dump_json()}", build)
            files = json.loads(packed.tobytes())
            write_task_files(folder, {name: bytes.fromhex(content) for name, content in files.items()})
        announce_notation(load_tokenizer(folder))

    def __init__(self, settings: RecognitionSettings, folder: Path) -> None:
        self.settings = settings
        self.tokenizer = load_tokenizer(folder).with_normalisation(settings.text.normalisation)
        self.vocabulary = f"{len(self.tokenizer)} tokens, fingerprint {self.tokenizer.vocabulary_fingerprint[:16]}"
        context = EncoderContext(settings.features, settings.speed, settings.search)
        self.model = Recogniser(settings.model, settings.loss, len(self.tokenizer), context)
        for head in self.model.heads.values():
            head.check_tokens(self.tokenizer.pieces)
        self.encoder, self.fbank = self.model.whole_encoder, self.model.whole_encoder.fbank
        has_chunks = {settings.search.chunk_frames, settings.search.left_frames} - {None, NO_LIMIT}
        own_streams = names_a_class(settings.model.encoder) and isinstance(self.encoder, CanStream)
        if has_chunks and not (settings.model.causal or own_streams):
            raise DescantError(
                "search.chunk_frames and search.left_frames apply to causal models, and this one is not.",
                "Leave them unset, or train with model.causal=true.",
            )
        self.frame_seconds = self.encoder.hop_samples / settings.features.sample_rate
        """The length of one of the encoder's frames."""
        self.fixed_window_seconds = self.encoder.fixed_window_seconds

    def move_to(self, device: torch.device) -> None:
        super().move_to(device)
        if names_a_class(self.settings.model.encoder):  # Not sooner, since its layers may run only on a GPU.
            self.model.check_lengths(self.settings.features.sample_rate, device)

    def kernel_checks(self, device: torch.device, dtype: torch.dtype) -> list[KernelCheck]:
        of_heads = [check for head in self.model.heads.values() for check in head.kernel_checks(device, dtype)]
        return [*of_heads, *self.encoder.kernel_checks(device, dtype), features_check(self.fbank, device)]

    def widest_frames(self, samples: int) -> int:
        return self.encoder.widest_frames(samples)

    def lacks(self, index: Index) -> str | None:
        tokenizer = self.tokenizer
        if isinstance(tokenizer, PlaceholderTokenizer):
            return "its tokens"
        characters = count_units(tokenizer, index.texts())
        lost = [each for each in characters if tokenizer.decode(tokenizer.encode(each)) != tokenizer.clean(each)]
        if not lost:
            return None
        commonest = max(lost, key=characters.__getitem__)
        missing, other = f"{len(lost)} of the characters, such as {commonest!r}", commonest.swapcase()
        if other != commonest and any(other in piece for piece in tokenizer.pieces if not SYMBOL.fullmatch(piece)):
            return f"{missing} (it has {other!r}, so try text.case={'upper' if other.isupper() else 'lower'})"
        return missing

    def targets(self, utterance: Utterance) -> Sequence[int]:
        return self.tokenizer.encode(utterance.text)

    def joined_targets(self, first: Utterance, second: Utterance) -> Sequence[int]:
        apart = [*self.targets(first), *self.targets(second)]
        spaced = list(self.targets(replace(first, text=f"{first.text} {second.text}")))
        # The vocabulary of a script without spaces has no token for one.
        return (
            spaced if len(spaced) <= len(apart) + 1 and spaced.count(UNKNOWN_ID) == apart.count(UNKNOWN_ID) else apart
        )

    def sizes(self, index: Index) -> np.ndarray:
        """Tokens, and how many of them repeat their predecessor."""

        def count() -> np.ndarray:
            return np.concatenate([_count_tokens(self.tokenizer.encode_batch(texts)) for texts in index.texts()])

        return index.derived(f"tokens-{self.tokenizer.fingerprint}", count)

    def fits(self, samples: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        frames = self.encoder.frames(samples)
        fits = frames > 0
        if self.fixed_window_seconds:
            fits &= samples <= round(self.fixed_window_seconds * self.settings.features.sample_rate)
        for head in self.model.heads.values():
            fits &= head.fits(frames, *sizes.T)
        return fits

    def draw(self, progress: Progress, rng: np.random.Generator) -> np.ndarray:
        settings, done = self.settings, progress.step - 1
        masks_on = done >= settings.augment.masks_after * progress.total_steps
        of_heads = [head.draw(progress.step, progress.total_steps, rng) for head in self.model.heads.values()]
        clock = settings.clock.start + settings.clock.rate * done * progress.step_seconds / CLOCK_TICK_SECONDS
        return np.concatenate([[float(masks_on)], *of_heads, self.model.control_table.draw(clock, rng)])

    def loss(self, batch: Batch, controls: Controls) -> Loss:
        settings, augment, masks_on = self.settings.loss, self.settings.augment, controls.value(MASKS_ON)
        features, lengths = self.encoder.features(batch.audio, batch.lengths)
        if settings.consistency:
            masking = settings.consistency_masking
            features, lengths, batch = two_views(features, lengths, batch, augment, masking, masks_on)
        else:
            features = spec_augment(features, lengths, augment, masks_on, self.fbank.fused)
        heads, drawn = self.model.heads.values(), controls.after(OWN_CONTROLS)
        of_table = self.encoder.training_controls(drawn.after(sum(head.draws for head in heads)))
        encoded, frames = self.model.encode(features, lengths, of_table, batch.weights)
        terms: Terms = {}
        for head in heads:
            terms |= head.losses(encoded, frames, batch, of_table, drawn)
            drawn = drawn.after(head.draws)
        parts = {name: (losses * batch.weights).sum() for name, (_, losses) in terms.items()}
        total = torch.stack([weight * parts[name] for name, (weight, _) in terms.items()]).sum()
        return Loss(total, (frames * batch.weights).sum(), parts)

    def encode(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return self.model.encode(features, lengths)

    @property
    def search(self) -> SearchSettings:
        return self.settings.search.model_copy(update={"head": self.settings.head})

    def guided(self, search: SearchSettings, guide: Guide) -> Self:
        view = copy.copy(self)
        view.settings, view.guide = self.settings.model_copy(update={"search": search}), guide
        return view

    def encode_batch(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return self.encoder.encode_audio(batch.audio, batch.lengths)

    def surprises(self, phrases: Sequence[Sequence[int]]) -> list[list[float]] | None:
        head = self.model.heads[self.settings.head]
        return head.surprises(phrases) if isinstance(head, KnowsLanguage) else None

    def predict(self, batch: Batch) -> list[Transcript]:
        encoded, frames = self.encode_batch(batch)
        search, head = self.settings.search, self.model.heads[self.settings.head]
        if self.guide.rescoring:
            search = search.model_copy(update={"nbest": search.width})
        found = self.guide.rescored(head.search(encoded, frames, search, self.guide.scorers(len(frames), search.width)))
        lengths = batch.lengths.tolist()
        if self.fixed_window_seconds:  # Whisper writes a word even for silence.
            rows = zip(found, batch.audio.cpu().numpy(), lengths, strict=True)
            found = [each if any(self.cut([audio[:n]], None)) else Hypothesis([], [], []) for each, audio, n in rows]
        return list(map(self._ranked if self.settings.search.nbest else self.transcript, found, lengths))

    def _ranked(self, best: Hypothesis, samples: int) -> Transcript:
        scored = ((each.score, self.transcript(each, samples)) for each in (best, *best.others))
        return RankedTranscript.of(scored, self.settings.search.nbest or 1)

    def frame_scorer(self) -> Callable[[Batch], list[Tensor]]:
        head = next((head for head in self.model.heads.values() if isinstance(head, ScoresFrames)), None)
        if head is None:
            raise DescantError(
                f"Aligning needs a CTC head, and this model has only: {', '.join(self.model.heads)}.",
                "Use a model with a CTC head, or fine-tune this model with --init and loss.ctc=0.2.",
            )

        def score_frames(batch: Batch) -> list[Tensor]:
            encoded, frames = self.encode_batch(batch)
            return [row[:count] for row, count in zip(head.log_probs(encoded), frames.tolist(), strict=True)]

        return score_frames

    def open_stream(self) -> tuple[EncoderStream, StreamSearch]:
        search, head = self.settings.search, self.model.heads[self.settings.head]
        if not isinstance(self.encoder, CanStream):
            raise DescantError(
                f"This model is not causal: its {self.settings.model.encoder} encoder needs a whole utterance at once.",
                "Transcribe without streaming, or train a Zipformer with model.causal=true.",
            )
        encoder_stream = self.encoder.stream()
        if not isinstance(head, SearchesStreams):
            raise DescantError(
                f"The {self.settings.head} head cannot decode a stream.", "Choose another head with --head."
            )
        if self.guide.rescoring:
            raise DescantError("Rescoring needs a whole utterance, and a stream has no end.", "Leave out --rescore.")
        return encoder_stream, head.stream(search, self.guide.scorers(1, search.width, torch.float64))

    def transcript(self, found: Hypothesis, samples: int | None = None) -> Transcript:
        """Tokens that were emitted after the audio's `samples`, as in a stream's closing silence, get its last time."""
        last_frame = math.inf if samples is None else max(samples // self.encoder.hop_samples - 1, 0)
        words = [
            Word(
                word,
                start=round(min(found.frames[first], last_frame) * self.frame_seconds, 2),
                end=round((min(found.frames[last], last_frame) + 1) * self.frame_seconds, 2),
                confidence=round(math.exp(np.mean(found.log_probs[first : last + 1])), 4),
            )
            for word, first, last in self.tokenizer.words(found.tokens)
        ]
        return Transcript(self.tokenizer.decode(found.tokens), words)

    def whole_seconds(self, longest_seconds: float | None) -> float:
        return PieceLimits.suiting(longest_seconds, self.fixed_window_seconds).whole

    def cut(self, blocks: Iterable[np.ndarray], longest_seconds: float | None) -> Iterator[Piece]:
        limits = PieceLimits.suiting(longest_seconds, self.fixed_window_seconds)
        return cut(blocks, self.settings.features.sample_rate, limits.piece, limits.packed)

    def join(self, predictions: Iterable[tuple[Piece, Any]]) -> Transcript:
        count = self.settings.search.nbest
        return join_ranked(predictions, count) if count else join(predictions)

    def score(self, utterances: Sequence[Utterance], predictions: Sequence[Transcript]) -> Score:
        return score_transcripts(utterances, [each.text for each in predictions], self.tokenizer)


def _count_tokens(rows: list[list[int]]) -> np.ndarray:
    pulse.beat("counting tokens")
    lengths = np.fromiter(map(len, rows), np.int32, len(rows))
    tokens = np.fromiter(chain.from_iterable(rows), np.int32)
    row_of = np.repeat(np.arange(len(rows)), lengths)
    repeated = (tokens[1:] == tokens[:-1]) & (row_of[1:] == row_of[:-1])
    return np.stack([lengths, np.bincount(row_of[1:][repeated], minlength=len(rows))], axis=1).astype(np.int32)
