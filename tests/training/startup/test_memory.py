import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml
from runs import finish, living, read_lines, write_corpus, write_lines
from small_recognisers import small_task

import descant
from descant.data.plan.shapes import Shape
from descant.errors import RunFailure
from descant.inference.prediction import predict_waveforms
from descant.models.layers.frames import Frames
from descant.training.startup.memory import largest_first, largest_shapes


def test_the_trial_covers_many_short_rows_with_long_transcripts():
    long, usual, wordy = Shape(5, 3200, 20), Shape(10, 1500, 15), Shape(100, 160, 60)
    assert set(largest_shapes([long, usual, wordy])) == {long, wordy}


def test_the_shape_with_the_largest_front_end_output_is_captured_first(tones, tmp_path):
    task = small_task(tones, tmp_path, "model.encoder=zipformer")
    most_samples, widest, longest = Shape(10, 16_000, 5), Shape(3, 53_000, 5), Shape(1, 150_000, 5)

    def front_end_output(shape):
        features, lengths = task.fbank(torch.zeros(shape.rows, shape.samples), torch.full((shape.rows,), shape.samples))
        return task.model.encoder_embed(features, Frames(lengths, features.shape[1], lengths > 0, None))[0].shape[:2]

    shapes = [most_samples, longest, widest]
    assert [front_end_output(shape) for shape in shapes] == [(s.rows, task.widest_frames(s.samples)) for s in shapes]
    assert largest_first(shapes, task.widest_frames) == [widest, longest, most_samples]


LACK_OF_MEMORY = [
    torch.OutOfMemoryError("Tried to allocate 2 GiB"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    RuntimeError("cuFFT error: CUFFT_ALLOC_FAILED"),
    RuntimeError("FIND was unable to find an engine to execute this computation after trying 4 plans."),
]


@pytest.mark.parametrize("error", LACK_OF_MEMORY)
def test_decoding_halves_a_batch_that_does_not_fit(error):
    def task_for(rows):
        def predict(batch):
            if len(batch.lengths) > rows:
                raise error
            return batch.lengths.tolist()

        return SimpleNamespace(predict=predict)

    waveforms = [np.ones(length, np.float32) for length in range(1, 8)]
    assert predict_waveforms(task_for(2), waveforms, torch.device("cpu")) == list(range(1, 8))
    with pytest.raises(RunFailure, match="ran out of memory while decoding a single utterance"):
        predict_waveforms(task_for(0), waveforms, torch.device("cpu"))
    error = RuntimeError("shapes do not match")
    with pytest.raises(RuntimeError, match="shapes do not match"):
        predict_waveforms(task_for(2), waveforms, torch.device("cpu"))


def test_a_validation_that_cannot_fit_beside_the_graphs_takes_their_memory(toy):
    toy.settings = ["task=graph_support:Cramped", "train.max_steps=4", "train.validate_every=2"]
    messages = toy.run(1, env={"TAPE_GRAPHS": "none"})
    assert "Captured and checked" in messages and "eagerly" not in messages
    assert [figures["utterances"] for figures in toy.logged("dev").values()] == [7, 7]
    record = json.loads((toy.out / "run.json").read_text())
    assert record["starts"][0]["graphs"] == record["plan"]["shapes"] > 1


@pytest.mark.parametrize(("step", "when"), [(0, "before the first step"), (3, "in step [3-9]")])
def test_out_of_memory_gives_the_shape_and_a_setting_that_fits(toy, step, when):
    faults = {"memory": {"rank": 1, "seconds": 2.5, "from": step}}
    messages = toy.run(2, "batch.seconds=3", status=1, faults=faults)
    assert re.search(rf"Rank 1 on \S+ ran out of memory {when}, on \d+ rows? of [\d.]+ s and 1 token ", messages)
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


def test_memory_and_open_files_level_off_with_a_million_lines(toy, tones, tmp_path):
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
