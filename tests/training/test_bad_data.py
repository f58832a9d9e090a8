import json
import math

import numpy as np
import pytest
import soundfile
from runs import descant, read_lines, write_corpus, write_lines


@pytest.fixture
def lines(toy, zipformer, tmp_path):
    """The lines of a manifest that both jobs train on, with audio that may be spoilt."""
    toy.train = zipformer.train = write_corpus(tmp_path, "own", 40)
    return read_lines(toy.train)


def trained_on(job):
    return {name for step in job.logged("utterances").values() for names in step for name in names}


def test_bad_recordings_are_listed_at_once_and_skipped_in_training(toy, lines, tmp_path):
    (tmp_path / "own-0.wav").unlink()
    (tmp_path / "own-1.wav").write_bytes(b"")
    (tmp_path / "own-2.wav").write_text("not audio")
    lines[3]["offset"] = 50
    lines[4]["duration"] += 0.06
    lines[5]["duration"] -= 1 / 16000
    write_lines(toy.train, lines)
    report = json.loads(descant("data", "check", toy.train, "--json", status=2).stdout)
    bad = {f"own-{number}" for number in range(4)}
    assert {problem["id"] for problem in report["problems"] if problem["severity"] == "error"} == bad

    toy.run(2, faults={"remove_file": {"path": str(tmp_path / "own-9.wav"), "from": 5}})
    assert {line["unreadable"] for line in read_lines(toy.out / "metrics.jsonl") if "unreadable" in line} == {
        *bad,
        "own-9",
    }
    assert trained_on(toy) == {line["id"] for line in lines} - bad


def test_beyond_the_allowance_the_run_stops_and_explains(toy, lines, tmp_path):
    for number in range(3):
        (tmp_path / f"own-{number}.wav").unlink()
    messages = toy.run(2, "train.max_unreadable=2", status=2)
    assert "3 recordings are unreadable, and the limit is 2 (train.max_unreadable" in messages


def test_other_rates_and_channels_are_converted_and_counted(toy, lines, tmp_path):
    soundfile.write(tmp_path / "own-0.wav", np.full(round(lines[0]["duration"] * 8000), 0.1), 8000)
    soundfile.write(tmp_path / "own-1.wav", np.full((round(lines[1]["duration"] * 44100), 2), 0.1), 44100)
    messages = toy.run(2, "train.epochs=1")
    assert "1 at 8000 Hz with 1 channel" in messages
    assert "1 at 44100 Hz with 2 channels" in messages


def test_the_log_names_the_rank_that_waits_for_data(toy):
    messages = toy.run(
        2,
        "train.max_steps=4",
        "train.log_every=2",
        "loader.workers=1",
        faults={"slow_reads": {"rank": 1, "seconds": 0.2}},
    )
    waiting = toy.logged("waiting_percent")[4]
    assert waiting[1] > 50 > waiting[0]
    assert "Warning: Rank 1 on" in messages
    assert 0 < toy.logged("padding_percent")[4] < 50
    assert "audio s/s" in messages


def test_what_cannot_be_learned_is_excluded_by_name(zipformer, lines, tmp_path):
    for number in range(4):
        soundfile.write(tmp_path / f"own-{number}.wav", np.random.default_rng(0).normal(0, 0.1, 8000), 16000)
        lines[number]["duration"] = 0.5
    # Half a second gives 11 frames; 10 when sped up, and 12 when slowed down.
    lines[0]["text"] = "lowid" * 12
    lines[1]["text"] = "lowmidlowmi"
    lines[2]["text"] = "o" * 8
    lines[3]["text"] = ""
    lines[4]["duration"] = 160
    write_lines(zipformer.train, lines)
    messages = zipformer.run(2, "train.epochs=4")
    excluded = {line["id"] for line in read_lines(zipformer.out / "excluded.jsonl")}
    assert excluded == {"own-0", "own-2", "own-4"}
    assert "3 utterances (2.7 minutes) are excluded" in messages
    assert all(messages.count(f"'{name}'") == 1 for name in excluded)
    assert trained_on(zipformer) == {line["id"] for line in lines} - excluded
    assert not zipformer.logged("skipped")
    assert all(map(math.isfinite, zipformer.logged("loss").values()))
