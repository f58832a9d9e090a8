"""Arguments that several commands share, and the form of their JSON output."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from descant.errors import DescantError
from descant.messages import printable

Recipe = Annotated[str, Argument(help="A preset's name, or a YAML file.")]
Overrides = Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings to change.")]
TrainManifest = Annotated[list[Path], Option("--train", help="The training data. Repeat it for several manifests.")]
Weights = Annotated[str | None, Option(help="How often each --train is passed through, relative to the others: 1,3.")]
Trials = Annotated[Path | None, Option(help="A list of trials for a speaker model. Default: drawn from the data.")]
Manifest = Annotated[Path, Argument(help="A manifest, a table or a folder of recordings.")]
Model = Annotated[Path, Argument(help="A model folder or file, a checkpoint, a run, or a Hugging Face name or folder.")]
Run = Annotated[Path, Argument(help="The folder that --out named.")]
Gpus = Annotated[str | None, Option(help="Cards by nvidia-smi's numbers, such as 1,2,3. Default: all visible ones.")]
CpuProcs = Annotated[int | None, Option(help="Use the CPU, with this many processes.")]
Port = Annotated[int | None, Option(help="Where the ranks meet. Default: a free port.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. Default: a GPU if there is one.")]
TrustTask = Annotated[bool, Option("--trust-task", help="Import a task or encoder that is not built in.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Also replace files that this command did not write.")]
Json = Annotated[bool, Option("--json", help="Write JSON.")]


def parse_weights(text: str | None) -> list[float]:
    try:
        return [] if text is None else [float(word) for word in text.split(",")]
    except ValueError:
        raise DescantError(f"--weights {text!r} is not a list of numbers.", "Write them as 1,0.5.") from None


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
        digits = 4 if name in ("min_dcf", "threshold") else 2
        print(f"{name:<{width}} {value:.{digits}f}" if isinstance(value, float) else f"{name:<{width}} {value}")
