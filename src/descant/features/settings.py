"""What is done to training audio to vary it."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, field_validator

from descant.settings import Settings, unused_unless

Share = Annotated[float, Field(ge=0, le=1)]
Speed = Annotated[float, Field(ge=0.5, le=2)]
Decibels = Annotated[float, Field(ge=-50, le=100)]
WITHOUT_MASKS = "it applies with augment.mask_probability above 0"


class AugmentSettings(Settings):
    speeds: tuple[Speed, ...] = Field((0.9, 1.0, 1.1), min_length=1, max_length=32)
    """Factors for speed perturbation. In each epoch, each utterance gets one of these factors."""
    noise: Path | None = None
    """A manifest of noise recordings to mix in."""
    noise_probability: Share = 0.5
    """Fraction of the utterances that get noise."""
    snr_db: tuple[Decibels, Decibels] = (10.0, 20.0)
    """Lowest and highest signal-to-noise ratio, in dB."""
    rir: Path | None = None
    """A manifest of room impulse responses."""
    rir_probability: Share = 0.5
    """Fraction of the utterances that are reverberated."""
    margin_probability: Share = 0.0
    """Fraction of a recogniser's utterances that get margins: silence or faint noise before and after the speech."""
    margin_seconds: float = Field(1.2, gt=0, le=60)
    """Maximum length of an utterance's two margins together, in seconds."""
    join_probability: Share = 0.0
    """Fraction of a recogniser's utterances that are concatenated in pairs, to imitate a long recording."""
    noise_rows: Share = 0.0
    """Extra examples of noise without speech, as a fraction of the number of utterances. They teach a recogniser to
    output nothing for noise."""
    notch_probability: Share = 0.0
    """Fraction of the utterances in which one to three narrow frequency bands are removed."""
    gap_probability: Share = 0.0
    """Fraction of the utterances in which one to five stretches of about 0.1 s are silenced."""
    time_warp: int = Field(80, ge=0, le=10000)
    """SpecAugment: maximum shift of the time warp, in frames; 0 turns the time warp off."""
    mask_probability: Share = 0.9
    """SpecAugment: fraction of the utterances that are masked. The same fraction, drawn separately, is time-warped."""
    frequency_masks: int = Field(2, ge=0, le=100)
    """SpecAugment: number of frequency masks."""
    frequency_mask_bins: int = Field(27, ge=0, le=256)
    """SpecAugment: a frequency mask is narrower than this number of mel bins."""
    time_masks: int = Field(10, ge=0, le=100)
    """SpecAugment: maximum number of time masks in one utterance."""
    time_mask_frames: int = Field(100, ge=0, le=10000)
    """SpecAugment: a time mask is shorter than this number of frames."""
    time_mask_share: Share = 0.15
    """SpecAugment: maximum fraction of an utterance that time masks cover."""
    masks_after: Share = 0.0
    """SpecAugment begins after this fraction of the run."""

    @field_validator("snr_db")
    @classmethod
    def _lowest_first(cls, snr_db: tuple[float, float]) -> tuple[float, float]:
        if snr_db[0] > snr_db[1]:
            raise ValueError(f"the lowest ratio comes first: write [{snr_db[1]:g}, {snr_db[0]:g}]")
        return snr_db

    def fields_not_in_use(self) -> dict[str, str]:
        noise = unused_unless(self.noise, ["noise_probability", "snr_db"], "augment.noise names no recordings")
        margins = unused_unless(self.margin_probability, ["margin_seconds"], "augment.margin_probability is 0")
        return noise | margins | unused_unless(self.rir, ["rir_probability"], "augment.rir names no room responses")
