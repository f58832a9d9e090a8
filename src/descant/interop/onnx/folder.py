"""The folder of an export, which appears only once its files agree with the model."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from descant.arguments import user_path
from descant.data.audio import read_blocks, whole_file
from descant.errors import DescantError
from descant.files import updating_folder
from descant.inference.loaded import LoadedModel
from descant.models.layers.int8 import without_int8
from descant.storage.kinds import EXPORT, EXPORTED_FILES, LM_EXPORT, LM_FILES
from descant.storage.outputs import Outputs
from descant.tasks.abilities import ModelsText

CHECKED_SECONDS = 30.0
SHORTEST_CHECKED_SECONDS = 0.5


def export(model: LoadedModel, out: str | Path, int8: bool, check: Sequence[str | Path], overwrite: bool) -> list[Path]:
    if missing := [name for name in ("onnx", "onnxruntime") if find_spec(name) is None]:
        raise DescantError(f"Export needs {' and '.join(missing)}.", f"Run: pip install {' '.join(missing)}")
    from descant.interop.onnx.export import EXPORTERS

    write = next((EXPORTERS[kind] for kind in type(model.task).__mro__ if kind in EXPORTERS), None)
    if write is None:
        raise DescantError(
            f"A {type(model.task).__name__} model cannot be exported, only those of the built-in tasks.",
            "Pass `descant.load(MODEL).task.model` to torch.onnx.export.",
        )
    out = user_path(out)
    # A language model's files may lie beside those of its recogniser.
    of_text = isinstance(model.task, ModelsText)
    kind, names = (LM_EXPORT, LM_FILES) if of_text else (EXPORT, EXPORTED_FILES)
    if of_text and check:
        raise DescantError("--check names a recording, and a language model takes no audio.", "Leave it out.")
    Outputs(overwrite, files=check, model=model.folder).check_folder(out, kind, names, shares=of_text)
    recordings = {str(path): _opening(model, path) for path in check}
    try:
        model.task.model.cpu()
        with without_int8(model.task.model), updating_folder(out, outdated=names) as folder:
            write(model.task, folder, int8, recordings)
    finally:
        model.task.model.to(model.device)
    return sorted(path for path in out.iterdir() if path.name in names)


def _opening(model: LoadedModel, path: str | Path) -> np.ndarray:
    """The start of a recording, lengthened with silence if a model could make nothing of it."""
    samples = next(read_blocks(whole_file(path), model.sample_rate, CHECKED_SECONDS), np.zeros(0, np.float32))
    return np.pad(samples, (0, max(0, round(SHORTEST_CHECKED_SECONDS * model.sample_rate) - len(samples))))
