"""Leaving with a model that deploys."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from descant.api.loaded import LoadedModel
from descant.data.audio import read_blocks, whole_file
from descant.errors import DescantError
from descant.files import whole_folder
from descant.messages import list_some
from descant.tasks.recognition import Recognition
from descant.tasks.speaker import Speaker

CHECKED_SECONDS = 30.0
SHORTEST_CHECKED_SECONDS = 0.5
EXPORTED_FILES = {"tokens.txt"} | {
    f"{graph}{precision}.onnx"
    for graph in ("encoder", "decoder", "joiner", "model", "waveform")
    for precision in ("", ".int8")
}


class Exporting(LoadedModel):
    def export(
        self, out: str | Path, *, int8: bool = False, check: Sequence[str | Path] = (), overwrite: bool = False
    ) -> list[Path]:
        """Write ONNX files for sherpa-onnx into the folder `out`, and return their paths.

        The folder appears only if the files agree with the model, on synthetic sounds and on the recordings in
        `check`. With `overwrite` it may hold an earlier export. The `search` settings choose the head and the chunks.
        """
        if missing := [name for name in ("onnx", "onnxruntime") if find_spec(name) is None]:
            raise DescantError(f"Export needs {' and '.join(missing)}.", "Run: pip install 'descant[onnx]'")
        from descant.interop.onnx.export import export_recogniser, export_speaker

        if not isinstance(self.task, Recognition | Speaker):
            raise DescantError(
                f"A {type(self.task).__name__} model cannot be exported, only recognisers and speaker models.",
                "Pass `descant.load(MODEL).task.model` to torch.onnx.export.",
            )
        out = Path(out).expanduser()
        _check_folder(out, overwrite)
        recordings = {str(path): self._opening(path) for path in check}
        try:
            self.task.model.cpu()
            with whole_folder(out.resolve()) as folder:
                if isinstance(self.task, Recognition):
                    export_recogniser(self.task, folder, int8, recordings)
                else:
                    export_speaker(self.task, folder, int8, recordings)
        finally:
            self.task.model.to(self.device)
        return sorted(out.iterdir())

    def _opening(self, path: str | Path) -> np.ndarray:
        """The start of a recording, lengthened with silence if a model could make nothing of it."""
        samples = next(read_blocks(whole_file(path), self.sample_rate, CHECKED_SECONDS), np.zeros(0, np.float32))
        return np.pad(samples, (0, max(0, round(SHORTEST_CHECKED_SECONDS * self.sample_rate) - len(samples))))


def _check_folder(out: Path, overwrite: bool) -> None:
    """The whole folder is replaced, so it must hold nothing of the user's."""
    if not out.exists():
        return
    if not out.is_dir() or out.resolve() == Path.cwd():
        raise DescantError(f"{out} is a file or the current folder.", "Name a new folder with --out.")
    held = sorted(path.name for path in out.iterdir())
    if others := [name for name in held if name not in EXPORTED_FILES]:
        raise DescantError(f"{out} already holds {list_some(others, 3)}.", "Name a new folder with --out.")
    if held and not overwrite:
        raise DescantError(f"{out} already holds an export.", "Name a new folder with --out, or pass --overwrite.")
