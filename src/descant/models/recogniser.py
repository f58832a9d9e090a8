"""A Zipformer with its transducer and CTC heads."""

from typing import TypeVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from descant.controls import Controls, ControlTable
from descant.errors import DescantError
from descant.models.transducer import GROUP_WIDTH, Decoder, Joiner
from descant.models.zipformer import Encoder, FrontEnd, ZipformerSettings
from descant.models.zipformer.blocks import with_initial_scale
from descant.models.zipformer.edits import Regularisers, widened
from descant.models.zipformer.frames import Frames
from descant.models.zipformer.front_end import MIN_FRAMES
from descant.models.zipformer.noise import Drop
from descant.models.zipformer.settings import Count, Width

Lengths = TypeVar("Lengths", int, np.ndarray, Tensor)


class ModelSettings(ZipformerSettings):
    """The encoder and its heads."""

    decoder_dim: Width = Field(512, multiple_of=GROUP_WIDTH)
    """Width of the transducer's decoder."""
    joiner_dim: Width = 512
    """Width of the transducer's joiner."""
    context_size: Count = 2
    """How many of the latest tokens the decoder sees."""


class Recogniser(nn.Module):
    """The state dict has the names and shapes of icefall's Zipformer checkpoints.

    Noise and gradient edits follow `controls`, drawn from `control_table`, and not `train()` or `eval()`.
    """

    def __init__(
        self, settings: ModelSettings, *, feature_dim: int, vocab_size: int, transducer: bool = True, ctc: bool = False
    ) -> None:
        super().__init__()
        if not (transducer or ctc):
            raise DescantError("The model has neither a transducer nor a CTC head.", "Switch on at least one.")
        self.settings = settings
        self.feature_dim, self.vocab_size = feature_dim, vocab_size
        self.has_transducer, self.has_ctc = transducer, ctc
        self.control_table = ControlTable()
        edits = Regularisers(self.control_table, settings.balancers, settings.whiten)
        dim = settings.output_dim

        self.encoder_embed = FrontEnd(feature_dim, settings.front_channels, settings.dims[0], edits)
        self.encoder = Encoder(settings.stacks, edits)
        if transducer:
            self.decoder = Decoder(vocab_size, settings.decoder_dim, settings.context_size, edits)
            self.joiner = Joiner(dim, settings.decoder_dim, settings.joiner_dim, vocab_size)
            self.simple_am_proj = with_initial_scale(nn.Linear(dim, vocab_size), 0.25)
            self.simple_lm_proj = with_initial_scale(nn.Linear(settings.decoder_dim, vocab_size), 0.25)
        if ctc:
            self.ctc_output = nn.ModuleList([Drop(self.control_table, 0.1, rescale=True), nn.Linear(dim, vocab_size)])

    @staticmethod
    def output_lengths(frames: Lengths) -> Lengths:
        """Encoder frames for so many feature frames; 0 or less if they are too few."""
        return (frames - 5) // 4

    def encode(
        self, features: Tensor, lengths: Tensor, controls: Controls | None = None, weights: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Features (N, T, F) and lengths (N,) to (N, T', D) and its lengths, 0 for a row that is too short.

        Without `controls` this is inference. Rows whose `weights` (N,) are 0 take no part in any gradient edit.
        Output frames past a row's length are finite and mean nothing.
        """
        self._check_shapes(features, lengths)
        real_rows = lengths >= MIN_FRAMES
        if weights is not None:
            real_rows = real_rows & (weights != 0)
        if features.shape[1] < MIN_FRAMES:
            features = functional.pad(features, (0, 0, 0, MIN_FRAMES - features.shape[1]))
        # Padding may hold anything, even NaN. Once it is finite, multiplying by zero masks it.
        spoken = Frames(lengths, features.shape[1], real_rows, controls).valid
        features = torch.where(spoken[..., None], features, 0)
        frames = Frames(lengths.clamp(min=MIN_FRAMES), features.shape[1], real_rows, controls)
        encoded, _ = self.encoder(*self.encoder_embed(features, frames))
        return encoded, self.output_lengths(lengths).clamp(min=0)

    def ctc_log_probs(self, encoder_out: Tensor, controls: Controls | None = None) -> Tensor:
        """(N, T', D) to log-probabilities (N, T', V), in float32 also under autocast."""
        dropout, project = self.ctc_output
        return widened(project(dropout(encoder_out, controls))).log_softmax(-1)

    def _check_shapes(self, features: Tensor, lengths: Tensor) -> None:
        if features.ndim != 3 or features.shape[2] != self.feature_dim or lengths.shape != features.shape[:1]:
            raise DescantError(
                f"Cannot encode features shaped {tuple(features.shape)} with lengths shaped {tuple(lengths.shape)}.",
                f"Pass features as (rows, frames, {self.feature_dim}), and one length for each row.",
            )
