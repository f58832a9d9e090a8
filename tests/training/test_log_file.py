import json
import logging
import shlex
from types import SimpleNamespace

import pytest
from runs import descant, read_lines, write_lines

from descant.storage.layout import RunFolder
from descant.training.logs.log_file import keeping_log


def log_of(job):
    return (job.out / "descant.log").read_text()


def next_command(messages):
    return shlex.split(messages.partition("Next:\n")[2].splitlines()[0])[1:]


def test_the_log_keeps_every_start_with_its_warnings_and_its_failure(toy, tmp_path):
    toy.out = tmp_path / "Ann's run"
    toy.settings = ["train.max_steps=6", "optimiser.weight_decay=0.1"]
    toy.run(2, faults={"exception": {"rank": 1, "from": 5}}, status=1)
    failed = log_of(toy)
    assert failed.count("Warning: optimiser.weight_decay has no effect") == failed.count("step 3/6") == 1
    assert "Error: Rank 1 on" in failed
    toy.run(1, "seed=9", status=2)
    assert "Error: The run in" in log_of(toy).removeprefix(failed)
    messages = toy.run(1)
    assert log_of(toy).startswith(failed) and log_of(toy).count("Starting descant") == 3
    assert all(line in log_of(toy) for line in messages.partition("Finished after")[2].splitlines())
    assert next_command(messages) == ["evaluate", str(toy.out / "model"), str(toy.dev), "--trust-task"]
    assert f"Final score on the dev data (step 6): error {toy.logged('dev')[6]['error']:.2f}." in messages


def test_the_log_tells_of_the_death_of_the_rank_that_wrote_it(toy):
    toy.run(1, faults={"signal": {"rank": 0, "from": 2, "name": "SIGKILL"}}, status=1)
    assert "killed by SIGKILL" in log_of(toy)


def test_the_log_has_the_progress_that_a_program_does_not_show(tmp_path, caplog):
    caplog.set_level(logging.INFO, "descant.chosen")
    caplog.set_level(logging.WARNING, "descant")
    caplog.handler.setLevel(logging.NOTSET)
    leader = SimpleNamespace(leads=True, from_leader=lambda is_run: True)
    with keeping_log(RunFolder(tmp_path), lambda path: None) as log:
        log.open_if_run(leader)
        logging.getLogger("descant.training").info("hidden")
        logging.getLogger("descant.training").warning("shown")
        logging.getLogger("descant.chosen.part").info("asked for")
    logging.getLogger("descant.training").info("later")
    logging.getLogger("descant.training").warning("after the run")
    assert caplog.messages == ["shown", "asked for", "after the run"]
    lines = (tmp_path / "descant.log").read_text().splitlines()[1:]
    assert [line.partition("  ")[2] for line in lines] == ["hidden", "Warning: shown", "asked for"]


def test_a_run_that_cannot_begin_leaves_no_log_in_the_way(toy, tmp_path):
    toy.train = tmp_path / "bad.jsonl"
    toy.train.write_text("{")
    toy.run(1, status=2)
    assert not (toy.out / "descant.log").exists()


@pytest.mark.parametrize(
    ("fixture", "command", "figure"),
    [("undisturbed_zipformer", "transcribe", "wer"), ("undisturbed_ecapa", "verify", "eer")],
)
def test_a_run_ends_with_its_score_and_a_command_that_works(request, fixture, command, figure):
    job = request.getfixturevalue(fixture)
    step, scores = max(job.logged("dev").items())
    assert f"(step {step}): {figure.upper()} {scores[figure]:.2f}%" in log_of(job)
    assert next_command(log_of(job))[0] == command
    descant(*next_command(log_of(job)))


def test_many_missing_files_are_one_fault_with_a_count(toy, tones, tmp_path):
    lines = [line | {"audio_filepath": str(tones / line["audio_filepath"])} for line in read_lines(toy.train)]
    for line in lines[:20]:
        line["audio_filepath"] = str(tmp_path / f"no {line['id']}.wav")
    long = [lines[-1] | {"id": f"long-{number}", "duration": 99} for number in range(50)]
    toy.train = write_lines(tmp_path / "train.jsonl", lines + long)
    checked = descant("data", "check", toy.train, status=2).stdout
    assert checked.count("does not exist") == 1 and "occurs 20 times" in checked and "70 errors" in checked
    assert checked.endswith("Add --json to list all 70 with their ids.\n")
    assert len(json.loads(descant("data", "check", toy.train, "--json", status=2).stdout)["problems"]) == 70
    messages = toy.run(1, "train.epochs=1")
    assert messages.count("does not exist") == messages.count("longer than batch.max_duration") == 1
    assert "occurs 20 times" in messages and "occurs 50 times" in messages
    assert len(read_lines(toy.out / "excluded.jsonl")) == 50
    assert sum("unreadable" in line for line in read_lines(toy.out / "metrics.jsonl")) == 20
