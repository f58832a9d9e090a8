"""Arguments that several commands share, and the form of their JSON output."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from descant.messages import printable

Recipe = Annotated[str, Argument(help="A preset's name, or a YAML file.")]
Overrides = Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Settings to change.")]
TrainManifest = Annotated[Path, Option("--train", help="The training data.")]
Manifest = Annotated[Path, Argument(help="JSON lines, Lhotse cuts or a Kaldi directory.")]
Model = Annotated[Path, Argument(help="A model folder, a checkpoint or a run.")]
Run = Annotated[Path, Argument(help="The folder that --out named.")]
Gpus = Annotated[str | None, Option(help="Cards by nvidia-smi's numbers, such as 1,2,3. Default: all visible ones.")]
CpuProcs = Annotated[int | None, Option(help="Use the CPU, with this many processes.")]
Port = Annotated[int | None, Option(help="Where the ranks meet. Default: a free port.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. Default: a GPU if there is one.")]
TrustTask = Annotated[bool, Option("--trust-task", help="Import the module of a task that is not built in.")]
Json = Annotated[bool, Option("--json", help="Write JSON.")]
Method = Annotated[str | None, Option("--search", help="greedy or beam. Default: the model's setting.")]
Beam = Annotated[int | None, Option(help="Hypotheses that the beam search keeps.")]


def search_overrides(method: str | None, beam: int | None) -> dict[str, object]:
    return {name: value for name, value in {"search.method": method, "search.beam": beam}.items() if value is not None}


def print_json(value: Any) -> None:
    """Other scripts stay readable, unless the line needs escapes to be safe."""
    line = json.dumps(value, ensure_ascii=False)
    print(line if printable(line) == line else json.dumps(value))


def print_figures(figures: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(figures)
        return
    for name, value in figures.items():
        print(f"{name:<16}{value:.2f}" if isinstance(value, float) else f"{name:<16}{value}")
