import re
from pathlib import Path

import pytest
import torch
import yaml
from runs import finish, living, read_lines, write_corpus, write_lines

import descant
from descant.data.shapes import Shape
from descant.errors import RunFailure
from descant.training.memory import largest_shapes


def test_f25_the_trial_covers_many_short_rows_with_long_transcripts():
    long, usual, wordy = Shape(5, 3200, 20), Shape(10, 1500, 15), Shape(100, 160, 60)
    assert set(largest_shapes([long, usual, wordy])) == {long, wordy}


@pytest.mark.parametrize(("step", "when"), [(0, "before the first step"), (3, "in step [3-9]")])
def test_f25_out_of_memory_gives_the_shape_and_a_setting_that_fits(toy, step, when):
    faults = {"memory": {"rank": 1, "seconds": 2.5, "from": step}}
    messages = toy.run(2, "batch.seconds=3", status=1, faults=faults)
    assert re.search(rf"Rank 1 on \S+ ran out of memory {when}, on \d+ rows of [\d.]+ s and 1 tokens", messages)
    assert "Traceback" not in messages
    toy.out = toy.out.with_name("smaller")
    toy.run(2, re.search(r"(batch.seconds=\d+) was tried", messages)[1], faults=faults)


def test_auto_finds_what_fits_every_rank_and_the_run_keeps_it(toy, tmp_path):
    toy.train = write_corpus(tmp_path, "more", 200)
    toy.settings = ["batch.seconds=auto", "batch.per_step=2"]
    toy.run(2, "train.stop_at=3", faults={"memory": {"rank": 1, "seconds": 8, "from": 0}})
    chosen = yaml.safe_load((toy.out / "config.yaml").read_text())["batch"]["seconds"]
    assert 5 <= chosen <= 8
    assert f"2 micro-batches of {chosen:g} s" in toy.run(1)


def resources(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"RssAnon:\s+(\d+)", status)[1]) / 1024, len(list(Path(f"/proc/{pid}/fd").iterdir()))


def test_f27_memory_and_open_files_level_off_with_a_million_lines(toy, tones, tmp_path):
    lines = [line | {"audio_filepath": str(tones / line["audio_filepath"])} for line in read_lines(toy.train)]
    toy.train = write_lines(tmp_path / "large.jsonl", lines)
    with toy.train.open("a") as manifest:
        # Too long to be kept, so that the epochs stay short.
        template = '{"id": "%d", "audio_filepath": "a.wav", "duration": 300, "text": "low"}\n'
        manifest.writelines(template % number for number in range(1_000_000))
    process = toy.start(
        1,
        "train.max_steps=100000",
        "loader.workers=2",
        "checkpoint.every_steps=50",
        "train.log_every=50",
        "train.validate_every=50",
    )
    toy.wait_for_step(100)
    _, rank = living(process)
    early = resources(rank)
    toy.wait_for_step(500)
    late = resources(rank)
    process.terminate()
    finish(process)
    assert '{"id": "999999", "duration": 300.0' in (toy.out / "excluded.jsonl").read_text().splitlines()[-1]
    assert late[0] - early[0] < 10
    assert late[0] < 600
    assert late[1] - early[1] <= 4


@pytest.mark.gpu
def test_a_real_out_of_memory_error_is_explained(tones, tmp_path):
    lines = read_lines(tones / "train.jsonl")
    many = [
        line | {"id": f"{line['id']}-{n}", "audio_filepath": str(tones / line["audio_filepath"])}
        for line in lines
        for n in range(8000)
    ]
    seconds = torch.cuda.get_device_properties(0).total_memory // 2**21
    settings = {"batch.seconds": seconds, "batch.per_step": 1, "batch.min_duration": 0, "text.units": "char"}
    with pytest.raises(RunFailure, match=r"(?s)ran out of memory.*was tried and fits"):
        descant.train(
            "zipformer-l", settings, train=write_lines(tmp_path / "many.jsonl", many), out=tmp_path / "run", gpus=0
        )
