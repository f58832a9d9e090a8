import re
import runpy
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from descant.cli import app
from descant.cli.help import GROUPS
from descant.recipes import preset_names

ROOT = Path(__file__).parents[2]


def paths(command, path=()):
    yield path
    for name, inner in getattr(command, "commands", {}).items():
        yield from paths(inner, (*path, name))


def help_of(*path):
    result = CliRunner().invoke(app, [*path, "--help"])
    assert result.exit_code == 0
    return result.output


def test_no_help_shows_a_python_type():
    shown = {path: help_of(*path) for path in paths(get_command(app))}
    assert ("data", "check") in shown
    assert [path for path, text in shown.items() if re.search(r"[<>{}]|\b(Path|None|str|int|INTEGER)\b", text)] == []
    assert "--format txt|json|srt|vtt" in shown["transcribe",]
    assert "train RECIPE [KEY=VALUE]... --train MANIFEST --out PATH" in shown["train",]


@pytest.mark.parametrize("path", [(), ("train",), ("plan",)])
def test_help_names_every_preset(path):
    assert re.findall(r"[\w-]+", help_of(*path).partition("Presets:")[2]) == preset_names()


def test_every_command_is_in_a_group_with_its_whole_summary():
    shown = help_of()
    assert all(f"\n{title}:\n" in shown for title in GROUPS)
    assert "Other commands" not in shown and not re.search(r"[a-z,]\.\.\.", shown)


def test_the_commands_page_is_current():
    page = runpy.run_path(str(ROOT / "scripts" / "document_commands.py"))["current_page"]()
    assert page == (ROOT / "docs" / "commands.md").read_text(), "run scripts/document_commands.py"
    assert "|  |" not in page, "every argument and option has a help text"
