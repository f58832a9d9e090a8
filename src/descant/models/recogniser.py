"""An encoder with any of three heads: transducer, CTC and attention."""

from typing import Any, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional

from descant.controls import Controls, ControlTable
from descant.errors import DescantError
from descant.models.attention import AttentionDecoder, Speller, SpellerSettings, TransformerDecoder, TransformerSettings
from descant.models.conformer import ConformerEncoder, ConformerSettings
from descant.models.fronts import ConvFront, Lengths
from descant.models.recurrent import RecurrentEncoder, RecurrentSettings
from descant.models.transducer import GROUP_WIDTH, Decoder, Joiner
from descant.models.zipformer import Encoder, FrontEnd, ZipformerSettings
from descant.models.zipformer.blocks import with_initial_scale
from descant.models.zipformer.chunks import with_silent_tails
from descant.models.zipformer.edits import Regularisers, widened
from descant.models.zipformer.frames import Frames
from descant.models.zipformer.front_end import MIN_FRAMES
from descant.models.zipformer.noise import Drop
from descant.models.zipformer.settings import Count, Width


class ModelSettings(ZipformerSettings):
    """The encoder and its heads. The settings outside the sections are the Zipformer's and the transducer's."""

    encoder: Literal["zipformer", "recurrent", "conformer"] = "zipformer"
    """The kind of encoder. `model.recurrent` and `model.conformer` hold the sizes of those two."""
    attention_decoder: Literal["speller", "transformer"] = "speller"
    """The kind of attention head, if `loss.attention` is above 0. Its sizes are in the section of that name."""
    decoder_dim: Width = Field(512, multiple_of=GROUP_WIDTH)
    """Width of the transducer's decoder."""
    joiner_dim: Width = 512
    """Width of the transducer's joiner."""
    context_size: Count = 2
    """How many of the latest tokens the decoder sees."""
    recurrent: RecurrentSettings = RecurrentSettings()
    conformer: ConformerSettings = ConformerSettings()
    speller: SpellerSettings = SpellerSettings()
    transformer: TransformerSettings = TransformerSettings()

    @model_validator(mode="after")
    def _only_a_zipformer_streams(self) -> Self:
        if self.causal and self.encoder != "zipformer":
            raise ValueError(f"causal applies to the Zipformer; the {self.encoder} encoder needs the whole utterance")
        return self

    @property
    def output_dim(self) -> int:
        dims = {"zipformer": max(self.dims), "recurrent": 2 * self.recurrent.dim, "conformer": self.conformer.dim}
        return dims[self.encoder]


class Recogniser(nn.Module):
    """With a Zipformer, the state dict has the names and shapes of icefall's checkpoints.

    The noise and gradient edits of the Zipformer, the transducer and the CTC head follow `controls`, drawn from
    `control_table`. The other encoders and the attention head follow `train()` and `eval()`.
    """

    encoder_embed: Any
    encoder: Any
    attention_decoder: AttentionDecoder
    stride = 4
    """Feature frames to one of the encoder's."""

    def __init__(
        self,
        settings: ModelSettings,
        *,
        feature_dim: int,
        vocab_size: int,
        transducer: bool = True,
        ctc: bool = False,
        attention: bool = False,
    ) -> None:
        super().__init__()
        if not (transducer or ctc or attention):
            raise DescantError(
                "The model has neither a transducer nor a CTC head, nor an attention head.", "Switch on at least one."
            )
        self.settings = settings
        self.feature_dim, self.vocab_size = feature_dim, vocab_size
        self.has_transducer, self.has_ctc, self.has_attention = transducer, ctc, attention
        self.control_table = ControlTable()
        dim = settings.output_dim

        if settings.encoder == "zipformer":
            edits = Regularisers(self.control_table, settings.balancers, settings.whiten)
            self.encoder_embed = FrontEnd(feature_dim, settings.front_channels, settings.dims[0], edits)
            self.encoder = Encoder(settings.stacks, edits, settings)
        else:
            edits = Regularisers(self.control_table, use_balancers=False, use_whiten=False)
            front, self.encoder = _front_and_encoder(settings, feature_dim)
            self.encoder_embed, self.stride = front, front.stride
            self.output_lengths = front.output_lengths  # type: ignore[method-assign]
        if transducer:
            self.decoder = Decoder(vocab_size, settings.decoder_dim, settings.context_size, edits)
            self.joiner = Joiner(dim, settings.decoder_dim, settings.joiner_dim, vocab_size)
            self.simple_am_proj = with_initial_scale(nn.Linear(dim, vocab_size), 0.25)
            self.simple_lm_proj = with_initial_scale(nn.Linear(settings.decoder_dim, vocab_size), 0.25)
        if ctc:
            self.ctc_output = nn.ModuleList([Drop(self.control_table, 0.1, rescale=True), nn.Linear(dim, vocab_size)])
        if attention and settings.attention_decoder == "speller":
            self.attention_decoder = Speller(settings.speller, dim, vocab_size)
        elif attention:
            self.attention_decoder = TransformerDecoder(settings.transformer, dim, vocab_size)

    @staticmethod
    def output_lengths(frames: Lengths) -> Lengths:
        """Encoder frames for so many feature frames; 0 or less if they are too few.

        On the class this is the Zipformer's rule, and on a model its own encoder's.
        """
        return (frames - 5) // 4

    def encode(
        self, features: Tensor, lengths: Tensor, controls: Controls | None = None, weights: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Features (N, T, F) and lengths (N,) to (N, T', D) and its lengths, 0 for a row that is too short.

        Rows whose `weights` (N,) are 0 take no part in any statistics or gradient edit. Their output, and that past a
        row's length, is finite and means nothing.
        """
        self._check_shapes(features, lengths)
        if self.settings.encoder == "zipformer":
            return self._encode_by_zipformer(features, lengths, controls, weights)
        heard = lengths if weights is None else lengths * (weights != 0)
        return self.encoder(*self.encoder_embed(features, heard)), self.output_lengths(lengths).clamp(min=0)

    def _encode_by_zipformer(
        self, features: Tensor, lengths: Tensor, controls: Controls | None, weights: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        if controls is not None:
            features, lengths = with_silent_tails(features, lengths, self.settings)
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


def _front_and_encoder(settings: ModelSettings, feature_dim: int) -> tuple[ConvFront, nn.Module]:
    if settings.encoder == "recurrent":
        front = ConvFront(settings.recurrent.front, settings.recurrent.front_channels, feature_dim)
        return front, RecurrentEncoder(settings.recurrent, front.output_dim)
    front = ConvFront("strided", settings.conformer.front_channels, feature_dim)
    return front, ConformerEncoder(settings.conformer, front.output_dim)
