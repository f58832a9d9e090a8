"""The `descant` command: arguments in, results and messages out. Commands import what they need when they run."""

import io
import os
import sys
from contextlib import redirect_stderr, redirect_stdout, suppress
from typing import TextIO

import typer

from descant import __version__
from descant.cli import (
    align,
    compare,
    data,
    diarise,
    download,
    evaluate,
    export,
    identify,
    importing,
    info,
    label,
    lm,
    runs,
    speakers,
    transcribe,
)
from descant.cli.help import use_plain_help
from descant.device_errors import is_out_of_memory
from descant.errors import DescantError
from descant.messages import guarded, show_messages, tell
from descant.repeats import counting_repeats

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
    compare.compare,
    transcribe.transcribe,
    align.align,
    label.label,
    lm.lm,
    speakers.embed,
    speakers.verify,
    identify.enrol,
    identify.identify,
    diarise.diarise,
    export.export,
    info.info,
    download.download,
    data.plan,
    runs.doctor,
    runs.replay,
    runs.report,
):
    app.command()(command)
app.command("import")(importing.import_checkpoint)
app.command("enroll", hidden=True)(identify.enrol)
app.command("diarize", hidden=True)(diarise.diarise)
app.add_typer(data.app, name="data")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"descant {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: bool = typer.Option(False, "--version", callback=_show_version, help="Show the version."),
) -> None:
    show_messages()
    context.with_resource(counting_repeats())


use_plain_help(app)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Results are manifests, subtitles and transcripts. They must hold any script, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    try:
        with redirect_stdout(guarded(sys.stdout, _results_are_lost)), redirect_stderr(guarded(sys.stderr)):
            _run()
    except DescantError as error:
        tell(f"Error: {error}")
        sys.exit(error.exit_status)
    except BrokenPipeError:
        sys.exit(1)  # As after `| head`, where the reader has what it wants.
    finally:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            _drop_what_cannot_be_written(stream)


def _run() -> None:
    try:
        app(prog_name="descant")
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        words = str(error).partition("\n")[0] or type(error).__name__
        raise DescantError(
            f"There is too little memory: {words}", "Check the model's sizes, or give the command more memory."
        ) from None
    finally:
        if sys.stdout:
            sys.stdout.flush()


def _results_are_lost(error: OSError) -> None:
    from descant.files import write_failure

    raise error if isinstance(error, BrokenPipeError) else write_failure("to standard output", error)


def _drop_what_cannot_be_written(stream: TextIO) -> None:
    """Python would try again as it exits, complain, and change the status."""
    try:
        stream.flush()
    except OSError:
        with suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
