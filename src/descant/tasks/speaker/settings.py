"""The settings of the speaker task."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from descant.features.settings import WITHOUT_MASKS, AugmentSettings, Share
from descant.features.speaker_fbank import SpeakerFeatureSettings
from descant.models.encoders.table import SpeakerEncoderSettings
from descant.settings import Settings, unused_unless
from descant.tasks.task import TaskSettings


class SpeakerAugmentSettings(AugmentSettings):
    speeds_as_speakers: bool = True
    """Treat each speed-perturbed version of a speaker as a new speaker."""
    mask_probability: Share = 0.0
    """SpecAugment: fraction of the utterances that are masked. The same fraction, drawn separately, is time-warped."""
    simulated_room_probability: Share = 0.0
    """Fraction of the crops that are reverberated in a random simulated room, which needs no files."""
    simulated_noise_probability: Share = 0.0
    """Fraction of the crops that get synthetic steady noise of a random colour, 15 to 45 dB below the speech."""
    simulated_channel_probability: Share = 0.0
    """Fraction of the crops that get a random frequency response, sometimes with a band limit."""


class MarginSettings(Settings):
    margin: float = Field(0.2, ge=0, le=1.5)
    """Additive angular margin (AAM softmax), in radians."""
    margin_rise: tuple[Share, Share] = (0.1, 0.3)
    """The margin rises from 0 to `loss.margin` between these two fractions of the run. [0, 0] starts with the full
    margin."""
    scale: float = Field(30.0, gt=0, le=1000)
    """Scale by which the cosines are multiplied before the softmax."""

    def fields_not_in_use(self) -> dict[str, str]:
        return unused_unless(self.margin, ["margin_rise"], "it applies with loss.margin above 0")


class ScoringSettings(Settings):
    trials: Path | None = None
    """A list of trials to validate on; by default they are drawn from the dev data."""
    target_prior: float = Field(0.01, gt=0, lt=1)
    """Prior probability of a target trial in minDCF."""
    harder_trials: Literal["if_held_out", "always", "never"] = "if_held_out"
    """When to make drawn dev trials harder, by giving each of the two recordings its own simulated room, noise and
    channel."""

    def fields_not_in_use(self) -> dict[str, str]:
        return unused_unless(not self.trials, ["harder_trials"], "a list of trials is scored as it is")


class SpeakerSettings(TaskSettings):
    features: SpeakerFeatureSettings = SpeakerFeatureSettings()
    augment: SpeakerAugmentSettings = SpeakerAugmentSettings()
    model: SpeakerEncoderSettings = SpeakerEncoderSettings()
    loss: MarginSettings = MarginSettings()
    scoring: ScoringSettings = ScoringSettings()

    def fields_not_in_use(self) -> dict[str, str]:
        masks = [
            "time_warp",
            "frequency_masks",
            "frequency_mask_bins",
            "time_masks",
            "time_mask_frames",
            "time_mask_share",
            "masks_after",
        ]
        unused = unused_unless(self.augment.mask_probability, [f"augment.{name}" for name in masks], WITHOUT_MASKS)
        has_margin = self.model.classifier == "margin"
        return unused | unused_unless(has_margin, ["loss"], "it applies with model.classifier=margin")
