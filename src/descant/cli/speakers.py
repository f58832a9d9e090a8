"""Commands that use a speaker model."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from descant.cli.options import Device, Json, Model, Overwrite, TrustTask, print_json
from descant.errors import DescantError
from descant.repeats import tell_error


def embed(
    model: Model,
    audio: Annotated[list[str], Argument(help="Audio files, or folders of them.")],
    out: Annotated[Path, Option(help="The .npz file to write.")],
    device: Device = None,
    trust_task: TrustTask = False,
    overwrite: Overwrite = False,
) -> None:
    """Write a speaker embedding for each file. The key is the file's path as given. A bad file does not stop the
    others."""
    import numpy as np

    from descant import api
    from descant.files import write_arrays
    from descant.inference.recordings import find_recordings
    from descant.storage.kinds import EMBEDDINGS
    from descant.storage.outputs import Outputs

    found = dict(find_recordings(audio))
    paths = [path for path, error in found.items() if error is None]
    loaded = api.load(model, device=device, trust_task=trust_task)
    Outputs(overwrite, files=paths, model=loaded.folder).check_file(out, EMBEDDINGS)
    results = found | dict(zip(paths, loaded.embed_files(paths), strict=True))
    vectors = {path: result for path, result in results.items() if isinstance(result, np.ndarray)}
    for path, result in results.items():
        if isinstance(result, DescantError):
            tell_error(path, result)
    if vectors:
        write_arrays(out, vectors)
    raise Exit(0 if len(vectors) == len(results) else DescantError.exit_status)


def verify(
    model: Model,
    first: Annotated[Path, Argument(metavar="AUDIO", help="An audio file.")],
    second: Annotated[Path, Argument(metavar="AUDIO", help="The audio file to compare with the first.")],
    threshold: Annotated[
        float | None,
        Option(help="The cosine score that decides. Default: the threshold chosen on the model's dev data."),
    ] = None,
    json: Json = False,
    device: Device = None,
    trust_task: TrustTask = False,
) -> None:
    """Say whether one person speaks in both files, with the score."""
    from descant import api

    found = api.load(model, device=device, trust_task=trust_task).verify(first, second, threshold)
    if json:
        print_json(asdict(found))
    else:
        decision = "same speaker" if found.same_speaker else "different speakers"
        print(f"{found.score:.4f}  {decision} (threshold {found.threshold:.4f})")
