"""Whisper's encoder (Radford et al., 2023), and the settings and layers that its decoder shares.

It always hears a window of one length, filled up with silence, so no attention is masked and a row's companions
cannot matter. Shapes: N rows, T frames, F features, D channels.
"""

from collections.abc import Callable
from typing import Any, Self

import torch
from pydantic import Field, NonNegativeInt, model_validator
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from descant.controls import Controls
from descant.errors import DescantError
from descant.features.padding import Lengths, valid_positions
from descant.features.whisper_mel import HOP_SAMPLES, LOWEST, SAMPLE_RATE, WhisperMel, silence
from descant.models.encoders.base import EncoderContext, SpeechEncoder
from descant.models.layers.affine import Affine
from descant.models.layers.sizes import Count, Width
from descant.models.layers.transformer_parts import check_heads, join_heads, sinusoids, split_heads
from descant.settings import Names, Settings
from descant.text.whisper_languages import language_code

STRIDE = 2
FRAME_RATE = SAMPLE_RATE // (STRIDE * HOP_SAMPLES)
DETECT = "auto"
CONTROLS = ("startoftranscript", "translate", "transcribe", "notimestamps")
"""The first rows of the decoder's `prompts`. Those of the languages follow."""
DECODER_FIELDS = (
    *("language", "languages", "decoder_layers", "decoder_heads", "decoder_feedforward_dim", "decoder_positions"),
    *("alignment_heads", "suppressed"),
)


class WhisperSettings(Settings):
    """The import sets all but `language` and `window_seconds`. The defaults are the sizes of Whisper tiny."""

    language: str = DETECT
    """The language of the speech, such as `de` or `german`; `auto` detects the language of each utterance."""
    window_seconds: float | None = Field(None, ge=0.2)
    """Fine-tune with a shorter window than the model's 30 s, which is much faster for short utterances."""
    dim: Width = Field(384, multiple_of=2)
    """Width of the encoder and of the decoder."""
    layers: Count = 4
    """Encoder layers."""
    heads: Count = 6
    """Attention heads of the encoder."""
    feedforward_dim: Width = 1536
    """Hidden width of the encoder's feed-forward modules."""
    positions: int = Field(1500, ge=10, le=15000)
    """Frames of 20 ms in the model's own window."""
    decoder_layers: Count = 4
    """Decoder layers."""
    decoder_heads: Count = 6
    """Attention heads of the decoder."""
    decoder_feedforward_dim: Width = 1536
    """Hidden width of the decoder's feed-forward modules."""
    decoder_positions: int = Field(448, ge=8, le=15000)
    """Maximum number of tokens in the decoder, including up to four prompt tokens."""
    languages: Names = ()
    """Codes of the languages that the decoder knows; empty for an English-only model."""
    alignment_heads: tuple[tuple[NonNegativeInt, NonNegativeInt], ...] = ()
    """The decoder's attention heads that give word times, as [layer, head] pairs. Default: all heads in the second half
    of the layers."""
    suppressed: tuple[str, ...] = ()
    """The tokens that `search.suppress_tokens` keeps out of a transcript."""

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        check_heads(self.dim, self.heads)
        check_heads(self.dim, self.decoder_heads)
        if self.window_frames > self.positions:
            raise ValueError(f"window_seconds can be at most the model's own {self.positions / FRAME_RATE:g}")
        if any(layer >= self.decoder_layers or head >= self.decoder_heads for layer, head in self.alignment_heads):
            raise ValueError("alignment_heads names a head that the decoder does not have")
        self.check_language(self.language)
        return self

    def check_language(self, given: str) -> None:
        known = self.languages or ("en",)
        if language_code(given) not in (DETECT, *known):
            raise ValueError(f"this Whisper knows no language {given!r}: give {DETECT} or {', '.join(sorted(known))}")

    @property
    def window_frames(self) -> int:
        return self.positions if self.window_seconds is None else round(self.window_seconds * FRAME_RATE)


