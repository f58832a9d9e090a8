"""How `--help` looks: commands in groups, the presets by name, and plain words in place of Python's types."""

import textwrap
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import Any, get_args, get_type_hints

from typer import Typer
from typer.core import TyperCommand, TyperGroup

GROUPS = {
    "Get started": ("demo", "doctor"),
    "Prepare data": ("download", "data", "align", "label"),
    "Train": ("plan", "train", "report", "replay", "lm"),
    "Score": ("evaluate", "compare"),
    "Use a model": ("transcribe", "embed", "verify", "enrol", "identify", "diarise"),
    "Inspect and convert models": ("info", "import", "export"),
}
"""A command that is not listed here comes last."""
_PLACEHOLDERS = {
    **dict.fromkeys(("train", "dev", "cohort", "plda"), "MANIFEST"),
    **dict.fromkeys(("audio_root", "words"), "FOLDER"),
    **dict.fromkeys(("weights", "gpus"), "LIST"),
    **dict.fromkeys(("max_seconds", "collar"), "SECONDS"),
    "init": "MODEL",
}
"""By the name of the parameter, for options whose type says too little. An option's own `metavar` comes first."""
_TYPE_PLACEHOLDERS: dict[Any, str] = {Path: "PATH", int: "N", float: "NUMBER"}

Rows = list[tuple[str, str]]


class Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """What a call must have, in the order in which it is written."""
        arguments = [_argument_name(each) for each in self.params if _is_argument(each)]
        needed = [_option_name(self, each) for each in self.params if each.required and not _is_argument(each)]
        return [*arguments, *needed, "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        _write(formatter, "Arguments", argument_rows(self))
        _write(formatter, "Options", [*option_rows(self), ("--help", "Show this help.")])
        if any("preset" in (getattr(each, "help", None) or "") for each in self.params):
            _write_presets(formatter)


class Group(TyperGroup):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        for title, commands in grouped(self):
            _write(formatter, title, [(name, summary(command)) for name, command in commands.items()])
        _write(formatter, "Options", [*option_rows(self), ("--help", "Show this help. Each command has its own.")])
        if "train" in self.commands:
            _write_presets(formatter)


def use_plain_help(app: Typer) -> None:
    """For all commands that `app` has by now, at any depth."""
    app.info.cls = Group
    for command in app.registered_commands:
        command.cls = Command
    for group in app.registered_groups:
        if group.typer_instance:
            use_plain_help(group.typer_instance)


def grouped(group: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    left = {name: command for name, command in group.commands.items() if not command.hidden}
    is_top = "train" in left
    for title, names in GROUPS.items() if is_top else ():
        yield title, {name: left.pop(name) for name in names if name in left}
    if left:
        yield "Other commands" if is_top else "Commands", left


def summary(command: Any) -> str:
    """The first sentence of its help, however long."""
    return " ".join((command.help or "").split()).partition(". ")[0].rstrip(".") + "."


def argument_rows(command: Any) -> Rows:
    return [(_argument_name(each), each.help or "") for each in command.params if _is_argument(each)]


def option_rows(command: Any) -> Rows:
    options = (each for each in command.params if not _is_argument(each) and not each.hidden)
    return [(_option_name(command, each), _option_help(each)) for each in options]


def _is_argument(parameter: Any) -> bool:
    return parameter.param_type_name == "argument"


def _argument_name(argument: Any) -> str:
    name = (argument.metavar or argument.name.upper()).strip("[].")
    return (name if argument.required else f"[{name}]") + "..." * (argument.nargs != 1)


def _option_name(command: Any, option: Any) -> str:
    names = ", ".join([*option.opts, *option.secondary_opts])
    return names if option.is_flag else f"{names} {option.metavar or _placeholder(command, option.name)}"


def _placeholder(command: Any, name: str) -> str:
    kinds = list(_leaves(get_type_hints(command.callback)[name]))
    if isinstance(kinds[0], str):
        return "|".join(kinds)
    if isinstance(kinds[0], type) and issubclass(kinds[0], Enum):
        return "|".join(str(choice.value) for choice in kinds[0])
    return _PLACEHOLDERS.get(name) or _TYPE_PLACEHOLDERS.get(kinds[0], name.upper())


def _leaves(annotation: Any) -> Iterator[Any]:
    """Path for `list[Path] | None`, and the values of a Literal."""
    if inner := get_args(annotation):
        for each in inner:
            yield from _leaves(each)
    elif annotation is not type(None):
        yield annotation


def _option_help(option: Any) -> str:
    words, default = option.help or "", getattr(option.default, "value", option.default)
    if option.required:
        return f"{words} Required."
    if option.is_flag or not isinstance(default, str | int | float | Path) or "Default:" in words:
        return words
    return f"{words} Default: {default}."


def _write(formatter: Any, title: str, rows: Rows) -> None:
    if rows:
        with formatter.section(title):
            formatter.write_dl(rows)


def _write_presets(formatter: Any) -> None:
    from descant.recipes import preset_names

    with formatter.section("Presets"):
        # The formatter's own wrapping would cut a name at its hyphen.
        for line in textwrap.wrap(", ".join(preset_names()), formatter.width - 2, break_on_hyphens=False):
            formatter.write(f"  {line}\n")
