"""`descant report`: one self-contained HTML page about a run, finished or not."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jinja2 import UndefinedError

from descant.errors import DescantError
from descant.files import write_atomically
from descant.messages import counted
from descant.reports.charts import chart_url
from descant.reports.pages import render
from descant.storage.kinds import RUN_REPORT
from descant.storage.layout import RunFolder, read_json
from descant.storage.metrics import read_metrics
from descant.storage.outputs import Outputs

# These share a chart. Any other figure, such as a cost or a threshold, has a scale of its own.
ERROR_RATES = ("wer", "cer", "cer_no_spaces", "mer", "eer")

Entries = Sequence[dict[str, Any]]
Rows = Sequence[Sequence[object]]


def write_report(path: Path, out: Path | None = None, overwrite: bool = False) -> Path:
    run = RunFolder(path)
    record, entries = run.read_record(), list(read_metrics(run.metrics))
    out = out or path / "report.html"
    Outputs(overwrite, files=[path / name for name in run.names], model=run.model).check_file(out, RUN_REPORT)
    with explain_damage(path):
        page = render(
            "run_report.html",
            title=path.resolve().name,
            summary=summarise(run, record, entries),
            charts=_charts(entries),
            **_problems(run, entries),
            worst=read_json(run.worst) if run.worst.exists() else {"utterances": []},
            starts=_starts(record),
        )
    write_atomically(out, page)
    return out


@contextmanager
def explain_damage(run: Path) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, UndefinedError) as error:
        raise DescantError(f"A record in {run} is damaged ({error!r}).", "Restore it from a copy.") from None


def summarise(run: RunFolder, record: dict[str, Any], entries: Entries) -> Rows:
    plan, reached = record["plan"], max((entry["step"] for entry in entries), default=0)
    validations = [entry for entry in entries if "dev" in entry]
    rows_called = "sentences" if "sentences" in plan else "utterances"
    micro_batch = f"{plan['batch_tokens']:,} tokens" if "batch_tokens" in plan else f"{plan['batch_seconds']:g} s"
    rows = [
        (
            "Progress",
            f"step {reached:,} of {plan['total_steps']:,}" + (", model saved" if run.model.exists() else ""),
        ),
        (
            "Training data",
            f"{record['train']}: {counted(plan[rows_called], rows_called.removesuffix('s'))}, {plan['excluded']:,} "
            "excluded",
        ),
        ("A step", f"{plan['per_step']} × {micro_batch}; {counted(plan['steps'], 'step')} an epoch"),
    ]
    if validations:
        for label, metrics in dev_sets(validations[-1]).items():
            figures = ", ".join(f"{name} {round(value, 3):,}" for name, value in metrics.items())
            rows.append((f"Latest validation {label}".strip(), f"step {validations[-1]['step']:,}: {figures}"))
    return rows


def _charts(entries: Entries) -> dict[str, str]:
    """The image for each title."""
    curves: dict[str, dict[str, list[tuple[int, float]]]] = defaultdict(lambda: defaultdict(list))
    for entry in entries:
        for title, label, value in (*training_points(entry), *_dev_points(entry)):
            curves[title][label].append((entry["step"], value))
    ordered = sorted(curves, key=chart_order)
    return {title: chart_url(curves[title], logarithmic=title == "Loss") for title in ordered}


def chart_order(title: str) -> tuple[bool, bool]:
    return title != "Loss", not title.startswith("Dev")


def training_points(entry: dict[str, Any]) -> Iterator[tuple[str, str, float]]:
    """(chart, line, value)"""
    if "loss" in entry:
        yield from (("Loss", name, value) for name, value in {"total": entry["loss"], **entry["parts"]}.items())
        yield "Learning rate", "", entry["lr"]
        unit = "tokens" if "tokens_per_second" in entry else "audio seconds"
        yield f"Throughput ({unit} a second)", "", entry[f"{unit.replace(' ', '_')}_per_second"]
        yield "Padding (%)", "", entry["padding_percent"]
        yield from (("Waiting for data (%)", f"rank {n}", share) for n, share in enumerate(entry["waiting_percent"]))


def _dev_points(entry: dict[str, Any]) -> Iterator[tuple[str, str, float]]:
    # Whole numbers are counts of what was scored, not scores.
    for label, metrics in dev_sets(entry).items():
        for name, value in metrics.items():
            if isinstance(value, float):
                yield "Dev error rate (%)" if name in ERROR_RATES else f"Dev {name}", f"{name} {label}".strip(), value


def dev_sets(entry: dict[str, Any]) -> dict[str, dict[str, float]]:
    """The only one has no name."""
    return entry.get("dev_sets") or {"": entry.get("dev", {})}


def _problems(run: RunFolder, entries: Entries) -> dict[str, Rows]:
    excluded = [json.loads(line) for line in run.excluded.read_bytes().splitlines()] if run.excluded.exists() else []
    return {
        "skipped": [(each["step"], each["skipped"], each["loss_scale"]) for each in entries if "skipped" in each],
        "excluded": [
            (each["id"], f"{each['duration']:.2f}" if "duration" in each else "", each["reason"]) for each in excluded
        ],
        "exclusion_totals": Counter(each["reason"] for each in excluded).most_common(),
        "unreadable": [(each["unreadable"], each["step"], each["reason"]) for each in entries if "unreadable" in each],
    }


def _starts(record: dict[str, Any]) -> Rows:
    return [
        (
            start["time"],
            start["after_step"],
            ", ".join(f"{n} × {device}" for device, n in Counter(rank["device"] for rank in start["ranks"]).items()),
            start["precision"],
            ", ".join(f"{name} {start['versions'][name]}" for name in ("descant", "torch", "python")),
        )
        for start in record["starts"]
    ]
