"""`descant report` of several runs: their curves on the same axes, and the settings that differ."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from descant.errors import DescantError
from descant.files import read_yaml, write_atomically
from descant.reports.charts import COLOURS, chart_url
from descant.reports.pages import render
from descant.reports.run_report import chart_order, dev_sets, explain_damage, summarise, training_points
from descant.settings import flatten, unused_settings, validate
from descant.storage.kinds import RUN_REPORT
from descant.storage.layout import RunFolder
from descant.storage.metrics import read_metrics
from descant.storage.outputs import Outputs
from descant.tasks.task import BUILT_IN_TASKS, find_task
from descant.user_code import refuse_untrusted

ABSENT = "—"
DEFAULT_FILE = Path("report.html")


def write_runs_report(paths: Sequence[Path], out: Path | None = None, overwrite: bool = False) -> Path:
    if len(paths) > len(COLOURS):
        raise DescantError(
            f"One page can show {len(COLOURS)} runs, and {len(paths)} are given.", "Give fewer, or use TensorBoard."
        )
    runs, out = dict(zip(_names(paths), map(RunFolder, paths), strict=True)), out or DEFAULT_FILE
    records = {name: run.read_record() for name, run in runs.items()}
    inputs = [run.path / name for run in runs.values() for name in run.names]
    Outputs(overwrite, files=inputs).check_file(out, RUN_REPORT)
    summaries, settings = [], []
    curves: dict[str, dict[str, list[tuple[int, float]]]] = defaultdict(lambda: defaultdict(list))
    for name, run in runs.items():
        entries = list(read_metrics(run.metrics))
        with explain_damage(run.path):
            summaries.append({str(label): value for label, value in summarise(run, records[name], entries)})
            settings.append(_settings(run, records[name]))
            for entry in entries:
                for title, value in _points(entry):
                    curves[title][name].append((int(entry["step"]), float(value)))
    colours = dict(zip(runs, COLOURS, strict=False))
    page = render(
        "runs_report.html",
        names=list(runs),
        colours=colours,
        summary=_side_by_side(summaries),
        settings=_differences(settings),
        charts={
            title: chart_url(curves[title], logarithmic=title == "Loss", colours=colours)
            for title in sorted(curves, key=chart_order)
        },
    )
    write_atomically(out, page)
    return out


def _names(paths: Sequence[Path]) -> list[str]:
    """As many of each path's last parts as tell the runs apart."""
    parts = [path.resolve().parts for path in paths]
    for depth in range(1, max(map(len, parts)) + 1):
        if len(set(names := [str(Path(*each[-depth:])) for each in parts])) == len(paths):
            return names
    repeated = next(path for path, each in zip(paths, parts, strict=True) if parts.count(each) > 1)
    raise DescantError(f"The run {repeated} is given twice.", "Give each run once.")


def _settings(run: RunFolder, record: Mapping[str, Any]) -> dict[str, str]:
    options = {f"--{name}": record.get(name) or ABSENT for name in ("train", "weights", "dev")}
    values = options | {"--init": (record.get("init") or {}).get("from", ABSENT)} | _settings_in_use(run)
    return {
        name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
        for name, value in values.items()
    }


def _settings_in_use(run: RunFolder) -> dict[str, Any]:
    """Without those of the encoders and heads that the run lacks. A user's classes are not imported to find out."""
    values = read_yaml(run.config)
    if values.get("task") in BUILT_IN_TASKS:
        with suppress(DescantError):
            refuse_untrusted(values, run.path)
            kind = find_task(values["task"]).settings_type
            own = validate(kind, {name: values[name] for name in kind.model_fields if name in values}, str(run.config))
            unused, whole = unused_settings(own), flatten(values | own.model_dump(mode="json"))
            return {name: value for name, value in whole.items() if name not in unused}
    return flatten(values)


def _differences(settings: Sequence[Mapping[str, str]]) -> list[list[object]]:
    """A setting that only one run has follows from another difference, such as the encoder."""
    rows = _side_by_side(settings)
    return [row for row in rows if len({each[str(row[0])] for each in settings if row[0] in each}) > 1]


def _points(entry: dict[str, Any]) -> Iterator[tuple[str, float]]:
    """(chart, value). Each run has one line in a chart, so the loss's parts and the ranks are left out."""
    yield from ((title, value) for title, line, value in training_points(entry) if line in ("", "total"))
    # A run's first dev set shares its charts with the only dev set of another run.
    for number, (label, metrics) in enumerate(dev_sets(entry).items()):
        for name, value in metrics.items():
            if isinstance(value, float):
                yield f"Dev {name}" + (f", {label}" if number else ""), value


def _side_by_side(columns: Sequence[Mapping[str, object]]) -> list[list[object]]:
    names = dict.fromkeys(name for column in columns for name in column)
    return [[name, *(column.get(name, ABSENT) for column in columns)] for name in names]
