"""The encoders that `model.encoder` can name."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, Self, TypeVar

from pydantic import Field, ValidationInfo, field_validator, model_validator

from descant.errors import DescantError
from descant.features.speaker_fbank import SpeakerFeatureSettings
from descant.models.encoders.base import Encoder, EncoderContext, SpeakerEncoder, SpeechEncoder
from descant.models.encoders.conformer import Conformer
from descant.models.encoders.ecapa import EcapaEncoder, EcapaSettings
from descant.models.encoders.jasper import Jasper
from descant.models.encoders.recurrent import Recurrent
from descant.models.encoders.resnet import ResnetEncoder, ResnetSettings
from descant.models.encoders.speech_transformer import SpeechTransformer
from descant.models.encoders.wav2vec2.whole import Wav2Vec2
from descant.models.encoders.whisper import Whisper
from descant.models.encoders.xvector import XvectorEncoder, XvectorSettings
from descant.models.encoders.zipformer.settings import ZipformerSettings
from descant.models.encoders.zipformer.whole import Zipformer
from descant.models.encoders.zipformer1.settings import CAUSAL_FIELDS
from descant.models.encoders.zipformer1.whole import Zipformer1
from descant.settings import Settings, unused_alternative, unused_settings, unused_unless, validate
from descant.user_code import checked_name, import_class, names_a_class

SPEECH_ENCODERS: dict[str, type[SpeechEncoder]] = {
    "zipformer": Zipformer,
    "zipformer1": Zipformer1,
    "recurrent": Recurrent,
    "conformer": Conformer,
    "jasper": Jasper,
    "speech_transformer": SpeechTransformer,
    "wav2vec2": Wav2Vec2,
    "whisper": Whisper,
}
SPEAKER_ENCODERS: dict[str, type[SpeakerEncoder]] = {
    "ecapa": EcapaEncoder,
    "xvector": XvectorEncoder,
    "resnet": ResnetEncoder,
}

Kind = TypeVar("Kind", bound=Encoder)


class SpeechEncoderSettings(ZipformerSettings):
    """The Zipformer's settings stand directly under `model`, and each other encoder's in the section of its name."""

    encoder: str = "zipformer"
    """`zipformer`, `zipformer1`, `recurrent`, `conformer`, `jasper`, `speech_transformer`, `wav2vec2`, `whisper`, or
    your own as `package.module:Class`."""
    custom: dict[str, Any] = Field(default_factory=dict, validate_default=True)
    """The settings of your own encoder."""

    @field_validator("encoder")
    @classmethod
    def _is_known(cls, name: str) -> str:
        return checked_name(name, SPEECH_ENCODERS)

    @field_validator("custom")
    @classmethod
    def _suit_the_encoder(cls, values: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        return _checked_custom(info.data.get("encoder", ""), values, SpeechEncoder)

    @model_validator(mode="after")
    def _check_stacks(self) -> Self:
        """Beside another encoder, `model.layers=2` deserves the name of the key that applies, and not a refusal."""
        return super()._check_stacks() if self.encoder == "zipformer" else self  # type: ignore[operator]

    @model_validator(mode="after")
    def _only_a_zipformer_is_made_causal(self) -> Self:
        if self.causal and self.encoder not in ("zipformer", "zipformer1"):
            raise ValueError(f"causal applies to the Zipformer; the {self.encoder} encoder needs the whole utterance")
        return self

    def fields_not_in_use(self) -> dict[str, str]:
        unused = _of_other_encoders(self, SPEECH_ENCODERS, SpeechEncoder, ZipformerSettings)
        if self.encoder == "zipformer1":
            del unused["causal"]
            of_chunks = [f"zipformer1.{name}" for name in CAUSAL_FIELDS]
            unused |= unused_unless(self.causal, of_chunks, "it applies with model.causal=true")
        return super().fields_not_in_use() | unused

    @property
    def encoder_type(self) -> type[SpeechEncoder]:
        return SPEECH_ENCODERS.get(self.encoder) or _own_class(self.encoder, SpeechEncoder)

    def build_encoder(self, context: EncoderContext) -> SpeechEncoder:
        return _build(self, SPEECH_ENCODERS, SpeechEncoder, replace(context, causal=self.causal))


class SpeakerEncoderSettings(EcapaSettings):
    """ECAPA-TDNN's settings stand directly under `model`, and each other encoder's in the section of its name."""

    encoder: str = "ecapa"
    """`ecapa`, `xvector`, `resnet`, or your own as `package.module:Class`."""
    classifier: Literal["margin", "softmax"] = "margin"
    """The classifier that follows the embedding in training: a margin softmax, or the x-vector's hidden layer and plain
    softmax."""
    whitening: bool = False
    """Make the embedding with a linear map that is fitted on the training speakers, and that shrinks the directions in
    which one speaker's recordings differ (WCCN). It helps where the speakers are few."""
    custom: dict[str, Any] = Field(default_factory=dict, validate_default=True)
    """The settings of your own encoder."""
    xvector: XvectorSettings = XvectorSettings()
    resnet: ResnetSettings = ResnetSettings()

    @field_validator("encoder")
    @classmethod
    def _is_known(cls, name: str) -> str:
        return checked_name(name, SPEAKER_ENCODERS)

    @field_validator("custom")
    @classmethod
    def _suit_the_encoder(cls, values: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        return _checked_custom(info.data.get("encoder", ""), values, SpeakerEncoder)

    @model_validator(mode="after")
    def _layers_agree(self) -> Self:
        """Beside another encoder, `model.channels=8,8,8` deserves the name of the key that applies, not a refusal."""
        return super()._layers_agree() if self.encoder == "ecapa" else self  # type: ignore[operator]

    def fields_not_in_use(self) -> dict[str, str]:
        return super().fields_not_in_use() | _of_other_encoders(self, SPEAKER_ENCODERS, SpeakerEncoder, EcapaSettings)

    def build_encoder(self, features: SpeakerFeatureSettings) -> SpeakerEncoder:
        return _build(self, SPEAKER_ENCODERS, SpeakerEncoder, features)


def _checked_custom(name: str, values: dict[str, Any], base: type[Kind]) -> dict[str, Any]:
    """With the defaults filled in, so that a stored model does not follow a later change to them."""
    if not names_a_class(name):
        return values
    checked = validate(_own_class(name, base).settings_type, values, f"the section for {name}", "model.custom.")
    return checked.model_dump(mode="json")


def _own_class(name: str, base: type[Kind]) -> type[Kind]:
    found = import_class(name, "encoder")
    if not (isinstance(found, type) and issubclass(found, base)):
        raise DescantError(f"{name} is not an encoder for this task.", f"Subclass {base.__module__}.{base.__name__}.")
    if missing := sorted(found.__abstractmethods__):
        raise DescantError(f"The encoder {name} lacks {', '.join(missing)}.", "docs/own-encoder.md has an example.")
    if not (isinstance(found.settings_type, type) and issubclass(found.settings_type, Settings)):
        raise DescantError(f"The settings_type of {name} cannot be checked.", "Subclass descant.settings.Settings.")
    return found


def _of_other_encoders(
    settings: SpeechEncoderSettings | SpeakerEncoderSettings,
    table: Mapping[str, object],
    base: type[Kind],
    unsectioned: type[Settings],
) -> dict[str, str]:
    """`unsectioned` are the settings of the encoder that has no section of its own."""
    sections = {name: getattr(settings, name) for name in table if hasattr(settings, name)}
    chosen, of_chosen = settings.encoder, {}
    fields = {f"model.{name}": list(type(section).model_fields) for name, section in sections.items()}
    fields |= {"model": list(unsectioned.model_fields), "model.custom": list(settings.custom)}
    if chosen in table:
        home = f"model.{chosen}" if chosen in sections else "model"
    else:
        home, own = "model.custom", _own_class(chosen, base).settings_type.model_validate(settings.custom)
        of_chosen = {f"custom.{name}": reason for name, reason in unused_settings(own).items()}
    others = [f"{place}.{name}".removeprefix("model.") for place in fields if place != home for name in fields[place]]
    return unused_alternative(others, f"model.encoder={chosen}", home, fields[home]) | of_chosen


def _build(
    settings: SpeechEncoderSettings | SpeakerEncoderSettings, table: Mapping[str, Any], base: type[Kind], given: Any
) -> Kind:
    if (name := settings.encoder) in table:
        return table[name](getattr(settings, name, settings), given)
    kind: Any = _own_class(name, base)
    encoder = kind(kind.settings_type.model_validate(settings.custom), given)
    if not isinstance(getattr(encoder, "output_dim", None), int):
        raise DescantError(f"The encoder {name} does not say how wide its output is.", "Set `self.output_dim`.")
    return encoder
