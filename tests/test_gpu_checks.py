"""The machinery of benchmarks/gpu_checks, on commands that stand in for the checks."""

import importlib.metadata
import json
import os
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from runs import wait_until

ROOT = Path(__file__).parents[1]
with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(ROOT / "benchmarks")
    from fast_path import require_fast_run
    from gpu_checks import CannotCheck, cli, processes, runner, wheels
    from gpu_checks.runner import Check, Runner
    from gpu_checks.stages import stages

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the checks run on Linux")

# A forked rank, and one in a session of its own whose standard error goes nowhere.
HANGING = """
import os, subprocess, sys, time
def stuck_in_forked_rank(): print("waiting"); time.sleep(600)
def stuck_in_launcher(): print("waiting"); time.sleep(600)
spawned = "def stuck_in_spawned_rank(): print('waiting'); __import__('time').sleep(600)\\nstuck_in_spawned_rank()"
subprocess.Popen([sys.executable, "-c", spawned], start_new_session=True, stderr=subprocess.DEVNULL)
stuck_in_launcher() if os.fork() else stuck_in_forked_rank()
"""


def check(name, *programs):
    return Check(name, 300, [[sys.executable, "-c", program] for program in programs])


def run(out, rounds, **options):
    made = Runner(out, out, os.environ, "A heading")
    made.run(rounds, **options)
    return made


def verdicts(made):
    return {name: verdict for name, (verdict, _) in made.results.items()}


@pytest.fixture
def hanging(tmp_path, monkeypatch):
    """A check for which the clock jumps ahead by 1000 s, once all its processes are stuck."""
    log = tmp_path / "hangs.log"
    monkeypatch.setattr(runner, "monotonic", lambda: 1000 * (log.exists() and log.read_text().count("waiting\n") == 3))
    (tmp_path / "hangs.py").write_text(HANGING)
    return Check("hangs", 300, [[sys.executable, "hangs.py"]])


def test_a_check_past_its_limit_leaves_every_stack_and_no_process(tmp_path, hanging):
    made = run(tmp_path, [[hanging], [check("next", "pass")]])
    assert verdicts(made) == {"hangs": "TIMED OUT", "next": "passed"} and not made.passed
    log = tmp_path / "hangs.log"
    for place in "launcher", "forked_rank", "spawned_rank":
        assert f"in stuck_in_{place}" in log.read_text()
    wait_until(lambda: not processes.started_for(log, session=-1))


def test_a_stage_that_is_out_of_time_stops_its_check_and_starts_no_other(tmp_path, hanging):
    made = run(tmp_path, [[replace(hanging, limit_seconds=2000)], [check("next", "pass")]], seconds=500)
    assert verdicts(made) == {"hangs": "TIMED OUT", "next": "NOT RUN"}
    assert "NOT RUN" in (tmp_path / "summary.txt").read_text()


def test_a_failure_is_kept_and_all_else_still_runs(tmp_path):
    made = run(tmp_path, [[check("bad", "raise SystemExit(3)", "print(6 * 7)")], [check("good", "pass")]])
    assert verdicts(made) == {"bad": "FAILED", "good": "passed"} and not made.passed
    assert "status 3" in (tmp_path / "bad.log").read_text() and "42" in (tmp_path / "bad.log").read_text()


def test_the_checks_of_a_round_run_side_by_side(tmp_path):
    meet = "import os, time\nos.mkdir({!r})\nwhile not os.path.exists({!r}): time.sleep(0.01)"
    assert run(tmp_path, [[check("a", meet.format("a", "b")), check("b", meet.format("b", "a"))]]).passed


def test_a_huge_log_keeps_its_two_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "MAX_LOG_BYTES", 2000)
    run(tmp_path, [[check("loud", "print(*range(1000, 9000))")]])
    log = (tmp_path / "loud.log").read_text()
    assert len(log) < 2100 and "1001 1002" in log and "8999" in log


@pytest.mark.parametrize("stage", "123")
def test_a_stage_leaves_at_most_eight_files(tmp_path, stage):
    rounds = stages(tmp_path, rehearsal=False)[stage]
    words = [word for checks in rounds for each in checks for command in each.commands for word in command]
    reports = [word for word in words if Path(word).parent == tmp_path]
    run(tmp_path, [[replace(each, commands=[["true"]]) for each in checks] for checks in rounds])
    assert len([*tmp_path.iterdir(), *reports]) <= 8


def test_names_choose_stages_or_checks(tmp_path):
    def chosen(*names):
        found = cli.choose(list(names), stages(tmp_path, rehearsal=False))
        return [each.name for rounds, _ in found for checks in rounds for each in checks]

    released = ["tests", "kernels", "transducer", "step", "step_exact", "speaker", "train", "learning", "an4"]
    assert sorted(chosen(*released)) == sorted(released)
    assert chosen() == chosen("1") + chosen("2") + chosen("3")
    with pytest.raises(CannotCheck, match="no stpe"):
        chosen("stpe")


def test_without_a_gpu_nothing_seems_to_pass(tmp_path, shared):
    variables = os.environ | {"PYTHON": sys.executable, "CUDA_VISIBLE_DEVICES": "", "DESCANT_SHARED": str(shared)}
    command = [ROOT / "benchmarks/gpu_checks.sh", tmp_path, "tests"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 2 and "finds no GPU" in done.stderr


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"graphs": 0}, "0 of 3 graphs"),
        ({"optimiser_graphs": 0}, "optimiser's graph"),
        ({"kernels": {"losses.ctc": "triton", "optimiser": "torch"}}, "optimiser ran on torch"),
        ({"kernels": {}}, "no kernel"),
    ],
)
def test_a_run_off_the_fast_path_fails(tmp_path, change, fault):
    fast = {"graphs": 3, "optimiser_graphs": 1, "kernels": {"losses.ctc": "triton"}}
    (tmp_path / "run.json").write_text(json.dumps({"plan": {"shapes": 3}, "starts": [fast]}))
    require_fast_run(tmp_path, "cuda")
    (tmp_path / "run.json").write_text(json.dumps({"plan": {"shapes": 3}, "starts": [fast, fast | change]}))
    with pytest.raises(SystemExit, match=fault):
        require_fast_run(tmp_path, "cuda")


def test_only_what_is_absent_or_too_old_is_unpacked(tmp_path):
    needs = {"absent": ["its_need", "filelock"], "its_need": [], "filelock": [], "soxr": []}
    for name, needed in needs.items():
        with zipfile.ZipFile(tmp_path / f"{name}-999-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}.py", "")
            fields = [f"Name: {name}", "Version: 999", *(f"Requires-Dist: {each}" for each in needed)]
            wheel.writestr(f"{name}-999.dist-info/METADATA", "\n".join(fields))
    wheels.unpack_missing(map(Requirement, ["absent", "soxr>=999"]), tmp_path, tmp_path / "site")
    assert {file.stem for file in (tmp_path / "site").glob("*.py")} == {"absent", "its_need", "soxr"}
    with pytest.raises(CannotCheck, match="unpacked-nowhere"):
        wheels.unpack_missing([Requirement("unpacked-nowhere")], tmp_path, tmp_path / "site")


def test_no_large_dependency_is_packed():
    """The pack may have 64 MiB, and a wheel has about a third of its installed size."""
    names = [each.name for each in wheels.requirements(Path(__file__).parents[1])]
    installed = {name: sum(file.size or 0 for file in importlib.metadata.files(name)) for name in names}
    assert sum(installed.values()) < 80 << 20, installed
