"""Write docs/commands.md from the commands' own help. A test checks that the page is current."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from typer.main import get_command

from descant.cli import app
from descant.cli.help import Rows, argument_rows, grouped, option_rows
from descant.recipes import preset_names

PAGE = Path(__file__).parents[1] / "docs" / "commands.md"
OPENING = """# Commands

<!-- Written by scripts/document_commands.py. -->

`descant COMMAND --help` shows the same text. Results go to standard output, and messages to standard error. The exit
status is 0 after success, 2 after a mistake in the input, and 1 after a run that failed.

Presets: {presets}. [Settings](settings.md) describes them.
"""


def table(heading: str, rows: Rows) -> Iterator[str]:
    if rows:
        yield f"\n| {heading} | Meaning |\n|---|---|"
    for name, meaning in rows:
        name, meaning = name.replace("|", "\\|"), meaning.replace("|", "\\|").replace("*", "\\*")
        yield f"| `{name}` | {meaning} |"


def sections(name: str, command: Any) -> Iterator[str]:
    if hasattr(command, "commands"):
        for _, members in grouped(command):
            for member, inner in members.items():
                yield from sections(f"{name} {member}", inner)
        return
    usage = " ".join(command.collect_usage_pieces(None))
    yield f"\n### {name}\n\n{inspect.cleandoc(command.help)}\n\n```text\ndescant {name} {usage}\n```"
    yield from table("Argument", argument_rows(command))
    yield from table("Option", option_rows(command))


def current_page() -> str:
    lines = []
    for title, commands in grouped(get_command(app)):
        lines.append(f"\n## {title}")
        for name, command in commands.items():
            lines += sections(name, command)
    return OPENING.format(presets=", ".join(f"`{name}`" for name in preset_names())) + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
