"""`evaluate`'s options for the analysis of errors, and how their results are printed."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from descant.cli.options import print_figures

Errors = Annotated[
    Path | None, Option(help="Write each utterance's errors here: as text, .json, .jsonl, or .html with audio.")
]
By = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="Also give rates by speaker, duration or a manifest's column. May be repeated."),
]
TrainedOn = Annotated[
    list[Path] | None,
    Option("--train", help="Training data, for the unseen words in --errors FILE.html. Default: the model's record."),
]


def print_evaluation(figures: dict[str, Any], as_json: bool) -> None:
    if as_json or not isinstance(figures.get("by"), dict):
        print_figures(figures, as_json)
        return
    from descant.reports.rate_tables import as_lines, group_table

    print_figures({name: value for name, value in figures.items() if name != "by"}, as_json=False)
    for column, groups in figures["by"].items():
        print("", *as_lines(group_table(column, groups)), sep="\n")
