"""Arguments that several commands share, and the form of their JSON output."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from descant.errors import DescantError
from descant.messages import format_duration, printable

Recipe = Annotated[str, Argument(help="A preset's name, or a YAML file.")]
Overrides = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings to change, such as train.epochs=10.")
]
TrainManifest = Annotated[
    list[Path], Option("--train", help="The training data. Repeat the option for several manifests.")
]
Weights = Annotated[str | None, Option(help="Relative number of passes through each --train in an epoch, such as 1,3.")]
Trials = Annotated[Path | None, Option(help="A list of trials for a speaker model. Default: drawn from the data.")]
Manifest = Annotated[Path, Argument(help="A manifest, a table or a folder of recordings.")]
Model = Annotated[Path, Argument(help="A model folder or file, a checkpoint, a run, or a Hugging Face name or folder.")]
Run = Annotated[Path, Argument(help="A run's folder: the --out of `descant train`.")]
Gpus = Annotated[str | None, Option(help="GPUs by nvidia-smi's numbers, such as 1,2,3. Default: all visible GPUs.")]
CpuProcs = Annotated[int | None, Option(help="Use the CPU, with this many processes.")]
Port = Annotated[
    int | None, Option(help="The port on which the processes connect to each other. Default: a free port.")
]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. Default: a GPU if there is one.")]
TrustTask = Annotated[
    bool, Option("--trust-task", help="Allow the model to import the code of a custom task or encoder.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Allow replacing files that this command did not write.")]
Json = Annotated[bool, Option("--json", help="Write JSON.")]


def parse_weights(text: str | None) -> list[float]:
    try:
        return [] if text is None else [float(word) for word in text.split(",")]
    except ValueError:
        raise DescantError(f"--weights {text!r} is not a list of numbers.", "Write the weights as in 1,0.5.") from None


def print_json(value: Any) -> None:
    print(json_line(value))


def json_line(value: Any) -> str:
    """Other scripts stay readable, unless the line needs escapes to be safe."""
    line = json.dumps(value, ensure_ascii=False)
    return line if printable(line) == line else json.dumps(value)


def print_figures(figures: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(figures)
        return
    width = max([15, *map(len, figures)])
    for name, value in figures.items():
        print(f"{name:<{width}} {_figure(name, value)}")


def _figure(name: str, value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    if name.endswith("hours") and 0 < value < 1:
        return f"{value:.2f} ({format_duration(value * 3600)})"
    return f"{value:.{4 if name in ('min_dcf', 'threshold') else 2}f}"
