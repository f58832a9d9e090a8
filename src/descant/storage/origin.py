"""The model that a run began from, and what --init means once the run has a checkpoint."""

import logging
from pathlib import Path
from typing import Any

from descant.errors import DescantError
from descant.files import checksum
from descant.storage.checkpoints import Checkpoints, find_model
from descant.storage.layout import WEIGHTS_FILE, RunFolder
from descant.storage.state import cannot_resume

logger = logging.getLogger(__name__)


def describe_origin(init: Path, as_given: str | None = None) -> dict[str, str]:
    """For `run.json`. Runs of earlier releases recorded only `from`."""
    origin = {"from": as_given or str(init), "path": str(init.resolve()), "checksum": _weights_checksum(init)}
    # What was found although no such path exists is a public name, which the model's card may show.
    return origin | ({"hugging_face": as_given} if as_given and not Path(as_given).exists() else {})


def began_from(run: RunFolder) -> str | None:
    """--init as it was given, if the run has a checkpoint to resume from."""
    return (run.read_record().get("init") or {}).get("from") if _is_resumed(run) else None


def _is_resumed(run: RunFolder) -> bool:
    return bool(Checkpoints(run).steps()) and run.record.is_file()


def model_to_inherit_from(run: RunFolder, init: Path | None, as_given: Path | None = None) -> Path | None:
    """`init`, unless the run is resumed. Its own checkpoint then has the settings, so that `init` may be gone."""
    if not _is_resumed(run):
        if init and not init.exists():
            raise _absent(init)
        return init
    origin = run.read_record().get("init")
    if init:
        _check_same_origin(run, origin, init, as_given or init)
    if not origin:
        return None
    checkpoints = Checkpoints(run)
    return checkpoints.path(checkpoints.newest_good(quietly=True) or 0)


def _check_same_origin(run: RunFolder, origin: dict[str, Any] | None, init: Path, named: Path) -> None:
    if not origin:
        raise _another(run, "not given", named)
    first = Path(origin.get("path", origin["from"]))
    if init.resolve() == first.resolve() or (not init.exists() and str(init) == origin["from"]):
        if "checksum" in origin and _checksum_if_any(init) not in (None, origin["checksum"]):
            logger.warning(
                "%s has other weights than when this run began from it. The run keeps its own weights.", init
            )
        return
    if not init.exists():
        raise _absent(init, f"To resume the run in {run.path}, --init may be left out.")
    expected = origin.get("checksum") or _checksum_if_any(first)
    if expected is None:
        logger.warning("Taking %s for %s, which this run began from. The run keeps its own weights.", named, first)
    elif _weights_checksum(init) != expected:
        raise _another(run, origin["from"], named)


def _weights_checksum(model: Path) -> str:
    return checksum(find_model(model) / WEIGHTS_FILE)


def _checksum_if_any(model: Path) -> str | None:
    try:
        return _weights_checksum(model)
    except (DescantError, OSError):
        return None


def _absent(init: Path, advice: str = "") -> DescantError:
    return DescantError(f"--init {str(init)!r} does not exist.", f"Check the path. {advice}".strip())


def _another(run: RunFolder, was: str, init: Path) -> DescantError:
    remedy = f"Leave --init out to resume, or choose another --out to start from {init}."
    return cannot_resume(run.path, [f"  --init: was {was}, is now {init}, which has other weights"], remedy)
