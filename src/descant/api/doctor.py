"""`descant doctor`: the checks that come before every training, on their own, and the report of its benchmark."""

import json
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from descant import __version__
from descant.cluster.devices import DeviceRequest
from descant.cluster.launch import before_launch, launch
from descant.errors import DescantError, RunFailure
from descant.files import OPEN_DESCRIPTORS, write_atomically
from descant.messages import counted
from descant.storage.kinds import BENCHMARK
from descant.storage.outputs import Outputs

REPORT_KIND, REPORT_FORMAT = "descant benchmark", 1
MAX_REPORT_BYTES = 2**24


def examine(request: DeviceRequest) -> Iterator[str]:
    """The findings, line by line. The first fault is raised."""
    if found := launch("descant.training.startup.preflight:examine", {}, request):
        yield from _describe_cluster(found)
        yield "All checks passed."


def benchmark(request: DeviceRequest, out: Path, overwrite: bool = False) -> Iterator[str]:
    """The same, with every kernel and the time of a step. `out` gets all that was found, also after a fault."""
    with before_launch(request):
        Outputs(overwrite).check_file(out, BENCHMARK)
        if out.exists() and (not out.is_file() or str(out).startswith(OPEN_DESCRIPTORS)):
            raise DescantError(
                f"Cannot write the report to {out}: the benchmark must be able to read the file back.",
                "Name a plain file.",
            )
        began, earlier = time.monotonic(), _read_report(out)
        today = datetime.now(UTC).isoformat(timespec="seconds")
        _write_report(out, {"kind": REPORT_KIND, "format": REPORT_FORMAT, "descant": __version__, "time": today})
    try:
        cluster = launch("descant.api.benchmark:run", {"out": str(out)}, request)
    except DescantError as error:
        if "fast" in earlier and "versions" not in _read_report(out):
            _write_report(out, earlier)  # A mistyped option, say, must not cost a whole report.
        else:
            add_to_report(out, {"error": str(error)})
            yield f"What was found before the fault is in {out}."
        raise
    if not cluster:
        return
    report = add_to_report(out, {"seconds": round(time.monotonic() - began)})
    yield from _describe_cluster(cluster)
    yield from _describe_benchmark(report)
    yield f"The report is in {out}."
    lacks = [f"the kernel {name}" for name, result in report["kernels"].items() if result != "passed"]
    if "reserved_gib" in (fast := report["fast"]) and not (fast["graphs"] and fast["optimiser_graphs"]):
        lacks.append("CUDA graphs")
    if lacks:
        raise RunFailure(
            f"Training works here, but more slowly, without {', '.join(lacks)}.",
            f"The lines above give the cause. Attach {out} if you report this.",
        )
    yield "All checks passed."


def add_to_report(path: Path, findings: Mapping[str, Any]) -> dict[str, Any]:
    report = _read_report(path) | dict(findings)
    _write_report(path, report)
    return report


def _write_report(path: Path, report: Mapping[str, Any]) -> None:
    write_atomically(path, json.dumps(report, indent=1) + "\n")


def _read_report(path: Path) -> dict[str, Any]:
    """Empty if the file is something else."""
    try:
        report = json.loads(path.read_bytes()) if path.is_file() and path.stat().st_size < MAX_REPORT_BYTES else {}
    except (OSError, ValueError, RecursionError):
        return {}
    return report if isinstance(report, dict) and report.get("kind") == REPORT_KIND else {}


def _describe_cluster(found: Mapping[str, Any]) -> Iterator[str]:
    yield "Versions: " + ", ".join(f"{name} {version}" for name, version in found["versions"].items())
    yield "Devices: " + "; ".join(f"{rank['device']} with {rank['kernels']} kernels" for rank in found["ranks"])
    yield f"Communication: {found['backend']}, with {found['shared_memory_gib']:.1f} GiB of shared memory free"


def _describe_benchmark(report: Mapping[str, Any]) -> Iterator[str]:
    faults = {name: result for name, result in report["kernels"].items() if result != "passed"}
    yield f"Kernels: {len(report['kernels']) - len(faults)} of {len(report['kernels'])} passed"
    yield from (f"  {name}. {fault}" for name, fault in faults.items())
    yield "A step of {preset}, on {batch} of {seconds:g} s for each device:".format(
        batch=counted(report["workload"]["rows"], "row"), **report["workload"]
    )
    for name in "fast", "plain":
        step = report[name]
        memory = f", {step['reserved_gib']:.1f} GiB reserved" if "reserved_gib" in step else ""
        yield f"  {name:<6}{step['step_ms']:,.0f} ms, {step['audio_seconds_per_second']:,.0f} audio s/s{memory}"
