"""The `model` section of a recogniser's settings."""

from typing import Literal, get_args

from pydantic import Field

from descant.models.encoders.conformer import ConformerSettings
from descant.models.encoders.jasper import JasperSettings
from descant.models.encoders.recurrent import RecurrentSettings
from descant.models.encoders.speech_transformer import SpeechTransformerSettings
from descant.models.encoders.table import SpeechEncoderSettings
from descant.models.encoders.wav2vec2.settings import Wav2Vec2Settings
from descant.models.encoders.whisper import DECODER_FIELDS, WhisperSettings
from descant.models.encoders.zipformer1.settings import Zipformer1Settings
from descant.models.heads.attention import SpellerSettings, TransformerSettings
from descant.models.heads.transducer import GROUP_WIDTH
from descant.models.layers.sizes import Count, Width
from descant.settings import unused_alternative, unused_unless


class ModelSettings(SpeechEncoderSettings):
    """The encoder and its heads. The settings outside the sections are the Zipformer's and the transducer's."""

    attention_decoder: Literal["speller", "transformer", "whisper"] = "speller"
    """The attention decoder, if `loss.attention` is above 0; `speller` is the LSTM decoder of LAS. The section with the
    same name sets its sizes."""
    predictor: Literal["stateless", "lstm"] = "stateless"
    """The transducer's decoder (prediction network). An `lstm` decoder sees all earlier tokens, but cannot be
    exported."""
    decoder_dim: Width = Field(512, multiple_of=GROUP_WIDTH)
    """Width of the transducer's decoder."""
    joiner_dim: Width = 512
    """Width of the transducer's joiner."""
    context_size: Count = 2
    """How many previous tokens the stateless decoder sees."""
    zipformer1: Zipformer1Settings = Zipformer1Settings()
    recurrent: RecurrentSettings = RecurrentSettings()
    conformer: ConformerSettings = ConformerSettings()
    jasper: JasperSettings = JasperSettings()
    speech_transformer: SpeechTransformerSettings = SpeechTransformerSettings()
    wav2vec2: Wav2Vec2Settings = Wav2Vec2Settings()
    whisper: WhisperSettings = WhisperSettings()
    speller: SpellerSettings = SpellerSettings()
    transformer: TransformerSettings = TransformerSettings()

    def fields_not_in_use(self) -> dict[str, str]:
        chosen = self.attention_decoder
        kinds = get_args(ModelSettings.model_fields["attention_decoder"].annotation)
        fields = {kind: tuple(type(getattr(self, kind)).model_fields) for kind in kinds} | {"whisper": DECODER_FIELDS}
        others = [f"{kind}.{name}" for kind in kinds if kind != chosen for name in fields[kind]]
        choice = f"model.attention_decoder={chosen}"
        return (
            super().fields_not_in_use()
            | unused_alternative(others, choice, f"model.{chosen}", fields[chosen])
            | unused_unless(
                self.predictor == "stateless", ["context_size"], "it applies with model.predictor=stateless"
            )
        )
