"""A recipe: the trainer's settings and those of its task."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, Self, cast

from pydantic import Field, create_model, model_validator

from descant.cluster.wire import DEFAULT_STALL_SECONDS
from descant.data.loader import LoaderSettings
from descant.data.plan import BatchSettings, Surroundings
from descant.errors import DescantError
from descant.files import checksum
from descant.settings import Names, Settings, default_of, flatten, selected, unused_settings, unused_unless, validate
from descant.storage.beginning import BEFORE_THEY_EXISTED
from descant.storage.checkpoints import CheckpointSettings
from descant.storage.model_file import is_model_file
from descant.tasks.abilities import LearnsFromSurroundings
from descant.tasks.task import BUILT_IN_TASKS, Task, TaskSettings, find_task
from descant.text.settings import TextSettings
from descant.training.fine_tuning import FineTuningSettings
from descant.training.optim.averaging import AverageSettings
from descant.training.optim.schedule import ScheduleSettings
from descant.training.optim.settings import OptimiserSettings

logger = logging.getLogger(__name__)

Precision = Literal["fp32", "bf16", "fp16"]
_SURROUNDINGS = [field.name for field in fields(Surroundings)]

# Settings that have no bearing on the weights, or that extend a run, and so may change when it is resumed.
FREE_ON_RESUMING = (
    "checkpoint.",
    "loader.",
    "search.",
    "speed.",
    "train.epochs",
    "train.max_steps",
    "train.stop_at",
    "train.graphs",
    "train.plain_kernels",
    "train.log_",
    "train.validate_every",
    "train.patience",
    "train.stall_seconds",
    "train.max_unreadable",
)


class TrainSettings(Settings):
    epochs: int | None = Field(None, ge=1)
    """Length of the run in epochs. Setting only `epochs` or only `max_steps` unsets the other; with both, the shorter
    run wins."""
    max_steps: int | None = Field(None, ge=1)
    """Length of the run in steps."""
    count_copies: bool = False
    """Count a manifest's speed-perturbed copies as separate utterances. By default the copies do not lengthen an
    epoch."""
    stop_at: int | None = Field(None, ge=1)
    """Save and pause after this step, leaving all schedules as they are."""
    exact: bool = False
    """Give bit-identical weights on any number of devices of one kind."""
    graphs: bool = True
    """On a GPU, replay each step from CUDA graphs. A task that cannot be captured runs eagerly, with a message."""
    plain_kernels: Names = ()
    """Fused kernels to replace by their slower plain versions: `all`, `losses`, or names from `run.json`."""
    threads: int | None = Field(None, ge=1, le=1024)
    """CPU threads of each rank. Default: OMP_NUM_THREADS, or the cores divided among the ranks; 1 with
    `train.exact`."""
    precision: Precision | Literal["auto"] = "auto"
    """`auto` is bf16 on a GPU that has it, fp16 on an older one and fp32 on the CPU."""
    log_every: int = Field(50, ge=1)
    """Steps between lines of the log. At these steps the ranks also check that their weights agree."""
    log_utterances: bool = False
    """List the utterances of each logged step in `metrics.jsonl`."""
    validate_every: int | None = Field(None, ge=1)
    """Steps between validations; by default one epoch. The last step is always validated."""
    hold_out: float = Field(0.05, ge=0, le=0.5)
    """Fraction of the training data that is held out for validation if there is no dev data; 0 holds nothing out."""
    early_stop: int | None = Field(None, ge=1)
    """End the run, with its best weights, after this many validations in a row without improvement."""
    keep_best: bool = False
    """Make the checkpoint with the best dev score the final model, even if the run reaches its last step."""
    patience: int = Field(10, ge=1)
    """Stop the run after this many steps in a row with a NaN or infinite loss or gradient."""
    stall_seconds: float = Field(DEFAULT_STALL_SECONDS, ge=1)
    """End the run if a rank makes no progress for this long."""
    max_unreadable: int = Field(100, ge=0)
    """How many unreadable recordings are skipped before the run stops; never more than half of the utterances."""

    @model_validator(mode="after")
    def _has_a_length(self) -> Self:
        if self.epochs is None and self.max_steps is None:
            raise ValueError("set train.epochs or train.max_steps")
        return self

    def total_steps(self, steps_per_epoch: int) -> int:
        return min(steps for steps in (self.max_steps, self.epochs and self.epochs * steps_per_epoch) if steps)


class TrainerSettings(Settings):
    task: str = "recognition"
    """A built-in task, or your own as `package.module:Class`."""
    seed: int = 0
    """Decides the initial weights, the batches and every random draw."""
    train: TrainSettings
    batch: BatchSettings = BatchSettings()
    loader: LoaderSettings = LoaderSettings()
    optimiser: OptimiserSettings = OptimiserSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    average: AverageSettings = AverageSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    finetune: FineTuningSettings = FineTuningSettings()


@dataclass(frozen=True)
class Recipe:
    trainer: TrainerSettings
    task: TaskSettings
    task_type: type[Task]

    @classmethod
    def check(cls, values: Mapping[str, Any], source: str) -> "Recipe":
        task_type = find_task(str(values.get("task", TrainerSettings.model_fields["task"].default)))
        # Checked as a whole, so that a mistyped key gets the nearest of all settings as its suggestion.
        whole = cast(type[Settings], create_model("Recipe", __base__=(task_type.settings_type, TrainerSettings)))
        checked = dict(validate(whole, {"train": {}, **values}, source))
        trainer, task = (
            kind.model_construct(**{name: checked[name] for name in kind.model_fields})
            for kind in (TrainerSettings, task_type.settings_type)
        )
        return cls(trainer, task, task_type)  # type: ignore[arg-type]

    def values(self) -> dict[str, Any]:
        return self.trainer.model_dump(mode="json") | self.task.model_dump(mode="json")

    @property
    def text(self) -> TextSettings | None:
        """None for a task that does not learn from transcripts."""
        return text if isinstance(text := getattr(self.task, "text", None), TextSettings) else None

    def with_batch_seconds(self, seconds: float) -> "Recipe":
        if not self.task_type.reads_audio:
            return self
        batch = self.trainer.batch.model_copy(update={"seconds": seconds})
        return replace(self, trainer=self.trainer.model_copy(update={"batch": batch}))

    def identity(self) -> dict[str, Any]:
        """The settings that, if in use, make a run what it is. A file stands for its content, so it may move."""
        typed, values = flatten(self.trainer.model_dump() | self.task.model_dump()), flatten(self.values())
        # The speaker task stores its default encoder unnamed, yet that choice decides which other settings count.
        if isinstance(encoder := getattr(getattr(self.task, "model", None), "encoder", None), str):
            values.setdefault("model.encoder", encoder)
        return {
            name: describe_file(typed[name]) if isinstance(typed.get(name), Path) else value
            for name, value in values.items()
            if not name.startswith(FREE_ON_RESUMING)
        }

    def identity_without(self, newer: Collection[str]) -> dict[str, Any]:
        """The values that these settings have, in effect, in a run that began before they existed."""
        if not newer:
            return {}
        try:
            before = Recipe.check(selected(self.values(), lambda name: name not in newer), "the run").identity()
        except DescantError:
            return {}  # One has no default, as a user's class may have it, so nothing is known of the time before.
        before |= flatten(BEFORE_THEY_EXISTED)
        return {name: before.get(name) for name in newer}

    def of_the_users_classes(self) -> list[str]:
        """The settings whose defaults are in the user's code, and so are the user's to change."""
        ours = {name for name, value in self.task if type(value).__module__.startswith("descant.")}
        names = flatten(self.task.model_dump())
        return [name for name in names if name.partition(".")[0] not in ours or name.startswith("model.custom.")]

    @property
    def is_built_in(self) -> bool:
        return self.trainer.task in BUILT_IN_TASKS or self.trainer.task in BUILT_IN_TASKS.values()

    def surroundings(self) -> Surroundings | None:
        """None unless the task is known to cope with them, which a user's subclass of a recogniser need not."""
        if not (self.is_built_in and issubclass(self.task_type, LearnsFromSurroundings)):
            return None
        return Surroundings(**{name: getattr(self.task.augment, name) for name in _SURROUNDINGS})

    def unused_settings(self) -> dict[str, str]:
        """Each setting that nothing reads, with the reason."""

        def trusted(section: Settings) -> bool:
            """descant's classes cannot know what a user's task reads of them. The trainer itself mixes in noise."""
            speaks_for_itself = not type(section).fields_not_in_use.__module__.startswith("descant.")
            return self.is_built_in or speaks_for_itself or section is self.task.augment

        around = [f"augment.{name}" for name in _SURROUNDINGS]
        of_recognisers = unused_unless(self.surroundings(), around, "it applies with task=recognition")
        of_audio = [f"batch.{name}" for name in ("seconds", "min_duration", "max_duration", "crop_seconds")]
        of_audio += ["loader.cache_mb", "train.count_copies", "train.max_unreadable"]
        of_other_data = (
            {"batch.tokens": "it applies to a language model; set batch.seconds"}
            if self.task_type.reads_audio
            else dict.fromkeys(of_audio, "it applies to audio; batch.tokens sets the size of a batch of text")
        )
        return unused_settings(self.trainer) | unused_settings(self.task, trusted) | of_recognisers | of_other_data

    def warn_of_unused(self, stated: Collection[str], listed: Collection[str]) -> None:
        """The user `stated` some settings. Those that a file merely `listed` count only if they are not the default."""
        values = flatten(self.values())
        for name, reason in self.unused_settings().items():
            kind = TrainerSettings if name.partition(".")[0] in TrainerSettings.model_fields else type(self.task)
            if name in stated or (name in listed and values[name] != default_of(kind, name)):
                logger.warning("%s has no effect: %s.", name, reason)


def warn_of_missing_recordings(missing: Mapping[str, str]) -> None:
    """`missing` has the settings for the noise or the rooms of a published recipe, each with what it would name."""
    for name, recordings in missing.items():
        logger.warning(
            "The published recipe trains with %s, and none were given, so expect more errors than in the published "
            "result. "
            "Set %s to a folder or a manifest of such recordings, or to null to silence this warning.",
            recordings,
            name,
        )


def describe_file(path: Path) -> str:
    if is_model_file(path):  # A new run is given its unpacked folder, and a resumed run the file.
        return f"a folder named {path.name}"
    if path.is_file():
        return f"a file with checksum {checksum(path)[:12]}"
    return f"a folder named {path.resolve().name}" if path.is_dir() else f"{path}, which does not exist"


def says_nothing_of_content(description: object) -> bool:
    """Whether `describe_file` had only a name to go by."""
    return isinstance(description, str) and (
        description.startswith("a folder named ") or description.endswith(", which does not exist")
    )
