"""The section `model.wav2vec2`. Its defaults are the base model's, and an import takes them from the model."""

from typing import Literal, Self

from pydantic import Field, model_validator

from descant.models.layers.sizes import Count, OddCount, Width
from descant.models.layers.transformer_parts import LayerSettings
from descant.settings import Settings, unused_unless


class TopSettings(Settings):
    layers: int = Field(0, ge=0, le=64)
    """Number of small convolutional layers on top of the pretrained network. They are useful when that network is
    frozen."""
    dim: Width = 256
    """Width of the top layers."""
    kernel: OddCount = 9
    """Kernel size of the top layers, in frames."""
    depths: tuple[float, ...] = Field((0.25, 0.5, 0.75, 1.0), min_length=1, max_length=64)
    """Depths at which the top layers take the Transformer's outputs: 0.5 is after half of the Transformer's layers."""
    dropout: float = Field(0.2, ge=0, lt=1)
    """Dropout on the top layers' input, and inside the top layers."""

    @model_validator(mode="after")
    def _reads_the_output(self) -> Self:
        if self.depths[-1] != 1 or min(self.depths) <= 0 or list(self.depths) != sorted(self.depths):
            raise ValueError("depths must rise from above 0, and end with 1")
        return self

    def fields_not_in_use(self) -> dict[str, str]:
        others = ["dim", "kernel", "depths", "dropout"]
        return unused_unless(self.layers, others, "it applies with model.wav2vec2.top.layers above 0")


class Wav2Vec2Settings(LayerSettings):
    dim: Width = Field(768, multiple_of=2)
    """Width of the Transformer."""
    heads: Count = 12
    """Attention heads. `dim` must be a multiple of this number."""
    feedforward_dim: Width = 3072
    """Hidden width of the feed-forward modules."""
    layers: Count = 12
    """Layers of the Transformer."""
    layer_drop: float = Field(0.05, ge=0, lt=1)
    """LayerDrop: fraction of the micro-batches in which a layer is skipped."""
    norm_first: bool = False
    """Put the layer norm before each module (pre-norm), as the large models do."""
    normalise_audio: bool = True
    """Give each utterance a mean of 0 and a variance of 1."""
    conv_channels: tuple[Width, ...] = Field((512,) * 7, min_length=1, max_length=16)
    """Channels of each convolution on the waveform."""
    conv_kernels: tuple[Count, ...] = (10, 3, 3, 3, 3, 2, 2)
    """Kernel size of each convolution on the waveform."""
    conv_strides: tuple[Count, ...] = (5, 2, 2, 2, 2, 2, 2)
    """Stride of each convolution on the waveform."""
    conv_bias: bool = False
    """Whether the convolutions on the waveform have biases."""
    conv_norm: Literal["group", "layer"] = "group"
    """`group` puts a group norm after the first convolution; `layer` puts a layer norm after every convolution."""
    projection_norm: bool = True
    """Normalise the convolutions' output before it is projected to the Transformer's width."""
    position_kernel: int = Field(128, ge=1, le=1024)
    """Kernel size of the positional convolution."""
    position_groups: Count = 16
    """Groups of the positional convolution."""
    norm_epsilon: float = Field(1e-5, gt=0, le=1)
    """Epsilon of the Transformer's layer norms."""
    top: TopSettings = TopSettings()

    @model_validator(mode="after")
    def _sizes_agree(self) -> Self:
        if not len(self.conv_channels) == len(self.conv_kernels) == len(self.conv_strides):
            raise ValueError("conv_channels, conv_kernels and conv_strides must be equally long")
        if self.dim % self.position_groups:
            raise ValueError(f"dim ({self.dim}) must be a multiple of position_groups ({self.position_groups})")
        return self

    def fields_not_in_use(self) -> dict[str, str]:
        reason = "under model.wav2vec2.top.layers the pretrained network runs without dropout"
        return unused_unless(not self.top.layers, ["dropout", "layer_drop"], reason)
