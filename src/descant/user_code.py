"""Classes of the user's own, named as `package.module:Class`. Finding one runs its module."""

import pkgutil
import re
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from descant.errors import DescantError


def names_a_class(name: str) -> bool:
    """One that other processes could import too."""
    return bool(re.fullmatch(r"[\w.]+:\w+", name)) and not name.startswith("__main__:")


def checked_name(name: str, table: Collection[str]) -> str:
    """For a setting that names a row of a table, or a class."""
    if name not in table and not names_a_class(name):
        raise ValueError(f"give {', '.join(table)}, or package.module:Class")
    return name


def import_class(name: str, kind: str) -> Any:
    """From the installed packages, or else the working directory. `kind` is what messages call it."""
    if not name.startswith("descant.") and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(name)
    except AttributeError as error:
        raise DescantError(f"Cannot import the {kind} {name}: {error}.", "Check the spelling of that name.") from None
    except (ImportError, ValueError) as error:
        raise DescantError(
            f"Cannot import the {kind} {name}: {error}.",
            "Install its package, add its folder to PYTHONPATH, or run from that folder.",
        ) from None


def classes_named_in(settings: Mapping[str, Any]) -> dict[str, str]:
    """By kind, from settings that have not been validated, since validating them would import the classes."""
    model = settings.get("model")
    names = {"task": settings.get("task"), "encoder": model.get("encoder") if isinstance(model, Mapping) else None}
    return {kind: str(name) for kind, name in names.items() if ":" in str(name)}


def refuse_untrusted(settings: Mapping[str, Any], source: Path) -> None:
    """For settings that were read from a stored file, and so must not make us run code unasked."""
    for kind, name in classes_named_in(settings).items():
        if name.partition(":")[0] not in sys.modules:
            raise DescantError(
                f"{source} needs the {kind} {name}, and loading it would run that module's code.",
                "If you trust it, pass --trust-task; in Python, import the module first.",
            )
