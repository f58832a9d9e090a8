"""Audio to text."""

import sys
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Exit

from descant.cli.options import Beam, Device, Json, Method, Model, TrustTask, print_json, search_overrides
from descant.errors import DescantError
from descant.messages import printable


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

    loaded = api.load(model, search_overrides(method, beam), device=device, trust_task=trust_task)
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
