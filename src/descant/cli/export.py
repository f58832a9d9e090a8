"""A model as ONNX files, or as one file to share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from descant.arguments import user_path
from descant.cli.decoding import ChunkFrames, Head, LeftFrames, load_model, search_overrides
from descant.cli.options import Model, Overwrite, TrustTask
from descant.errors import DescantError
from descant.messages import printable


def export(
    model: Model,
    out: Annotated[Path, Option(help="A folder for ONNX files, or NAME.descant for the model as one file.")],
    int8: Annotated[bool, Option("--int8", help="Also write *.int8.onnx, with weights of 8 bits.")] = False,
    check: Annotated[list[Path] | None, Option(help="A recording to check the export on too. May be repeated.")] = None,
    overwrite: Overwrite = False,
    head: Head = None,
    chunk_frames: ChunkFrames = None,
    left_frames: LeftFrames = None,
    trust_task: TrustTask = False,
) -> None:
    """Write ONNX files for sherpa-onnx and check them against the model, or write the model as one file."""
    from descant.storage.model_file import SUFFIX

    overrides = search_overrides(head=head, chunk_frames=chunk_frames, left_frames=left_frames)
    if out.suffix == SUFFIX:
        if int8 or check or overrides:
            raise DescantError(
                f"--int8, --check, --head and the chunk options are for ONNX files, and {out} is a model file.",
                "Leave them out, or give a folder as --out.",
            )
        print(printable(str(_export_file(user_path(model), user_path(out), overwrite))))
        return
    loaded = load_model(model, overrides, "cpu", trust_task)
    for path in loaded.export(out, int8=int8, check=check or (), overwrite=overwrite):
        print(printable(str(path)))


def _export_file(model: Path, out: Path, overwrite: bool) -> Path:
    """Without loading the model, so that a user's task need not be trusted."""
    from descant.interop.importers.pretrained import imported
    from descant.interop.sharing import export_model_file
    from descant.storage.checkpoints import find_model

    return export_model_file(find_model(imported(model)), out, overwrite, model)
