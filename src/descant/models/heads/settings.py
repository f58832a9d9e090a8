"""The `loss` section of a recogniser's settings. A head exists if the weight that has its name is above 0."""

from typing import Literal, Self

from pydantic import Field, model_validator

from descant.search.settings import HEAD_NAMES, HeadName
from descant.settings import Settings, unused_unless


class LossSettings(Settings):
    transducer: float = Field(1.0, ge=0)
    """Weight of the transducer loss; at 0 the model has no transducer head."""
    ctc: float = Field(0.0, ge=0)
    """Weight of the CTC loss; at 0 the model has no CTC head."""
    attention: float = Field(0.0, ge=0)
    """Weight of the attention head's cross-entropy; at 0 the model has no such head."""
    lattice: Literal["regular", "modified"] = "regular"
    """`modified` allows at most one token per frame, as decoding does. This matters for short units such as
    characters."""
    prune_range: int = Field(5, ge=2, le=1000)
    """Token positions that the pruned loss keeps for each frame."""
    lm_only_scale: float = Field(0.25, ge=0, lt=1)
    """Fraction of the simple loss that comes from the decoder alone."""
    warmup_steps: int = Field(2000, ge=1)
    """Steps over which the weight moves from the simple loss to the pruned loss, and CR-CTC's consistency weight
    rises."""
    label_smoothing: float = Field(0.1, ge=0, le=0.5)
    """Label smoothing of the attention head: fraction of the probability that is spread over the other classes."""
    teacher_forcing: float = Field(1.0, ge=0, le=1)
    """Teacher forcing ratio after the ramp: fraction of the micro-batches in which the attention decoder gets the
    reference tokens as input, and not its own predictions."""
    teacher_forcing_ramp: float = Field(0.5, ge=0, le=1)
    """Over this first fraction of the run, the teacher forcing ratio falls from 1 to `loss.teacher_forcing`."""
    consistency: float = Field(0.0, ge=0)
    """Weight of CR-CTC's consistency loss between two masked views of each utterance. The two views double the cost of
    a step."""
    consistency_warmup: bool = True
    """Raise the consistency weight from 0 over `loss.warmup_steps`, which prevents early divergence."""
    consistency_masking: float = Field(2.5, ge=0, le=10)
    """CR-CTC multiplies `augment.time_masks` and `augment.time_mask_share` by this."""

    @model_validator(mode="after")
    def _has_a_head(self) -> Self:
        if not self.heads:
            raise ValueError("loss.transducer, loss.ctc and loss.attention are all 0, which leaves nothing to learn")
        if self.consistency and not self.ctc:
            raise ValueError("loss.consistency needs a CTC head: set loss.ctc above 0")
        return self

    def fields_not_in_use(self) -> dict[str, str]:
        of_consistency = ["consistency_warmup", "consistency_masking"]
        warms_up = self.transducer or (self.consistency and self.consistency_warmup)
        return (
            unused_unless(
                self.teacher_forcing < 1, ["teacher_forcing_ramp"], "it applies with loss.teacher_forcing below 1"
            )
            | unused_unless(self.consistency, of_consistency, "it applies with loss.consistency above 0")
            | unused_unless(warms_up, ["warmup_steps"], "it applies with loss.transducer or loss.consistency above 0")
        )

    def warmed(self, step: int) -> float:
        """How far the warm-up has come, from 0 to 1."""
        return min(1.0, step / self.warmup_steps)

    @property
    def heads(self) -> list[HeadName]:
        """In the order in which `search.head=auto` prefers them."""
        return [head for head in HEAD_NAMES if getattr(self, head)]
