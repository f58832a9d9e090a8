"""The base of all typed settings, which otherwise live beside the code they steer."""

import difflib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Annotated, Any, TypeVar, get_origin

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import to_jsonable_python

from descant.errors import DescantError


class Settings(BaseModel):
    """One section of a recipe: immutable, and strict about unknown keys.

    A validator refuses a bad combination by raising ValueError; `validate` adds the field's full name.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _accept_one_value_for_a_list(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        lists = {name for name, field in cls.model_fields.items() if get_origin(field.annotation) is tuple}
        return {
            name: [value] if name in lists and isinstance(value, int | float | str) else value
            for name, value in values.items()
        }

    def fields_not_in_use(self) -> dict[str, str]:
        """The fields that nothing reads while the others are as they are, each with the reason and what applies.

        A name may be that of a section, or lead into one with dots. Sections are asked too, and need no repeating.
        These fields may change on resuming, so leave out any that so much as shifts a random draw.
        """
        return {}


def _split_at_commas(parts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for part in parts for name in part.replace(",", " ").split())


Names = Annotated[tuple[str, ...], AfterValidator(_split_at_commas)]
"""A list of names, which may also be written as a,b."""
S = TypeVar("S", bound=Settings)


def validate(kind: type[S], values: Mapping[str, Any], source: str, section: str = "") -> S:
    """Check `values`, and explain every bad one by its full name.

    `source` says where they came from, and `section` where they stand in it, with a dot at the end.
    """
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        known = list(field_names(kind, section))
        complaints: dict[str, str] = {}
        for detail in error.errors():
            name = (section + ".".join(map(str, detail["loc"]))).rstrip(".")
            if detail["type"] == "extra_forbidden":
                name = next(iter(flatten({name: detail["input"]})), name)
                nest = (
                    f"has a dot in the key {detail['loc'][-1]}. Write each part of the key on its own line, indented "
                    "below the part before."
                )
                complaints[name] = nest if name in known else f"is not a setting.{_suggestion(name, known)}"
            else:
                # pydantic appends list positions and the members of a union to the name.
                name = max((key for key in known if f"{name}.".startswith(f"{key}.")), key=len, default=name)
                given = "" if isinstance(detail["input"], dict) else f" (given: {str(detail['input'])[:80]})"
                complaints.setdefault(name, f"is invalid: {detail['msg'].removeprefix('Value error, ')}{given}.")
        lines = "\n".join(f"  {name or 'the recipe'} {complaint}" for name, complaint in complaints.items())
        raise DescantError(f"Bad settings in {source}:\n{lines}", "docs/settings.md lists every setting.") from None


def field_names(kind: type[BaseModel], prefix: str = "") -> Iterator[str]:
    """The dotted name of every setting."""
    for name, field in kind.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from field_names(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested sections as one mapping from dotted names."""
    flat = {}
    for name, value in values.items():
        flat.update(flatten(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {f"{prefix}{name}": value})
    return flat


def selected(values: Mapping[str, Any], wanted: Callable[[str], bool], prefix: str = "") -> dict[str, Any]:
    """Nested sections, with only the settings whose dotted names are `wanted`."""
    kept = {}
    for name, value in values.items():
        if isinstance(value, Mapping):
            if section := selected(value, wanted, f"{prefix}{name}."):
                kept[name] = section
        elif wanted(f"{prefix}{name}"):
            kept[name] = value
    return kept


def unused_settings(settings: Settings, trusted: Callable[[Settings], bool] = lambda _: True) -> dict[str, str]:
    """Each setting that nothing reads, by its dotted name, with the reason. Only `trusted` sections are asked."""
    reasons = settings.fields_not_in_use() if trusted(settings) else {}
    inner = {
        f"{section}.{name}": reason
        for section, value in settings
        if isinstance(value, Settings)
        for name, reason in unused_settings(value, trusted).items()
    }
    names = flatten(settings.model_dump()) if reasons else {}
    # The outermost reason wins: the details of a section do not matter if all of it is unused.
    return inner | {
        name: reason for key, reason in reasons.items() for name in names if f"{name}.".startswith(f"{key}.")
    }


def unused_unless(in_use: object, names: Iterable[str], reason: str) -> dict[str, str]:
    return {} if in_use else dict.fromkeys(names, reason)


def unused_alternative(names: Iterable[str], choice: str, section: str, chosen: Iterable[str]) -> dict[str, str]:
    """For the settings of a part that was not chosen. Each is told its like among the `chosen` ones in `section`."""
    by_stem = {name.removesuffix("s"): name for name in chosen}
    likes = {name: by_stem.get(name.rpartition(".")[2].removesuffix("s")) for name in names}
    return {
        name: f"with {choice}, set {section}.{like}" if like else f"with {choice}, the settings are in {section}.*"
        for name, like in likes.items()
    }


def default_of(kind: type[BaseModel], name: str) -> Any:
    """By its dotted name, in the form that it is stored in. None if there is no such setting."""
    section, _, rest = name.partition(".")
    field = kind.model_fields.get(section)
    default = to_jsonable_python(field.get_default(call_default_factory=True), fallback=str) if field else None
    return flatten(default).get(rest) if isinstance(default, dict) else default


def differences(stored: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, str]:
    """A line for each stored field that has another value now. Fields added by later releases are no conflict."""
    return {
        name: f"  {name}: was {value}, is now {now.get(name)}"
        for name, value in stored.items()
        if now.get(name) != value
    }


def _suggestion(name: str, known: list[str]) -> str:
    name = name.lower()
    same_ending = [key for key in known if key.rpartition(".")[2] == name.rpartition(".")[2]]
    nearest = difflib.get_close_matches(name, same_ending or known, n=1, cutoff=0 if same_ending else 0.5)
    return f" Did you mean {nearest[0]}?" if nearest else ""
