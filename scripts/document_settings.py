"""Rewrite the tables in docs/settings.md from the settings classes. A test checks that they are current."""

import json
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from descant.tasks.recognition import RecognitionSettings
from descant.training.recipe import TrainerSettings

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"
MARK = "<!-- The rest is written by scripts/document_settings.py. -->\n"
HEADING = "| Setting | Default | Meaning |\n|---|---|---|"


def rows(kind: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in kind.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield f"\n### {name}\n\n{HEADING}"
            yield from rows(field.annotation, f"{name}.")
        else:
            default = json.dumps(to_jsonable_python(field.default)).replace('"', "")
            yield f"| `{prefix}{name}` | {default} | {' '.join((field.description or '').split())} |"


def current_page() -> str:
    introduction = PAGE.read_text("utf-8").partition(MARK)[0]
    lines = ["\n## Of every task\n", HEADING, *rows(TrainerSettings), "\n## Of recognition", *rows(RecognitionSettings)]
    return introduction + MARK + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
