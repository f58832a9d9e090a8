"""The settings of the language model, and the sizes that suit an amount of text."""

import math
from typing import Self

from pydantic import Field, model_validator

from descant.features.settings import AugmentSettings
from descant.models.layers.sizes import Count, Width
from descant.settings import Settings
from descant.tasks.task import TaskSettings
from descant.text.settings import TextSettings


class LstmSettings(Settings):
    layers: Count | None = None
    """LSTM layers. By default the amount of text decides."""
    dim: Width | None = None
    """Width of the embedding and of each layer. By default the amount of text decides."""
    dropout: float | None = Field(None, ge=0, lt=1)
    """Dropout before each layer and before the output. By default the amount of text decides."""


SIZES = {
    500_000: LstmSettings(layers=1, dim=192, dropout=0.3),
    30_000_000: LstmSettings(layers=2, dim=512, dropout=0.25),
    math.inf: LstmSettings(layers=2, dim=1024, dropout=0.1),
}
"""By the most characters of text that each is chosen for."""


class LanguageModelSettings(TaskSettings):
    model: LstmSettings = LstmSettings()
    text: TextSettings = TextSettings()

    @model_validator(mode="after")
    def _augments_nothing(self) -> Self:
        if self.augment != AugmentSettings():
            raise ValueError("augment.* applies to audio, and a language model learns from text")
        return self

    def fields_not_in_use(self) -> dict[str, str]:
        of_audio = dict.fromkeys(("features", "augment"), "a language model learns from text")
        return of_audio | dict.fromkeys(("text.units", "text.vocab_size"), "the recogniser decides the tokens")
