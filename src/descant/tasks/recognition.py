"""Speech recognition with a pruned transducer (Kuang et al., 2022), CTC, or both."""

import json
import math
import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor
from torch.nn import functional

from descant import __version__, pulse, rnnt
from descant.controls import Controls
from descant.data.batch import Batch
from descant.data.index import Index, Utterance
from descant.features.fbank import Fbank
from descant.features.padding import valid_positions
from descant.features.specaugment import spec_augment
from descant.models.recogniser import ModelSettings, Recogniser
from descant.models.zipformer.speed import Kernel, SpeedSettings, with_speed
from descant.models.zipformer.trials import usable_kernels
from descant.scoring.errors import ErrorCounts, align_words, count_errors
from descant.search.ctc import ctc_greedy_search
from descant.search.hypothesis import Hypothesis
from descant.search.settings import SearchSettings
from descant.search.transducer import beam_search, greedy_search
from descant.settings import Settings
from descant.tasks.task import Loss, Progress, Score, Task, TaskSettings
from descant.tasks.transcript import Transcript, Word
from descant.text.normalise import normalise
from descant.text.tokenizer import TextSettings, build_tokenizer, load_tokenizer
from descant.text.units import BLANK_ID

OUTPUT_FRAME_SECONDS = 0.04
CLOCK_TICK_SECONDS = 600
WORST_UTTERANCES = 20
# The task's own controls; the model's follow them.
SIMPLE_WEIGHT, PRUNED_WEIGHT, MASKS_ON, OWN_CONTROLS = range(4)


class LossSettings(Settings):
    transducer: float = Field(1.0, ge=0)
    """Weight of the transducer loss; at 0 the model has no transducer head."""
    ctc: float = Field(0.0, ge=0)
    """Weight of the CTC loss; at 0 the model has no CTC head."""
    lattice: Literal["regular", "modified"] = "regular"
    """`modified` allows one token a frame, as the searches do. That matters for units as short as characters."""
    prune_range: int = Field(5, ge=2, le=1000)
    """Token positions that the pruned loss keeps for each frame."""
    lm_only_scale: float = Field(0.25, ge=0, lt=1)
    """Share of the simple loss that comes from the decoder alone."""
    warmup_steps: int = Field(2000, ge=1)
    """Steps over which weight moves from the simple loss to the pruned one."""

    @model_validator(mode="after")
    def _has_a_head(self) -> Self:
        if not (self.transducer or self.ctc):
            raise ValueError("loss.transducer and loss.ctc are both 0, which leaves nothing to learn")
        return self


class ClockSettings(Settings):
    """The clock of the Zipformer's noise and gradient edits, which ticks once for 600 s of padded audio."""

    start: float = Field(0.0, ge=0)
    """Its value at the first step; 20000 skips the heavy early noise."""
    rate: float = Field(1.0, ge=0)
    """Makes it run this many times as fast, for short runs."""


class RecognitionSettings(TaskSettings):
    model: ModelSettings = ModelSettings()
    text: TextSettings = TextSettings()
    loss: LossSettings = LossSettings()
    clock: ClockSettings = ClockSettings()
    search: SearchSettings = SearchSettings()
    speed: SpeedSettings = SpeedSettings()


