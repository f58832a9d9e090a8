"""Checks the arguments of a public call against its type hints, and reads the paths among them."""

import functools
import inspect
import os
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from numbers import Integral
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, ParamSpec, SupportsFloat, TypeVar, Union, get_args, get_origin

from descant.errors import DescantError

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
AnyPath = str | os.PathLike[str]

MAX_NAME_BYTES = 255
"""Of one file or folder, in the usual file systems."""

_CHECKED_BY_THEIR_READERS = ("audio", "first", "second", "sample_rate")
"""Audio takes too many forms for a hint to decide, and `checked_rate` knows what a wrong rate means."""


def describe(value: object) -> str:
    """Such as "the int 3" or "a DataFrame", for a message."""
    kind = type(value).__name__
    if value is None:
        return "None"
    if isinstance(value, str | int | float | complex):
        return f"the {kind} {reprlib.repr(value)}"
    if isinstance(value, bytes):
        return "bytes"
    return f"{'an' if kind[0].lower() in 'aeiou' or kind == 'ndarray' else 'a'} {kind}"


def checked(call: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Refuses a wrong path, number, text or flag by name. Where a list of these is taken, one alone is a list of one.

    An argument whose hint names anything else is left to the call.
    """
    signature = inspect.signature(call)

    @functools.wraps(call)
    def with_checks(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{call.__name__}(): {error}") from None
        for name, value in bound.arguments.items():
            if name not in _CHECKED_BY_THEIR_READERS:
                bound.arguments[name] = checked_value(name, value, signature.parameters[name].annotation)
        return call(*bound.args, **bound.kwargs)

    return with_checks


def checked_value(name: str, value: Any, hint: Any) -> Any:
    """The value, which is made a list if the hint takes it only as an item, or as another kind of sequence."""
    options = _options(hint)
    items = [item for each in options if get_origin(each) is Sequence for item in _options(get_args(each)[0])]
    alone = [each for each in options if get_origin(each) is not Sequence]
    if not all(map(_words, alone + items)):
        return value
    if isinstance(value, str) and "\0" in value:
        raise DescantError(f"Cannot use {describe(value)} as `{name}`.", "Remove its null character.")
    if _fits(value, alone):
        return _plain(value, alone)
    if _fits(value, items):
        return [_plain(value, items)]
    if items and isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        listed = sorted(value, key=str) if isinstance(value, Set) else list(value)
        for place, item in enumerate(listed):
            if not _fits(item, items):
                raise DescantError(f"Cannot use {describe(item)} as `{name}[{place}]`.", f"Give {_either(items)}.")
        return [_plain(item, items) for item in listed]
    taken = _either([*alone, *items]) + (", or a list of them" if items else "")
    raise DescantError(f"Cannot use {describe(value)} as `{name}`.", f"Give {taken}.")


def at_home(path: str) -> str:
    """With the home folder in place of a leading ~, as a shell would have passed it."""
    return os.path.expanduser(path) if path.startswith("~/") else path  # noqa: PTH111  Never raises.


def user_path(given: AnyPath) -> Path:
    """A leading ~ or ~user is that home folder, and any other name that starts with ~ stays as it is."""
    path = Path(os.path.expanduser(given))  # noqa: PTH111  Path's own method raises for an unknown user.
    if any(len(part.encode(errors="replace")) > MAX_NAME_BYTES for part in path.parts):
        raise DescantError(
            f"The path {reprlib.repr(str(path))} holds a name of more than {MAX_NAME_BYTES} bytes.",
            "Check the path. Give the name of a file here, and not its content.",
        )
    return path


def _plain(value: Any, hints: Sequence[Any] = ()) -> Any:
    """NumPy's and torch's scalars become Python's, since they may have to travel as JSON."""
    if any(map(_is_path, hints)) and isinstance(value, str | Path):
        return at_home(value) if isinstance(value, str) else Path(at_home(str(value)))
    return value.item() if getattr(value, "ndim", None) == 0 and hasattr(value, "item") else value


def _options(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _is_path(hint: Any) -> bool:
    return hint is Path or (get_origin(hint) or hint) is os.PathLike


def _words(hint: Any) -> str | None:
    if get_origin(hint) is Literal:
        return " or ".join(map(repr, get_args(hint)))
    plain = {NoneType: "None", str: "a str", bool: "True or False", int: "a whole number", float: "a number"}
    return "a path" if _is_path(hint) else plain.get(hint)


def _either(hints: Sequence[Any]) -> str:
    is_path = any(map(_is_path, hints))
    named = [hint for hint in hints if hint is not NoneType and not (is_path and hint is str)]
    return " or ".join(dict.fromkeys(filter(None, map(_words, named))))


def _fits(value: object, hints: Sequence[Any]) -> bool:
    scalar = _plain(value)
    is_number = isinstance(scalar, SupportsFloat) and not isinstance(scalar, bool) and not hasattr(scalar, "__len__")
    fits = {
        NoneType: value is None,
        str: isinstance(value, str),
        bool: scalar is None or (isinstance(scalar, int) and scalar in (0, 1)),
        int: is_number and isinstance(scalar, Integral),
        float: is_number,
    }
    return any(
        isinstance(value, os.PathLike) if _is_path(hint) else fits[str if get_origin(hint) is Literal else hint]
        for hint in hints
    )
