"""An encoder with its heads."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from descant.controls import Controls
from descant.errors import DescantError
from descant.messages import counted
from descant.models.assembly import Assembly
from descant.models.encoders.base import EncoderContext, SpeechEncoder
from descant.models.heads.base import Head, HeadContext
from descant.models.heads.settings import LossSettings
from descant.models.heads.table import HEADS
from descant.models.settings import ModelSettings

PROBE_SECONDS = (2.0, 1.237, 1.011)


class Recogniser(Assembly[SpeechEncoder]):
    """Noise and gradient edits that are reserved in `control_table` follow `controls`, and others `train()`."""

    def __init__(self, settings: ModelSettings, loss: LossSettings, vocab_size: int, context: EncoderContext) -> None:
        context = replace(context, whole_window=loss.attention > 0 and settings.attention_decoder == "whisper")
        super().__init__(encoder := settings.build_encoder(context))
        self.settings, self.vocab_size, self.control_table = settings, vocab_size, context.table
        self.heads: dict[str, Head] = {}
        for name, kind in HEADS.items():
            if getattr(loss, name):
                earlier = list(self.heads.values())
                self.heads[name] = kind(
                    HeadContext(settings, loss, encoder.output_dim, vocab_size, encoder.edits, earlier, context.speed)
                )
                self.mount(self.heads[name].parts)

    def encode(
        self, features: Tensor, lengths: Tensor, controls: Controls | None = None, weights: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """`SpeechEncoder.encode`, with the shapes checked on both sides."""
        encoder = self.whole_encoder
        if features.ndim != 3 or features.shape[2] != encoder.feature_dim or lengths.shape != features.shape[:1]:
            raise DescantError(
                f"Cannot encode features shaped {tuple(features.shape)} with lengths shaped {tuple(lengths.shape)}.",
                f"Pass features as (rows, frames, {encoder.feature_dim}), and one length for each row.",
            )
        result = encoder.encode(features, lengths, controls, weights)
        if isinstance(result, Tensor):
            raise DescantError(f"The encoder {self.settings.encoder} gave one tensor.", "Return (frames, lengths).")
        encoded, frames = result
        has_rows = encoded.shape[:1] == frames.shape == lengths.shape
        if not has_rows or encoded.ndim != 3 or encoded.shape[2] != encoder.output_dim:
            raise DescantError(
                f"The encoder {self.settings.encoder} gave frames shaped {tuple(encoded.shape)} and lengths shaped "
                f"{tuple(frames.shape)} for {counted(len(lengths), 'row')}.",
                f"Return (rows, frames, output_dim), with output_dim={encoder.output_dim}, and a length for each row.",
            )
        return encoded, frames

    @torch.no_grad()
    def check_lengths(self, sample_rate: int, device: torch.device) -> None:
        """Refuse an encoder whose frames are not those that the planner and the times of words count on.

        `encode` cannot look at their values, since a step reads nothing back from the device.
        """
        encoder, name, was_training = self.whole_encoder, self.settings.encoder, self.training
        samples = (np.array(PROBE_SECONDS) * sample_rate).astype(np.int64)
        audio = 0.05 * torch.randn(len(samples), samples.max(), generator=torch.Generator().manual_seed(0))
        self.eval()
        encoded, frames = self.encode(*encoder.features(audio.to(device), torch.from_numpy(samples).to(device)))
        self.train(was_training)
        found, planned = frames.tolist(), encoder.frames(samples).clip(min=0).tolist()
        if frames.is_floating_point() or max(found) > encoded.shape[1]:
            raise DescantError(
                f"The encoder {name} gave the lengths {found} with {counted(encoded.shape[1], 'frame')}.",
                "Return whole numbers that count the frames of the output.",
            )
        if found != planned:
            raise DescantError(
                f"The encoder {name} gave the lengths {found}, but says beforehand that they will be {planned}.",
                f"Set `stride`, now {encoder.stride}, and define `output_frames` unless they are frames // stride.",
            )
        if abs(encoder.frames(samples + 100 * encoder.hop_samples)[0] - planned[0] - 100) > 1:
            raise DescantError(
                f"The frames of the encoder {name} are not {encoder.hop_samples} samples apart, as word times assume.",
                f"Set `stride`, now {encoder.stride}, or with features of your own `hop_samples`.",
            )
