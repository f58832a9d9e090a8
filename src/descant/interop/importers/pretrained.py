"""A model as `--init` or `load` takes it: downloaded, unpacked or imported once, into the cache."""

from pathlib import Path

from filelock import FileLock

from descant import __version__
from descant.data.cache import cache_folder, short_digest, unwritable
from descant.interop.importers import hub
from descant.storage.layout import RunFolder, is_model
from descant.storage.model_file import unpacked


def imported(path: Path) -> Path:
    """The stored model for a model file, or for a Hugging Face name or folder. Any other path is returned as it is."""
    if not hub.is_pretrained(path) or is_model(path) or RunFolder(path).is_run():
        return unpacked(path)
    if own := hub.find_descant_model(path, described := hub.configuration(path)):
        return unpacked(own)
    weights = hub.find_weights(path, described)
    files = [(str(file.resolve()), file.stat()) for file in sorted(weights.parent.iterdir()) if file.is_file()]
    key = repr([__version__, *((name, status.st_size, status.st_mtime_ns) for name, status in files)])
    folder = cache_folder() / "pretrained" / short_digest(key) / path.absolute().name
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder.parent / ".lock").acquire()
    except OSError as error:
        raise unwritable(folder, error) from error
    with lock:
        if not is_model(folder):
            from descant.interop.importers.importing import import_checkpoint  # Imports torch.

            import_checkpoint(weights, folder, None, {})
    return folder
