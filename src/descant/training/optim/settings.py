"""Which optimiser a run uses, and how."""

from typing import Annotated, Literal

from pydantic import Field

from descant.settings import Settings

Decay = Annotated[float, Field(ge=0, lt=1)]


class OptimiserSettings(Settings):
    method: Literal["scaled_adam", "adamw", "adam"] = "scaled_adam"
    """ScaledAdam, Adam with decoupled weight decay (`adamw`), or Adam with L2 weight decay (`adam`)."""
    lr: float = Field(0.045, gt=0)
    """Base learning rate. For ScaledAdam it is relative to each tensor's magnitude; for Adam it is usually near
    0.001."""
    clipping_scale: float = Field(2.0, gt=0)
    """ScaledAdam clips the gradient norm at this multiple of the median norm."""
    clipping_period: int = Field(100, ge=4, le=100_000)
    """Steps over which ScaledAdam takes the median gradient norm."""
    betas: tuple[Decay, Decay] = (0.9, 0.999)
    """Adam's beta1 and beta2: the decay rates of the running means of the gradient and of its square."""
    weight_decay: float = Field(0.0, ge=0, le=10)
    """Adam's weight decay. It is not applied to biases and other one-dimensional parameters."""
    max_norm: float = Field(5.0, gt=0)
    """Adam clips the gradient at this norm."""

    def fields_not_in_use(self) -> dict[str, str]:
        if self.method == "scaled_adam":
            adam = "it applies with optimiser.method=adamw or adam"
            return {"betas": adam, "weight_decay": adam, "max_norm": "ScaledAdam clips by optimiser.clipping_scale"}
        reason = f"with optimiser.method={self.method}, gradients are clipped at optimiser.max_norm"
        return dict.fromkeys(("clipping_scale", "clipping_period"), reason)
