"""The presets, and how a preset, a user's file and `key=value` overrides combine into one recipe."""

import difflib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from descant.errors import DescantError
from descant.files import parse_yaml, read_yaml

PRESETS = Path(__file__).parent
MAX_EXTENDS = 16
LENGTH_SETTINGS = ("epochs", "max_steps")
PLAIN_NUMBERS = re.compile(r"[-+.\deE]+(,\s*[-+.\deE]+)+")

Overrides = Sequence[str] | Mapping[str, Any]


def preset_names() -> list[str]:
    return sorted(file.stem for file in PRESETS.glob("*.yaml"))


def resolve(recipe: str | Path, overrides: Overrides = ()) -> dict[str, Any]:
    """The recipe's values, as yet unchecked. `overrides` are `key=value` words, or a mapping from dotted keys."""
    return merge(_read(_locate(str(recipe), Path()), depth=0), parse_overrides(overrides))


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    pairs = overrides.items() if isinstance(overrides, Mapping) else map(_split, overrides)
    values: dict[str, Any] = {}
    for key, value in pairs:
        for name in reversed(key.split(".")):
            value = {name: value}
        values = _merge_sections(values, value)
    return values


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    train = changes.get("train")
    if isinstance(train, Mapping) and any(train.get(name) is not None for name in LENGTH_SETTINGS):
        # Whoever states a length means it, whichever way the recipe underneath stated its own.
        base = _merge_sections(base, {"train": dict.fromkeys(LENGTH_SETTINGS)})
    return _merge_sections(base, changes)


def _merge_sections(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, value in changes.items():
        if isinstance(base.get(name), Mapping) and (value is None or isinstance(value, Mapping)):
            value = _merge_sections(base[name], value or {})
        merged[name] = value
    return merged


def _split(word: str) -> tuple[str, Any]:
    key, equals, text = word.partition("=")
    if not equals or not re.fullmatch(r"\w+(\.\w+){0,15}", key):
        raise DescantError(f"{word!r} is not a setting.", "Write key=value without spaces, as in train.epochs=10.")
    if PLAIN_NUMBERS.fullmatch(text):
        text = f"[{text}]"
    if text.startswith("[") or text in ("", "null", "~"):
        return key, parse_yaml(text, word[:100])
    # Anything else stays text, for the setting's own type to read: YAML would take 010 for 8 and cut a path at " #".
    return key, None if text.lower() == "none" else text


def _locate(name: str, beside: Path) -> Path:
    if name in preset_names():
        return PRESETS / f"{name}.yaml"
    if (path := beside / Path(name).expanduser()).exists():
        return path
    nearest = difflib.get_close_matches(name.lower(), preset_names(), n=1)
    raise DescantError(
        f"{name!r} is neither a preset nor a file.{f' Did you mean {nearest[0]}?' if nearest else ''}",
        f"The presets are {', '.join(preset_names())}.",
    )


def _read(path: Path, depth: int) -> dict[str, Any]:
    if depth > MAX_EXTENDS:
        raise DescantError(f"{path} extends itself, or over {MAX_EXTENDS} recipes.", "Check each `extends` line.")
    values = read_yaml(path)
    if (parent := values.pop("extends", None)) is None:
        return values
    return merge(_read(_locate(str(parent), path.parent), depth + 1), values)
