"""Labelling audio that has no text."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from descant.arguments import AnyPath, checked, user_path
from descant.cluster.capacity import processes_that_fit
from descant.cluster.devices import DeviceRequest, parse_gpus
from descant.cluster.launch import before_launch, launch
from descant.errors import DescantError
from descant.inference.labelling.filters import Filters
from descant.inference.labelling.progress import progress_file
from descant.interop.importers.pretrained import imported
from descant.messages import callers_level, messages_at
from descant.recipes import Overrides, parse_overrides
from descant.storage.checkpoints import find_model
from descant.storage.kinds import LABELLED, LABELLING_PROGRESS
from descant.storage.layout import WEIGHTS_FILE
from descant.storage.outputs import Outputs

SHORTEST_LIMIT_SECONDS, LONGEST_LIMIT_SECONDS = 2, 60
MOST_DEFAULT_PROCESSES = 16
"""Each loads the model, however little audio there is."""
WORKING_BYTES = 1 << 30
"""What a process needs beside the weights, which it holds twice while it loads them."""


@dataclass(frozen=True)
class Labels:
    """The result of `label`. `train` takes it in place of a path."""

    path: Path
    """The manifest."""
    finished: bool
    """False if a signal has paused the work. The manifest is then not written, and nothing is counted."""
    kept: int = 0
    """The number of segments in the manifest."""
    seconds: float = 0.0
    """The total length of those segments."""
    dropped: dict[str, int] = field(default_factory=dict)
    """The number of dropped segments, by reason."""
    unreadable: list[str] = field(default_factory=list)
    """A message for each input that could not be read, or not to its end."""

    def __fspath__(self) -> str:
        return str(self.path)


@checked
def label(
    model: AnyPath,
    audio: AnyPath | Sequence[AnyPath],
    overrides: Overrides = (),
    *,
    out: AnyPath,
    max_seconds: float | None = None,
    min_score: float = Filters.min_score,
    min_words_per_second: float = Filters.min_words_per_second,
    max_words_per_second: float = Filters.max_words_per_second,
    max_repeats: int = Filters.max_repeats,
    gpus: str | int | Sequence[int] | None = None,
    cpu_procs: int | None = None,
    port: int | None = None,
    int8: bool = False,
    keep_progress: bool = False,
    overwrite: bool = False,
    trust_task: bool = False,
) -> Labels:
    """Cut, transcribe and filter `audio` into the model-labelled manifest `out`, or resume doing so.

    `model` is anything that `load` takes.
    `audio` are files, folders and manifests, whose text is ignored. `overrides` may change the `search` settings.
    The ranks are processes of their own, as in `train`. An input that cannot be read does not stop the others.
    """
    request = DeviceRequest(parse_gpus(gpus), cpu_procs, port)
    with before_launch(request), messages_at(callers_level()):
        filters = Filters(min_score, min_words_per_second, max_words_per_second, max_repeats)
        if max_seconds is not None and not SHORTEST_LIMIT_SECONDS <= max_seconds <= LONGEST_LIMIT_SECONDS:
            remedy = f"Give a number from {SHORTEST_LIMIT_SECONDS} to {LONGEST_LIMIT_SECONDS}."
            raise DescantError(f"--max-seconds is {max_seconds}.", remedy)
        given = [audio] if isinstance(audio, str | os.PathLike) else audio
        if not (paths := [os.path.expanduser(path) for path in given]) or not all(paths):  # noqa: PTH111
            raise DescantError("A path to the audio is missing or empty.", "Give files, folders or manifests.")
        folder, target = find_model(imported(user_path(model))), user_path(out)
        outputs = Outputs(overwrite, files=_files_of(paths), model=folder)
        outputs.check_file(target, LABELLED)
        if progress := progress_file(target):
            outputs.check_file(progress, LABELLING_PROGRESS)
        request = replace(request, default_cpu_procs=_processes_for(folder))
        arguments = {
            "model": str(folder),
            "overrides": parse_overrides(overrides),
            "trust_task": trust_task,
            "int8": int8,
            "audio": paths,
            "max_seconds": max_seconds,
            "filters": asdict(filters),
            "out": str(target),
            "keep_progress": keep_progress,
        }
    with messages_at(callers_level()):
        counts = launch("descant.inference.labelling.job:label", arguments, request)
    return Labels(target, counts is not None, **counts or {})


def _processes_for(model: Path) -> int:
    """Each has one thread, so it takes several to use the machine."""
    weights = model / WEIGHTS_FILE
    size = weights.stat().st_size if weights.is_file() else 0  # Loading explains a missing file.
    return min(MOST_DEFAULT_PROCESSES, processes_that_fit(WORKING_BYTES + 2 * size))


def _files_of(paths: list[str]) -> Iterator[str]:
    """A generator, because `Outputs` needs them only if an output exists."""
    from descant.inference.labelling.inputs import Inputs

    yield from paths
    yield from Inputs(paths).files()
