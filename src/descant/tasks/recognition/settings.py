"""The settings of the recognition task."""

from typing import Self

from pydantic import Field, model_validator

from descant.features.settings import WITHOUT_MASKS
from descant.models.heads.base import SearchesStreams
from descant.models.heads.settings import LossSettings
from descant.models.heads.table import HEADS
from descant.models.layers.speed import SpeedSettings
from descant.models.settings import ModelSettings
from descant.search.chunks import NO_LIMIT
from descant.search.settings import HeadName, SearchSettings
from descant.settings import Settings, unused_unless
from descant.tasks.task import TaskSettings
from descant.text.settings import TextSettings


class ClockSettings(Settings):
    """The clock of the Zipformer's noise and gradient edits, which ticks once for 600 s of padded audio."""

    start: float = Field(0.0, ge=0)
    """Value at the first step of the counter that drives the Zipformer's dropout and layer-skipping schedules
    (icefall's `batch_count`). 20000 skips the strong early regularisation."""
    rate: float = Field(1.0, ge=0)
    """Speed of the counter that drives the Zipformer's schedules. Raise it for short runs."""


class RecognitionSettings(TaskSettings):
    model: ModelSettings = ModelSettings()
    text: TextSettings = TextSettings()
    loss: LossSettings = LossSettings()
    clock: ClockSettings = ClockSettings()
    search: SearchSettings = SearchSettings()
    speed: SpeedSettings = SpeedSettings()

    @model_validator(mode="after")
    def _can_decode(self) -> Self:
        if self.head not in self.loss.heads:
            raise ValueError(f"search.head is {self.head}, but the model's heads are: {', '.join(self.loss.heads)}")
        if self.model.causal and not issubclass(HEADS[self.head], SearchesStreams):
            others = " or ".join(name for name, kind in HEADS.items() if issubclass(kind, SearchesStreams))
            raise ValueError(f"the {self.head} head cannot decode a stream: with model.causal, decode by {others}")
        return self

    @model_validator(mode="after")
    def _suits_whisper(self) -> Self:
        if self.loss.attention and self.model.attention_decoder == "whisper":
            if self.model.encoder != "whisper":
                raise ValueError("model.attention_decoder=whisper needs model.encoder=whisper")
            self.model.whisper.check_language(self.search.language or self.model.whisper.language)
        return self

    def fields_not_in_use(self) -> dict[str, str]:
        model = self.model
        unused = dict.fromkeys(
            model.encoder_type.ignored_settings, f"it is not used with model.encoder={model.encoder}"
        )
        # The numbers of masks and the time warp stay in use, since they decide how much is drawn.
        sizes = ["frequency_mask_bins", "time_mask_frames", "time_mask_share", "masks_after"]
        unused |= unused_unless(self.augment.mask_probability, [f"augment.{name}" for name in sizes], WITHOUT_MASKS)
        unused |= self._of_whisper_alone()
        for name, kind in HEADS.items():
            reason = f"the model has no {name} head, as loss.{name} is 0"
            unused |= unused_unless(name in self.loss.heads, kind.own_settings, reason)
        return unused

    def unused_in_decoding(self) -> dict[str, str]:
        search, head = self.search, self.head
        of_others = [name for kind in HEADS.values() for name in kind.own_settings if name.startswith("search.")]
        unused = {name: f"the {head} head decodes" for name in of_others if name not in HEADS[head].own_settings}
        unused |= self._of_whisper_alone()
        joint = head == "attention" and "ctc" in self.loss.heads
        unused |= unused_unless(joint, ["search.ctc_weight"], "it joins a CTC head to the attention head's search")
        if search.method == "greedy":
            unused |= dict.fromkeys(("search.beam", "search.ctc_prefixes"), "the search is greedy")
        elif head == "ctc" and not search.ctc_prefixes:
            reason = "the CTC head is decoded greedily unless search.ctc_prefixes is true"
            unused |= dict.fromkeys(("search.method", "search.beam"), reason)
        if search.chunk_frames == NO_LIMIT and search.left_frames != NO_LIMIT:
            unused["search.left_frames"] = "a chunk of -1 sees everything"
        return unused

    def _of_whisper_alone(self) -> dict[str, str]:
        names = ["search.language", "search.suppress_tokens"]
        return unused_unless(self.model.attention_decoder == "whisper", names, "it applies to Whisper's decoder")

    @property
    def head(self) -> HeadName:
        """The head that decodes."""
        return self.loss.heads[0] if self.search.head == "auto" else self.search.head
