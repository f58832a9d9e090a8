"""Commands that start a run or look into one."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from descant.cli.options import (
    CpuProcs,
    Device,
    Gpus,
    Overrides,
    Overwrite,
    Port,
    Recipe,
    Run,
    TrainManifest,
    Trials,
    TrustTask,
    Weights,
    parse_weights,
)
from descant.cli.reading import RunPipes, UncheckedAudioRoot
from descant.errors import DescantError
from descant.messages import printable


def demo(
    out: Annotated[Path, Option(help="Folder for the corpus and the run.")] = Path("descant-demo"),
    overwrite: Overwrite = False,
) -> None:
    """Train a small recogniser on synthetic speech with two CPU processes, and try the model."""
    from descant.demo.first_run import run_demo

    for line in run_demo(out, overwrite):
        print(line, flush=True)


def train(
    recipe: Recipe,
    train: TrainManifest,
    out: Annotated[Path, Option(help="The run's folder.")],
    overrides: Overrides = None,
    dev: Annotated[
        list[Path] | None,
        Option(help="Validation data. May be repeated. Default: part of the training data is held out."),
    ] = None,
    weights: Weights = None,
    trials: Trials = None,
    init: Annotated[
        Path | None, Option(help="A model, or a Hugging Face name, whose weights the run starts from.")
    ] = None,
    gpus: Gpus = None,
    cpu_procs: CpuProcs = None,
    port: Port = None,
    overwrite: Overwrite = False,
    accept_changes: Annotated[
        bool, Option("--accept-changes", help="Resume the run even though rows of the manifests have changed.")
    ] = False,
    audio_root: UncheckedAudioRoot = None,
    run_pipes: RunPipes = False,
    pause_status: Annotated[
        int, Option(min=0, max=255, help="The exit status of a run that is paused and not finished, such as 75.")
    ] = 0,
) -> None:
    """Train a model. Repeat the command to resume, on any number of devices."""
    from descant import api
    from descant.cluster.devices import DeviceRequest, parse_gpus
    from descant.cluster.launch import before_launch

    with before_launch(DeviceRequest(parse_gpus(gpus), cpu_procs, port)):
        if audio_root and not audio_root.is_dir():
            raise DescantError(f"--audio-root {str(audio_root)!r} is not a folder.", "Check the path.")
    run = api.train(
        recipe,
        overrides or (),
        train=train,
        dev=dev,
        out=out,
        init=init,
        gpus=gpus,
        cpu_procs=cpu_procs,
        port=port,
        weights=parse_weights(weights),
        trials=trials,
        overwrite=overwrite,
        accept_changes=accept_changes,
    )
    if pause_status and not run.finished:
        raise Exit(pause_status)


def doctor(
    gpus: Gpus = None,
    cpu_procs: CpuProcs = None,
    port: Port = None,
    benchmark: Annotated[
        bool, Option("--benchmark", help="Also check every kernel, time a step, and write a report.")
    ] = False,
    out: Annotated[Path | None, Option(help="The benchmark's report. Default: descant-benchmark.json.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Check torch, the driver, each device, the kernels, communication, shared memory and disk space."""
    from descant.api import doctor
    from descant.cluster.devices import DeviceRequest, parse_gpus

    if out and not benchmark:
        raise DescantError("--out names the report of a benchmark.", "Add --benchmark, or leave out --out.")
    request = DeviceRequest(parse_gpus(gpus), cpu_procs, port)
    report = out or Path("descant-benchmark.json")
    for line in doctor.benchmark(request, report, overwrite) if benchmark else doctor.examine(request):
        print(printable(line), flush=True)


def replay(run: Run, device: Device = None, trust_task: TrustTask = False) -> None:
    """Rerun the micro-batch that stopped a run with NaN or infinite values, in one process."""
    from descant.api.replay import replay_failure

    reproduced, account = replay_failure(run, device, trust_task)
    print(printable(account, keep_lines=True))
    raise Exit(0 if reproduced else 1)


def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Run folders: the --out of `descant train`.")],
    out: Annotated[
        Path | None,
        Option(help="The page to write. Default: report.html in the run, or for several runs in the current folder."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write an HTML report on one run, or on several runs side by side. The page's path is printed."""
    from descant import api

    print(api.report(runs, out, overwrite=overwrite))
