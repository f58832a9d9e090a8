"""What the trainer asks of a task, be it descant's or a user's own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from descant.controls import Controls
from descant.data.batch import Batch
from descant.data.index import Index, Utterance
from descant.data.index.hold_out import utterances_to_hold_out
from descant.errors import DescantError
from descant.features.fbank import FeatureSettings
from descant.features.settings import AugmentSettings
from descant.kernels.agreement import KernelCheck
from descant.settings import Settings
from descant.user_code import import_class, names_a_class

BUILT_IN_TASKS = {
    "recognition": "descant.tasks.recognition:Recognition",
    "speaker": "descant.tasks.speaker:Speaker",
    "language_model": "descant.tasks.language_model:LanguageModel",
}
# A task need not subclass `Task`, and one that lacks these gets their defaults.
OPTIONAL_MEMBERS = ("hold_out", "kernel_checks", "lacks", "reads_audio", "widest_frames")


class TaskSettings(Settings):
    """The sections of a recipe that belong to the task, and are stored with the model. A task adds its own."""

    features: FeatureSettings = FeatureSettings()
    augment: AugmentSettings = AugmentSettings()

    def unused_in_decoding(self) -> dict[str, str]:
        """The `search` settings that have no effect while the others are as they are, each with the reason."""
        return {}


@dataclass(frozen=True)
class Progress:
    step: int
    """Counted from 1; 0 while shapes are tried before training. Graphs are then also checked at the last step."""
    total_steps: int
    step_seconds: float
    """Padded audio in one step, over all ranks."""


@dataclass(frozen=True)
class Loss:
    total: Tensor
    """Summed over the micro-batch, each row times its `batch.weights`."""
    count: Tensor
    """What the sum runs over, such as frames or utterances. A step divides by the count of all its micro-batches."""
    parts: Mapping[str, Tensor] = field(default_factory=dict)
    """Further sums for the log, which are divided by the same count."""


@dataclass(frozen=True)
class Score:
    metrics: dict[str, float]
    """The first decides which checkpoint is best; lower is better."""
    worst: list[dict[str, Any]] = field(default_factory=list)
    """For the report: each with an `id`, its `errors`, and an `alignment` of (reference, hypothesis) pairs."""
    facts: Mapping[str, float | None] = field(default_factory=dict)
    """What a validation found that is stored with the model, such as a threshold. None withdraws an earlier value."""


class Task(Protocol):
    """Subclass this to inherit the members that have a default.

    Draw random numbers from torch's, NumPy's or Python's global generator, which are seeded for each micro-batch.
    Keep whatever a forward pass changes in persistent buffers of `model`, which are kept alike on all ranks.

    On a GPU, `loss` is run only at start-up and then replayed from graphs, if it leaves the host out: see
    docs/speed.md. Whatever changes from step to step must therefore come from `draw`, not from Python attributes.
    """

    settings_type: ClassVar[type[TaskSettings]] = TaskSettings
    reads_audio: ClassVar[bool] = True
    """If not, the data is text: a row is a sentence, and a batch holds only its `targets`."""
    model: nn.Module

    vocabulary: str = ""
    """Identifies what the outputs stand for, so that weights are never used with another vocabulary."""
    vocabulary_tensors: tuple[str, ...] = ()
    """Prefixes of the tensors that start afresh when a model is fine-tuned on another vocabulary."""

    @classmethod
    def hold_out(
        cls, settings: Any, train: Index, dev: Index | None, share: float, rng: np.random.Generator
    ) -> np.ndarray:
        """The rows of `train` not to train on. Without `dev` they are validated on, and are about `share` of all."""
        can_validate = cls.predict is not Task.predict and cls.score is not Task.score
        return utterances_to_hold_out(train, share if dev is None and can_validate else 0, rng)

    @classmethod
    def prepare(cls, settings: Any, index: Index, folder: Path) -> None:
        """Write what follows from the training data, such as a tokenizer, as files that then travel with the model.

        Sub-folders travel too. Runs once in a run. If it takes minutes, call `descant.pulse.beat` as it goes.
        """
        return

    def __init__(self, settings: Any, folder: Path) -> None:
        """Build `model` on the CPU. `folder` holds the files that `prepare` wrote."""

    def move_to(self, device: torch.device) -> None:
        """Put `model` on the device that it will train on, and choose whatever depends on that device."""
        self.model.to(device)

    def kernel_checks(self, device: torch.device, dtype: torch.dtype) -> Sequence[KernelCheck]:
        """The fused kernels that `loss` uses, in a run whose matrix products are taken in `dtype`.

        Start-up checks them, and each is then used on every rank or on none.
        """
        return ()

    def widest_frames(self, samples: int) -> int:
        """The length, for a row of so many samples, of the largest activations.

        The shape with the most of these frames is captured first, so that the other graphs fit into its memory.
        """
        return samples

    def lacks(self, index: Index) -> str | None:
        """What the vocabulary is missing for these utterances. If nothing, fine-tuning keeps it."""
        return "a `lacks` method in its task"

    def targets(self, utterance: Utterance) -> Sequence[int]:
        """What a batch holds as the utterance's `tokens`."""
        return ()

    def sizes(self, index: Index) -> np.ndarray:
        """int32 (utterances, k): the number of targets, then whatever else `fits` needs."""
        return np.fromiter((len(self.targets(utterance)) for utterance in index), np.int32, len(index))[:, None]

    def fits(self, samples: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Whether each utterance has a finite loss at this many samples. Those that do not are excluded by name."""
        return samples > 0

    def draw(self, progress: Progress, rng: np.random.Generator) -> np.ndarray:
        """The scheduled values and branch draws of one micro-batch, which `loss` receives as `controls`."""
        return np.zeros(0)

    def loss(self, batch: Batch, controls: Controls) -> Loss: ...

    def predict(self, batch: Batch) -> Sequence[Any]:
        """One picklable result for each row."""
        raise DescantError(f"{type(self).__name__} has no `predict` method.", "Add the method, or leave out --dev.")

    def score(self, utterances: Sequence[Utterance], predictions: Sequence[Any]) -> Score:
        raise DescantError(f"{type(self).__name__} has no `score` method.", "Add the method, or leave out --dev.")


def find_task(name: str) -> type[Task]:
    """A built-in task, or the class that `package.module:Class` names. That imports the module."""
    target = BUILT_IN_TASKS.get(name, name)
    if not names_a_class(target):
        raise DescantError(
            f"{name!r} names no task that other processes could import.",
            f"Set `task` to {', '.join(BUILT_IN_TASKS)}, or to package.module:Class.",
        )
    found = import_class(target, "task")
    missing = [member for member in vars(Task) if not member.startswith("_") and not hasattr(found, member)]
    if set(missing) - set(OPTIONAL_MEMBERS):
        raise DescantError(f"{name} is not a task: it lacks {', '.join(missing)}.", "Subclass descant.tasks.task.Task.")
    return type(found.__name__, (found, Task), {}) if missing else found
