"""Refusing a bad setting before torch is imported.

The settings classes live beside their networks, so importing them takes seconds. `outline.json` has the name, type and
range of each; scripts/document_settings.py writes it. The ranks still check the real classes, and so find the faults
that involve several settings.
"""

import functools
import json
import operator
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Field, create_model

from descant.settings import Settings, validate
from descant.user_code import checked_name

OUTLINE = Path(__file__).with_name("outline.json")
COMMON = "every task"

_TYPES = {"integer": int, "number": float, "boolean": bool, "string": str, "null": None, "object": dict[str, Any]}
_LIMITS = {
    "minimum": "ge",
    "maximum": "le",
    "exclusiveMinimum": "gt",
    "exclusiveMaximum": "lt",
    "multipleOf": "multiple_of",
    "minItems": "min_length",
    "maxItems": "max_length",
}


class _Section(Settings):
    # Looking for docstrings in the source, and a validator for each inner section, would take most of the time.
    model_config = ConfigDict(use_attribute_docstrings=False, defer_build=True)


def check_outline(values: Mapping[str, Any], task: object, source: str) -> None:
    """`values` may be a part of a recipe. A user's own task has settings that only its class knows."""
    if isinstance(task, str) and (kind := _outline_of(task)):
        validate(kind, values, source)


@functools.cache
def _outline_of(task: str) -> type[Settings] | None:
    tasks = json.loads(OUTLINE.read_bytes())
    return _section(tasks[COMMON] | tasks[task]) if task in tasks.keys() - {COMMON} else None


def _section(schemas: Mapping[str, Any]) -> type[Settings]:
    fields: dict[str, Any] = {}
    inner: dict[str, dict[str, Any]] = {}
    for dotted, schema in schemas.items():
        name, _, rest = dotted.partition(".")
        if rest:
            inner.setdefault(name, {})[rest] = schema
        else:
            fields[name] = _hint(schema), None
    fields |= {name: (_section(each), None) for name, each in inner.items()}
    return create_model("Section", __base__=_Section, **fields)


def _hint(schema: Mapping[str, Any]) -> Any:
    """The type that a JSON Schema stands for."""
    if "anyOf" in schema:
        return functools.reduce(operator.or_, map(_hint, schema["anyOf"]))
    if "enum" in schema or "const" in schema:
        return Literal[tuple(schema.get("enum") or [schema["const"]])]
    if "names" in schema:
        return Annotated[str, AfterValidator(lambda name: checked_name(name, schema["names"]))]
    if "prefixItems" in schema:
        return tuple[tuple(map(_hint, schema["prefixItems"]))]  # type: ignore[misc]
    if schema.get("type") == "array":
        hint: Any = tuple[_hint(schema["items"]), ...]  # type: ignore[misc]
    else:
        hint = Path if schema.get("format") == "path" else _TYPES.get(schema.get("type", ""), Any)
    limits = {ours: schema[theirs] for theirs, ours in _LIMITS.items() if theirs in schema}
    return Annotated[hint, Field(**limits)] if limits else hint
