"""A model as ONNX files."""

from pathlib import Path
from typing import Annotated

from typer import Option

from descant.cli.decoding import ChunkFrames, Head, LeftFrames, load_model, search_overrides
from descant.cli.options import Model, Overwrite, TrustTask
from descant.messages import printable


def export(
    model: Model,
    out: Annotated[Path, Option(help="A folder for the files.")],
    int8: Annotated[bool, Option("--int8", help="Also write *.int8.onnx, with weights of 8 bits.")] = False,
    check: Annotated[list[Path] | None, Option(help="A recording to check the export on too. May be repeated.")] = None,
    overwrite: Overwrite = False,
    head: Head = None,
    chunk_frames: ChunkFrames = None,
    left_frames: LeftFrames = None,
    trust_task: TrustTask = False,
) -> None:
    """Export a model to ONNX for sherpa-onnx. The files are written only if their outputs agree with the model's."""
    overrides = search_overrides(head=head, chunk_frames=chunk_frames, left_frames=left_frames)
    loaded = load_model(model, overrides, "cpu", trust_task)
    for path in loaded.export(out, int8=int8, check=check or (), overwrite=overwrite):
        print(printable(str(path)))
