"""Commands that use a trained model."""

import sys
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Exit, Option

from descant.cli.options import Device, Json, Manifest, Model, TrustTask, print_figures, print_json
from descant.errors import DescantError
from descant.messages import printable

Method = Annotated[str | None, Option("--search", help="greedy or beam. Default: the model's setting.")]
Beam = Annotated[int | None, Option(help="Hypotheses that the beam search keeps.")]


def evaluate(
    model: Model,
    manifest: Manifest,
    json: Json = False,
    method: Method = None,
    beam: Beam = None,
    device: Device = None,
    trust_task: TrustTask = False,
) -> None:
    """Score a model on a manifest. Error rates are in percent."""
    from descant import api

    loaded = api.load(model, _search(method, beam), device=device, trust_task=trust_task)
    print_figures(loaded.evaluate(manifest), json)


def transcribe(
    model: Model,
    audio: Annotated[list[str], Argument(help="WAV, FLAC, Opus or MP3 files.")],
    json: Json = False,
    method: Method = None,
    beam: Beam = None,
    device: Device = None,
    trust_task: TrustTask = False,
) -> None:
    """Write a line of text for each file; with several files, each line starts with the path and a tab."""
    from descant import api

    loaded = api.load(model, _search(method, beam), device=device, trust_task=trust_task)
    status = 0
    for path, result in zip(audio, loaded.transcribe_files(audio), strict=True):
        if isinstance(result, DescantError):
            print(f"Error: {printable(str(result), keep_lines=True)}", file=sys.stderr)
            status = result.exit_status
        elif json:
            print_json({"audio": path, **asdict(result)})
        else:
            print(f"{printable(path)}\t" * (len(audio) > 1) + printable(result.text))
    raise Exit(status)


def _search(method: str | None, beam: int | None) -> dict[str, object]:
    return {name: value for name, value in {"search.method": method, "search.beam": beam}.items() if value is not None}
