"""Commands that look at data."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option, Typer

from descant.cli.options import (
    Json,
    Manifest,
    Overrides,
    Overwrite,
    Recipe,
    TrainManifest,
    Weights,
    parse_weights,
    print_figures,
    print_json,
)
from descant.cli.reading import AudioRoot, RunPipes
from descant.cluster.capacity import own_cores
from descant.errors import DescantError
from descant.messages import counted, format_duration, printable
from descant.repeats import Fault, without_repeats

if TYPE_CHECKING:
    from descant.data.check import Problem, Report

BAR_WIDTH = 40

app = Typer(help="Check or list a manifest, or pack its audio.", no_args_is_help=True, rich_markup_mode=None)


def plan(
    recipe: Recipe,
    train: TrainManifest,
    overrides: Overrides = None,
    weights: Weights = None,
    init: Annotated[Path | None, Option(help="A model to fine-tune, as for `train`.")] = None,
    json: Json = False,
    audio_root: AudioRoot = None,
    run_pipes: RunPipes = False,
) -> None:
    """Show what training would do, without reading audio. It gives the steps, batch shapes, padding and exclusions."""
    from descant.api import planning

    figures = planning.plan(recipe, overrides or (), train=train, weights=parse_weights(weights), init=init)
    print_figures(figures, json)


@app.command("list")
def list_utterances(manifest: Manifest, audio_root: AudioRoot = None, run_pipes: RunPipes = False) -> None:
    """Write the utterances as JSON lines."""
    from descant.data.index import Index
    from descant.data.writing import as_manifest_line

    for utterance in Index.open(manifest):
        print_json(as_manifest_line(utterance))


@app.command()
def check(manifest: Manifest, json: Json = False, audio_root: AudioRoot = None, run_pipes: RunPipes = False) -> None:
    """Decode all audio and list the problems, with totals and a histogram. Errors give exit status 2."""
    from descant.data.check import check_manifest

    report = check_manifest(manifest)
    if json:
        print_json(asdict(report))
    else:
        _print_report(report)
    raise Exit(DescantError.exit_status if report.errors else 0)


@app.command()
def pack(
    manifest: Manifest,
    out: Annotated[Path, Option(help="The folder to write, which then serves as a manifest.")],
    json: Json = False,
    overwrite: Overwrite = False,
    audio_root: AudioRoot = None,
    run_pipes: RunPipes = False,
) -> None:
    """Decode the audio once into a folder that is fast to read. Use it if training waits for audio."""
    from descant.data.index import Index
    from descant.data.packing import files_of_pack, write_pack
    from descant.storage.kinds import PACK
    from descant.storage.outputs import Outputs

    Outputs(overwrite, manifests=[manifest]).check_folder(out, PACK, files_of_pack(out))
    print_figures(write_pack(Index.open(manifest), out, workers=len(own_cores())), json)


def _print_report(report: "Report") -> None:
    for message in (messages := without_repeats(map(_as_fault, report.problems))):
        print(printable(message, keep_lines=True))
    length = format_duration(report.hours * 3600)
    print(f"{counted(report.utterances, 'usable utterance')}, {length}, {counted(report.speakers, 'speaker')}")
    for label, counts in (("Sample rates", report.sample_rates), ("Channels", report.channels)):
        print(f"{label}: " + ", ".join(f"{value} ({count:,})" for value, count in counts.items()))
    most = max([1, *(bar.utterances for bar in report.histogram)])
    for bar in report.histogram:
        span = f"over {bar.from_seconds:g}" if bar.to_seconds is None else f"{bar.from_seconds:g}-{bar.to_seconds:g}"
        print(f"{span:>10} s {bar.utterances:>9,} {'#' * round(BAR_WIDTH * bar.utterances / most)}")
    print(f"{counted(report.errors, 'error')}, {counted(report.warnings, 'warning')}")
    if len(messages) < len(report.problems):
        print(f"Repeated problems are shown once. Add --json to list all {len(report.problems):,} with their ids.")


def _as_fault(problem: "Problem") -> Fault:
    name = f" ({problem.id})" if problem.id else ""
    words = f"{problem.cause.rstrip('.')}. {problem.remedy}"
    message = printable(f"{problem.severity}: {problem.place}{name}: {words}")
    return Fault(printable(problem.id or problem.place), message, f"{problem.severity}: {words}")