class Projections(nn.Module):
    """Those of one attention module. A bias of the keys would shift all of a query's scores alike."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(dim)
        self.query, self.key = Affine(dim, dim), Affine(dim, dim, bias=False)
        self.value, self.output = Affine(dim, dim), Affine(dim, dim)


class FeedForward(nn.Module):
    def __init__(self, dim: int, hidden_dim: int) -> None:
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(dim), Affine(dim, hidden_dim), Affine(hidden_dim, dim)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.down(functional.gelu(self.up(self.norm(x))))


def run_layer(layer: Callable[..., Any], recompute: bool, *inputs: object) -> Any:
    """Whisper has no dropout, so a second pass needs no generator's state."""
    if recompute and torch.is_grad_enabled():
        return checkpoint(layer, *inputs, use_reentrant=False, preserve_rng_state=False)
    return layer(*inputs)


class Layer(nn.Module):
    def __init__(self, settings: WhisperSettings) -> None:
        super().__init__()
        self.heads = settings.heads
        self.attention = Projections(settings.dim)
        self.feed_forward = FeedForward(settings.dim, settings.feedforward_dim)

    def forward(self, x: Tensor) -> Tensor:
        own, normed = self.attention, self.attention.norm(x)
        queries, keys, values = (split_heads(each(normed), self.heads) for each in (own.query, own.key, own.value))
        attended = functional.scaled_dot_product_attention(queries, keys, values)
        return self.feed_forward(x + own.output(join_heads(attended)))


class Whisper(SpeechEncoder):
    stride = STRIDE
    ignored_settings = ("clock", "speed.fused", "speed.cache_mb")

    def __init__(self, settings: WhisperSettings, context: EncoderContext) -> None:
        super().__init__(settings, context)
        if context.features.sample_rate != SAMPLE_RATE:
            raise DescantError(
                f"Whisper's sample rate is {SAMPLE_RATE} Hz, not {context.features.sample_rate}.",
                "Leave features.sample_rate out; audio at any rate is resampled.",
            )
        dim, self.window_frames = settings.dim, settings.window_frames
        self.output_dim, self.fixed_window_seconds = dim, self.window_frames / FRAME_RATE
        self._whole_window, self._recompute = context.whole_window, context.speed.recompute
        self.mel = WhisperMel(self.feature_dim)
        self.first = nn.Conv1d(self.feature_dim, dim, 3, padding=1)
        self.second = nn.Conv1d(dim, dim, 3, STRIDE, padding=1)
        self.positions = nn.Parameter(sinusoids(torch.arange(settings.positions), dim))
        self.layers = nn.ModuleList(Layer(settings) for _ in range(settings.layers))
        self.norm = nn.LayerNorm(dim)

    def frames(self, samples: Lengths) -> Lengths:
        return self.output_frames(self.mel.frames(samples))

    def output_frames(self, feature_frames: Lengths) -> Lengths:
        """The last two feature frames are centred past the audio's end."""
        return (feature_frames - 1) // STRIDE

    def widest_frames(self, samples: int) -> int:
        return STRIDE * self.window_frames

    def features(self, audio: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return self.mel(audio, lengths)

    def encode(
        self, features: Tensor, lengths: Tensor, controls: Controls | None, weights: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Audio that is longer than the window is heard as several windows, each by itself."""
        rows, width = len(features), max(1, self.output_frames(features.shape[1]))
        windows = -(-width // self.window_frames)
        filled = with_silence(features, lengths, windows * STRIDE * self.window_frames)
        encoded = self.hear(filled.reshape(rows * windows, -1, self.feature_dim)).reshape(rows, -1, self.output_dim)
        return encoded if self._whole_window else encoded[:, :width], self.output_frames(lengths).clamp(min=0)

    def hear(self, windows: Tensor) -> Tensor:
        """Whole windows (N, 2T, F) to (N, T, D)."""
        x = functional.gelu(self.second(functional.gelu(self.first(windows.mT)))).mT
        x = x.contiguous() + self.positions[: self.window_frames]
        for layer in self.layers:
            x = run_layer(layer, self._recompute, x)
        return self.norm(x)


def with_silence(features: Tensor, lengths: Tensor, width: int) -> Tensor:
    """(N, width, F): each row's own frames, and then those that silence after its audio would have."""
    features = functional.pad(features, (0, 0, 0, width))[:, :width]
    valid = valid_positions(lengths, width)[..., None]
    return features.where(valid, silence(features.where(valid, LOWEST)))
