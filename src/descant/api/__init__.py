"""The Python interface. The command line is a thin layer over it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from descant import recipes
from descant.cluster.devices import DeviceRequest, parse_gpus
from descant.cluster.launch import launch
from descant.errors import DescantError
from descant.messages import show_messages
from descant.recipes import Overrides

if TYPE_CHECKING:
    from descant.api.trained import TrainedModel

PathLike = str | Path


@dataclass(frozen=True)
class TrainedRun:
    """Can be given to `load`, and to anything else that takes a path."""

    path: Path
    finished: bool
    """False if the run was paused, by `train.stop_at` or a signal."""

    def __fspath__(self) -> str:
        return str(self.path)


def train(
    recipe: PathLike,
    overrides: Overrides = (),
    *,
    train: PathLike,
    out: PathLike,
    dev: PathLike | None = None,
    init: PathLike | TrainedRun | None = None,
    gpus: str | int | Sequence[int] | None = None,
    cpu_procs: int | None = None,
    port: int | None = None,
    ranks_per_gpu: int = 1,
) -> TrainedRun:
    """Train a preset or a YAML recipe, or resume the run in `out`.

    `overrides` are words such as "train.epochs=10", or a mapping such as {"train.epochs": 10}. The ranks are
    processes of their own, unless this process already is one of a group. Faults are raised as DescantError.
    """
    show_messages()
    request = DeviceRequest(parse_gpus(gpus), cpu_procs, port, ranks_per_gpu)
    paths = {"train": train, "dev": dev, "init": init, "out": out}
    arguments: dict[str, Any] = {name: path and str(Path(path).expanduser()) for name, path in paths.items()}
    for name, path in arguments.items():
        if path == "" or (name != "out" and path and not Path(path).exists()):
            raise DescantError(f"--{name} {path!r} does not exist.", "Check the path.")
    arguments |= {"recipe": recipes.resolve(recipe, overrides), "source": f"the recipe {recipe}"}
    finished = launch("descant.training.job:train", arguments, request)
    return TrainedRun(Path(arguments["out"]), bool(finished))


def load(
    model: PathLike | TrainedRun, overrides: Overrides = (), *, device: str | None = None, trust_task: bool = False
) -> "TrainedModel":
    """Open a model folder, a checkpoint or a run, on `device` or else the first visible GPU or else the CPU.

    `overrides` may change the `search` settings. A model of a user's own task needs `trust_task`, unless that
    task's module is already imported.
    """
    from descant.api.trained import TrainedModel  # Imports torch, which `train` leaves to its ranks.

    return TrainedModel(Path(model).expanduser(), recipes.parse_overrides(overrides), device, trust_task)