class Recognition(Task):
    settings_type = RecognitionSettings
    model: Recogniser
    kernels: frozenset[Kernel] = frozenset()
    """The fused kernels that training uses."""
    vocabulary_tensors = ("decoder.embedding.", "joiner.output_linear.", "simple_", "ctc_output.")

    @classmethod
    def prepare(cls, settings: RecognitionSettings, index: Index, folder: Path) -> None:
        def build() -> np.ndarray:
            build_tokenizer(settings.text, index.texts).save(folder)
            files = {file.name: file.read_bytes().hex() for file in folder.iterdir()}
            return np.frombuffer(json.dumps(files).encode(), np.uint8)

        if settings.text.tokenizer:
            build()  # Every time, since the file may have changed and is checked against the transcripts.
            return
        # Cached, because going through millions of transcripts would delay every new run by seconds.
        packed = index.derived(f"tokenizer {__version__} {settings.text.model_dump_json()}", build)
        for name, content in json.loads(packed.tobytes()).items():
            (folder / name).write_bytes(bytes.fromhex(content))

    def __init__(self, settings: RecognitionSettings, folder: Path) -> None:
        self.settings = settings
        self.tokenizer = load_tokenizer(folder)
        self.vocabulary = f"{len(self.tokenizer)} tokens, fingerprint {self.tokenizer.fingerprint[:16]}"
        self.model = Recogniser(
            settings.model,
            feature_dim=settings.features.mel_bins,
            vocab_size=len(self.tokenizer),
            transducer=settings.loss.transducer > 0,
            ctc=settings.loss.ctc > 0,
        )
        # As part of the model it follows that to its device. It adds nothing to the state dict.
        self.model.add_module("fbank", fbank := Fbank(settings.features))
        self.fbank = fbank
        for name, parameter in self.model.named_parameters():
            # A layer's own `bypass_scale` exists only so that checkpoints match icefall's.
            parameter.requires_grad_(not re.search(r"layers\.\d+\.bypass_scale$", name))

    def move_to(self, device: torch.device) -> None:
        self.model.to(device)
        if self.settings.speed.fused:
            self.kernels = usable_kernels(self.settings.model, device)

    def targets(self, utterance: Utterance) -> Sequence[int]:
        return self.tokenizer.encode(utterance.text)

    def sizes(self, index: Index) -> np.ndarray:
        """Tokens, and how many of them repeat their predecessor."""

        def count() -> np.ndarray:
            return np.concatenate([_count_tokens(self.tokenizer.encode_batch(texts)) for texts in index.texts()])

        return index.derived(f"tokens-{self.tokenizer.fingerprint}", count)

    def fits(self, samples: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        frames = Recogniser.output_lengths(self.fbank.frames(samples))
        tokens, repeats = sizes.T
        fits = frames > 0
        if self.model.has_transducer:
            # The kept positions must overlap from one frame to the next, or no path leads through.
            loss = self.settings.loss
            fits &= tokens <= frames * (loss.prune_range - 1 if loss.lattice == "regular" else 1)
        if self.model.has_ctc:
            fits &= tokens + repeats <= frames
        return fits

    def draw(self, progress: Progress, rng: np.random.Generator) -> np.ndarray:
        settings, done = self.settings, progress.step - 1
        warmed = min(1.0, progress.step / settings.loss.warmup_steps)
        own = np.empty(OWN_CONTROLS)
        own[SIMPLE_WEIGHT] = settings.loss.transducer * (1 - 0.5 * warmed)
        own[PRUNED_WEIGHT] = settings.loss.transducer * (0.1 + 0.9 * warmed)
        own[MASKS_ON] = done >= settings.augment.masks_after * progress.total_steps
        clock = settings.clock.start + settings.clock.rate * done * progress.step_seconds / CLOCK_TICK_SECONDS
        return np.concatenate([own, self.model.control_table.draw(clock, rng)])

    def loss(self, batch: Batch, controls: Controls) -> Loss:
        features, lengths = self.fbank(batch.audio, batch.lengths)
        features = spec_augment(features, lengths, self.settings.augment, controls.value(MASKS_ON))
        noise = with_speed(controls.after(OWN_CONTROLS), self.kernels, self.settings.speed.recompute)
        encoded, frames = self.model.encode(features, lengths, noise, batch.weights)
        terms: dict[str, tuple[Tensor | float, Tensor]] = {}
        if self.model.has_transducer:
            simple, pruned = self._transducer_losses(encoded, frames, batch, noise)
            terms["simple"] = controls.value(SIMPLE_WEIGHT), simple
            terms["pruned"] = controls.value(PRUNED_WEIGHT), pruned
        if self.model.has_ctc:
            log_probs = self.model.ctc_log_probs(encoded, noise)
            ctc = rnnt.ctc_loss(log_probs, batch.tokens, frames, batch.token_lengths, BLANK_ID, reduction="none")
            terms["ctc"] = self.settings.loss.ctc, ctc
        parts = {name: (losses * batch.weights).sum() for name, (_, losses) in terms.items()}
        total = torch.stack([weight * parts[name] for name, (weight, _) in terms.items()]).sum()
        return Loss(total, (frames * batch.weights).sum(), parts)

    def _transducer_losses(
        self, encoded: Tensor, frames: Tensor, batch: Batch, noise: Controls
    ) -> tuple[Tensor, Tensor]:
        """The simple and the pruned loss of each row."""
        model, tokens = self.model, batch.tokens
        valid = valid_positions(batch.token_lengths + 1, tokens.shape[1] + 1) & (batch.weights[:, None] > 0)
        decoded = model.decoder(functional.pad(tokens, (1, 0), value=BLANK_ID), noise, valid)
        boundary = functional.pad(torch.stack([batch.token_lengths, frames], dim=1), (2, 0))
        simple, (px_grad, py_grad) = rnnt.rnnt_loss_smoothed(
            model.simple_lm_proj(decoded),
            model.simple_am_proj(encoded),
            tokens,
            BLANK_ID,
            lm_only_scale=self.settings.loss.lm_only_scale,
            am_only_scale=0.0,
            boundary=boundary,
            rnnt_type=self.settings.loss.lattice,
            reduction="none",
            return_grad=True,
        )
        pruned = rnnt.fused_pruned_loss(
            model.joiner.encoder_proj(encoded),
            model.joiner.decoder_proj(decoded),
            model.joiner.output_linear.weight,
            model.joiner.output_linear.bias,
            tokens,
            rnnt.get_rnnt_prune_ranges(px_grad, py_grad, boundary, self.settings.loss.prune_range, widen=False),
            BLANK_ID,
            boundary=boundary,
            rnnt_type=self.settings.loss.lattice,
            reduction="none",
        )
        return simple, pruned

    def predict(self, batch: Batch) -> list[Transcript]:
        model, search = self.model, self.settings.search
        encoded, frames = model.encode(*self.fbank(batch.audio, batch.lengths))
        if not model.has_transducer:
            found = ctc_greedy_search(model.ctc_log_probs(encoded), frames)
        elif search.method == "greedy":
            found = greedy_search(model.decoder, model.joiner, encoded, frames, search.blank_penalty)
        else:
            found = beam_search(model.decoder, model.joiner, encoded, frames, search.beam, search.blank_penalty)
        return [self._transcript(hypothesis) for hypothesis in found]

    def _transcript(self, found: Hypothesis) -> Transcript:
        words = [
            Word(
                word,
                start=round(found.frames[first] * OUTPUT_FRAME_SECONDS, 2),
                end=round((found.frames[last] + 1) * OUTPUT_FRAME_SECONDS, 2),
                confidence=round(math.exp(np.mean(found.log_probs[first : last + 1])), 4),
            )
            for word, first, last in self.tokenizer.words(found.tokens)
        ]
        return Transcript(" ".join(word.word for word in words), words)

    def score(self, utterances: Sequence[Utterance], predictions: Sequence[Transcript]) -> Score:
        pairs = [
            (normalise(said.text), normalise(heard.text)) for said, heard in zip(utterances, predictions, strict=True)
        ]
        counts = [count_errors(*pair) for pair in pairs]
        total = sum(counts, ErrorCounts())
        ranked = sorted(range(len(counts)), key=lambda row: -counts[row].word_errors)[:WORST_UTTERANCES]
        worst = [
            {"id": utterances[row].id, "errors": counts[row].word_errors, "alignment": align_words(*pairs[row])}
            for row in ranked
            if counts[row].word_errors
        ]
        return Score({"wer": total.wer, "cer": total.cer, "utterances": total.utterances}, worst)


def _count_tokens(rows: list[list[int]]) -> np.ndarray:
    pulse.beat("counting tokens")
    lengths = np.fromiter(map(len, rows), np.int32, len(rows))
    tokens = np.fromiter(chain.from_iterable(rows), np.int32)
    row_of = np.repeat(np.arange(len(rows)), lengths)
    repeated = (tokens[1:] == tokens[:-1]) & (row_of[1:] == row_of[:-1])
    return np.stack([lengths, np.bincount(row_of[1:][repeated], minlength=len(rows))], axis=1).astype(np.int32)
