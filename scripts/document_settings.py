"""Rewrite docs/settings.md and recipes/outline.json from the settings classes. A test checks that they are current."""

import json
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, TypeAdapter
from pydantic_core import to_jsonable_python

from descant.models.encoders.table import SPEAKER_ENCODERS, SPEECH_ENCODERS
from descant.recipes.outline import COMMON, OUTLINE
from descant.tasks.language_model import LanguageModelSettings
from descant.tasks.recognition import RecognitionSettings
from descant.tasks.speaker import SpeakerSettings
from descant.tasks.task import TaskSettings
from descant.training.recipe import TrainerSettings

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"
MARK = "<!-- The rest is written by scripts/document_settings.py. -->\n"
HEADING = "| Setting | Default | Meaning |\n|---|---|---|"

Row = tuple[str, str]
"""A setting's section, and its line."""


def rows(kind: type[BaseModel], section: str = "") -> Iterator[Row]:
    for name, field in kind.model_fields.items():
        name = f"{section}.{name}".lstrip(".")
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from rows(field.annotation, name)
            continue
        default = json.dumps(to_jsonable_python(field.get_default(call_default_factory=True))).replace('"', "")
        choices = f" One of {', '.join(get_args(field.annotation))}." if get_origin(field.annotation) is Literal else ""
        yield section, f"| `{name}` | {default} | {' '.join((field.description or '').split())}{choices} |"


def chapter(title: str, chosen: list[Row]) -> Iterator[str]:
    yield f"\n## {title}"
    for section, members in groupby(chosen, key=lambda row: row[0]):
        yield f"\n### {section}\n\n{HEADING}" if section else f"\n{HEADING}"
        yield from (line for _, line in members)


def current_page() -> str:
    common = [*rows(TrainerSettings), *rows(TaskSettings)]
    lines = list(chapter("Of every task", common))
    for title, kind in {"Of recognition": RecognitionSettings, "Of speakers": SpeakerSettings}.items():
        lines += chapter(title, [row for row in rows(kind) if row not in common])
    lines += chapter("Of language models", [row for row in rows(LanguageModelSettings) if row[0] == "model"])
    return PAGE.read_text("utf-8").partition(MARK)[0] + MARK + "\n".join(lines) + "\n"


def schemas(kind: type[BaseModel], section: str = "") -> Iterator[tuple[str, Any]]:
    """The JSON Schema of each setting. One that converts its value first may take anything."""
    for name, field in kind.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from schemas(field.annotation, f"{section}{name}.")
        elif any(isinstance(each, BeforeValidator) for each in field.metadata):
            yield section + name, {}
        else:
            hint = Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation
            yield section + name, TypeAdapter(hint).json_schema()


def current_outline() -> str:
    """A line for each setting, so that a change is easy to read and to merge."""
    tasks = {
        COMMON: dict(schemas(TrainerSettings)),
        "recognition": dict(schemas(RecognitionSettings)) | {"model.encoder": {"names": list(SPEECH_ENCODERS)}},
        "speaker": dict(schemas(SpeakerSettings)) | {"model.encoder": {"names": list(SPEAKER_ENCODERS)}},
        "language_model": dict(schemas(LanguageModelSettings)),
    }
    lines = {task: [f'  "{name}": {json.dumps(each)}' for name, each in of.items()] for task, of in tasks.items()}
    return "{\n" + ",\n".join(f'"{task}": {{\n' + ",\n".join(of) + "\n}" for task, of in lines.items()) + "\n}\n"


if __name__ == "__main__":
    OUTLINE.write_text(current_outline(), "utf-8")
    PAGE.write_text(current_page(), "utf-8")
