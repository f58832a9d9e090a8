"""The `descant` command: arguments in, results and messages out. Commands import what they need when they run."""

import sys

import typer

from descant import __version__
from descant.cli import data, evaluate, export, importing, runs, speakers, transcribe
from descant.errors import DescantError
from descant.messages import printable, show_messages

app = typer.Typer(
    help="Train speech models on one GPU or many, with the same result.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    runs.demo,
    runs.train,
    evaluate.evaluate,
    transcribe.transcribe,
    speakers.embed,
    speakers.verify,
    export.export,
    data.plan,
    runs.doctor,
    runs.replay,
    runs.report,
):
    app.command()(command)
app.command("import")(importing.import_checkpoint)
app.add_typer(data.app, name="data")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"descant {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", callback=_show_version, help="Show the version."),
) -> None:
    show_messages()


def main() -> None:
    try:
        app(prog_name="descant")
    except DescantError as error:
        print(f"Error: {printable(str(error), keep_lines=True)}", file=sys.stderr)
        sys.exit(error.exit_status)
