"""The one rule for what a command may write. Each asks here before it does its work.

It may replace its own earlier output of the same kind. Anything else needs --overwrite. An input is never replaced, nor
is a file that belongs to a model or a run. A link stands for what it leads to.
"""

import os
import stat
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from pathlib import Path

from descant.arguments import user_path
from descant.errors import DescantError
from descant.files import explain_write_errors
from descant.messages import list_some
from descant.storage.integrity import task_sub_folders
from descant.storage.kinds import ERROR_REPORT, MODEL_IN_ONE_FILE, RUN, SCORES, Kind
from descant.storage.layout import OWN_FILES, RunFolder, is_model

ANOTHER_NAME = "Choose another name."


class Outputs:
    """The outputs of one command, which reads these `files`, these `manifests` and what they list, and this `model`."""

    def __init__(
        self,
        overwrite: bool,
        *,
        files: Iterable[str | Path | None] = (),
        manifests: Iterable[str | Path | None] = (),
        model: Path | None = None,
    ) -> None:
        self._overwrite, self._files, self._manifests, self._model = overwrite, files, manifests, model
        self._planned: set[Path] = set()

    def check_file(self, path: Path, kind: Kind, *, makes_folders: bool = False) -> None:
        status = _status(path)
        if status and stat.S_ISDIR(status.st_mode):
            raise DescantError(f"Cannot write {kind.name} to {path}: that is a folder.", "Name a file.")
        if status and not stat.S_ISREG(status.st_mode):
            return  # A pipe or a device holds nothing that could be lost.
        target = path.resolve()
        if not (makes_folders or target.parent.exists()):
            raise DescantError(
                f"Cannot write {kind.name} to {path}: the folder {target.parent} does not exist.",
                "Create it, or name a file in a folder that exists.",
            )
        _check_writable(target.parent, path, kind)
        if target in self._planned:
            raise DescantError(f"{path} is named for two outputs.", "Give each a name of its own.")
        self._planned.add(target)
        is_foreign = bool(status and status.st_size) and not kind.describes(path)
        self._refuse_input(path)
        _refuse_if_owned(path, is_foreign)
        if is_foreign and MODEL_IN_ONE_FILE.describes(path):
            raise DescantError(f"{path} is a model.", ANOTHER_NAME)
        if is_foreign and not self._overwrite:
            raise DescantError(
                f"Cannot write {kind.name} to {path}: that file exists, and is not an earlier output of this kind.",
                "Choose another name, or pass --overwrite.",
            )

    def check_folder(self, path: Path, kind: Kind, names: Collection[str], *, shares: bool = False) -> None:
        """`names` are those that will be written or removed in it; all else stays.

        If the kind `shares` its folder, other files there are no reason to ask for --overwrite.
        """
        status = _status(path)
        if status and not stat.S_ISDIR(status.st_mode):
            raise DescantError(f"Cannot write {kind.name} to {path}: that is a file.", "Name a folder.")
        _check_writable(path.resolve(), path, kind)
        with explain_write_errors(path):
            held = sorted(each.name for each in path.iterdir() if each.name[0] != ".") if status else []
        is_own = bool(held) and kind.describes(path)
        if not is_own and (is_model(path) or RunFolder(path).is_run()):
            raise DescantError(f"{path} holds a {'model' if is_model(path) else 'run'} already.", ANOTHER_NAME)
        _refuse_if_owned(path, is_foreign=bool(held) and not is_own)
        taken = [name for name in held if name in names]
        for name in taken:
            self._refuse_input(path / name)
            if (path / name).is_symlink() and (path / name).is_file():
                _refuse_if_owned((path / name).resolve(), is_foreign=True)
        if is_own:
            return
        if folders := [name for name in taken if (path / name).is_dir()]:
            raise DescantError(f"Writing {kind.name} to {path} would replace its folder {folders[0]}.", ANOTHER_NAME)
        if not self._overwrite and (taken or (held and not shares)):
            harm = "would overwrite" if taken else "would mix it with"
            raise DescantError(
                f"Writing {kind.name} to {path} {harm} its {list_some(taken or held, 3)}.",
                "Choose another name, or pass --overwrite, which replaces only files of the same names.",
            )

    def check_run(self, path: Path) -> None:
        run = RunFolder(path)
        # A run may be resumed from its own config.yaml.
        names = [name for name in run.names if name != run.config.name or not RUN.describes(path)]
        self.check_folder(path, RUN, names, shares=True)
        if RUN.describes(path):
            return
        for folder in run.checkpoints, run.model, run.failure, run.data_rows:
            if folder.exists():  # A file, which --overwrite does not turn into a folder.
                raise DescantError(f"Writing a run to {path} needs the name {folder.name} for a folder.", ANOTHER_NAME)
        if model := next(filter(RunFolder.of_model, path.resolve().parents), None):
            raise DescantError(f"{path} lies inside the model {model}.", ANOTHER_NAME)

    def _refuse_input(self, path: Path) -> None:
        if (file := _file_number(path)) and file in self._inputs:
            raise DescantError(f"{path} is also an input, and would be overwritten.", ANOTHER_NAME)

    @cached_property
    def _inputs(self) -> set[tuple[int, int] | None]:
        """Looked up only once an output turns out to exist, since a manifest may list millions of files."""
        return set(map(_file_number, self._input_paths()))

    def _input_paths(self) -> Iterator[str | Path]:
        yield from filter(None, self._files)
        for manifest in filter(None, self._manifests):
            from descant.data.index import Index  # Late, so that `train` can still fork its ranks.

            index = Index.open(Path(manifest))
            yield from index.files()
            texts = (file for file in index.folder_entries() if file.suffix.lower() == ".txt" and file.is_file())
            yield from (file for file in texts if not (ERROR_REPORT.describes(file) or SCORES.describes(file)))
        if self._model and self._model.is_dir():
            # Files that have another name too can be reached from outside the model's folder.
            yield from (
                file
                for file in self._model.iterdir()
                if file.is_file() and (file.is_symlink() or file.stat().st_nlink > 1)
            )


def _refuse_if_owned(path: Path, is_foreign: bool) -> None:
    """A task may give its files any name, so each file beside a model's weights is taken for the model's."""
    for place in {path.resolve(), path.parent.resolve() / path.name} if path.name != ".." else {path.resolve()}:
        for folder in place.parents:
            name, run = place.relative_to(folder).parts[0], RunFolder(folder)
            may_be_the_tasks = is_model(folder) and (not (folder / name).is_dir() or name in task_sub_folders(folder))
            if may_be_the_tasks and (is_foreign or name in OWN_FILES):
                raise DescantError(f"{path} belongs to the model in {folder}.", ANOTHER_NAME)
            in_delivered_model = folder / name == run.model != place and is_model(run.model)
            if run.owns(name) and not in_delivered_model and run.is_run():
                raise DescantError(f"{path} belongs to the run in {folder}.", ANOTHER_NAME)


def _check_writable(folder: Path, path: Path, kind: Kind) -> None:
    existing = next(each for each in (folder, *folder.parents) if each.exists())
    if not os.access(existing, os.W_OK | os.X_OK):
        raise DescantError(
            f"Cannot write {kind.name} to {path}: {existing} is not a folder that can be written to.",
            "Correct its permissions, or choose another place.",
        )


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise DescantError(f"Cannot write {path}: {error.strerror}.", "Check the path.") from None


def _file_number(path: str | Path) -> tuple[int, int] | None:
    """The same under every name of a file, through links of both kinds."""
    try:
        status = user_path(path).stat()
    except (OSError, ValueError, DescantError):
        return None
    return status.st_dev, status.st_ino
