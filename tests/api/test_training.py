"""`descant.train` with a dict, rows and callbacks."""

import asyncio
import io
import json
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import soundfile
import yaml
from runs import read_lines

import descant
from descant import recipes
from descant.api.data import as_manifests, data_sets
from descant.api.runs import Callbacks, read_run
from descant.cluster.supervisor import Supervisor
from descant.cluster.wire import Connection
from descant.data.audio import read_audio
from descant.data.index import Index
from descant.recipes.outline import check_outline
from descant.storage.layout import RunFolder
from descant.training.recipe import Recipe

CLIP = np.random.default_rng(0).integers(-9000, 9000, 4000).astype(np.int16)


class Pruned(Exception):
    pass


def index_of(data):
    (manifest,) = as_manifests(data_sets(data, "train"), "train", reads_audio=True)
    return Index.open(Path(manifest))


def test_rows_that_a_callback_interrupts_resume_to_the_weights_of_their_manifest(
    undisturbed_toy, tmp_path, monkeypatch
):
    monkeypatch.chdir(undisturbed_toy.recipe.parent)  # Where the recipe that it extends lies.
    job, seen = undisturbed_toy, []
    recipe = yaml.safe_load(job.recipe.read_text())
    rows = [
        line | {"audio": soundfile.read(job.train.parent / line["audio_filepath"], dtype="int16")}
        for line in read_lines(job.train)
    ]

    def train(procs, *callbacks):
        notes = [lambda event: seen.append((event, os.getpid(), threading.current_thread())), *callbacks]
        options = {"train": rows, "dev": job.dev, "out": tmp_path / "run", "cpu_procs": procs, "callbacks": notes}
        return descant.train(recipe, {"train.max_steps": np.int64(20)}, **options)

    def prune(event):
        if event.step == 3:
            raise Pruned

    with pytest.raises(Pruned):
        train(2, prune)
    paused = read_run(RunFolder(tmp_path / "run"), finished=False)
    assert (paused.step, paused.best, paused.best_step) == (3, {}, None)
    assert "paused at step 3 of 20, loss" in repr(paused)
    run = train(1)
    assert run.finished and (run.path / "model/weights.safetensors").read_bytes() == job.weights

    assert {place for _, *where in seen for place in where} == {os.getpid(), threading.current_thread()}
    losses, dev = job.logged("loss"), job.logged("dev")
    assert [(event.step, event.metrics["loss"]) for event, *_ in seen if not event.dev] == list(losses.items())
    assert {event.step: event.dev for event, *_ in seen if event.dev} == dev
    assert {row["step"]: row["loss"] for row in run.history} == losses
    assert (run.final, run.best) == (dev[20], dev[run.best_step])
    assert run.metrics["dev/error"] == dev[20]["error"] >= run.best["error"]


def test_only_true_stops_a_run():
    told = {"step": 1, "total_steps": 2, "values": {"loss": 1.0}}
    answers = [True, np.float32(1) > 0, None, False, 1, "sent", object(), np.ones(2, bool)]
    stops = [Callbacks(lambda event, each=each: each).want_stop(told) for each in answers]
    assert stops == [True, True] + [False] * 6


def test_an_interrupt_in_a_callback_pauses_the_run_too():
    def interrupt(event):
        raise KeyboardInterrupt

    callbacks = Callbacks(interrupt)
    assert callbacks.want_stop({"step": 1, "total_steps": 2, "values": {}})
    assert isinstance(callbacks.error, KeyboardInterrupt)


def test_numpys_numbers_reach_the_ranks_as_numbers(tmp_path, monkeypatch):
    launched = []
    monkeypatch.setattr(descant.api, "launch", lambda job, *given: launched.extend(given))
    options = {"weights": np.array([2]), "cpu_procs": np.int64(2), "out": tmp_path / "run"}
    descant.train("ecapa-tiny", {"model.kernels": tuple(np.array([5, 3, 3, 3, 1]))}, train=tmp_path, **options)
    arguments, request, _ = launched
    sent = [arguments["weights"], arguments["recipe"]["model"]["kernels"], request.cpu_procs]
    assert json.dumps(sent) == "[[2], [5, 3, 3, 3, 1], 2]"


def test_a_slow_callback_does_not_leave_the_ranks_without_a_sign_of_life():
    supervisor = Supervisor(1, answer=lambda question: time.sleep(0.8) or question + 1)
    address, port, token = supervisor.contact
    rank = Connection(socket.create_connection((address, port)))
    rank.send(token=token, rank=0)
    rank.send(question=1)
    rank.send(result="done")
    assert supervisor.watch() == "done"
    supervisor.close()
    heard = list(rank.messages())
    assert {"alive": True} in heard[: heard.index({"answer": 2})]


class Audio:
    def __init__(self, decode=True):
        self.decode = decode


class DataSet(list):
    """As Hugging Face's, which cannot decode without torchcodec."""

    def __init__(self, rows, decode=True):
        self.features = {"speech_data": Audio(decode)}
        super().__init__([] if decode else rows)
        self.cast_column = lambda name, feature: DataSet(rows, feature.decode)


def test_every_form_of_rows_gives_the_same_audio(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("a.wav", CLIP, 16000)
    content, text = (tmp_path / "a.wav").read_bytes(), {"sentence": "네 low", "speaker_id": np.int64(7)}
    forms = [
        [{"path": "a.wav", **text}],
        [{"audio": content, "duration": float("nan"), **text}],
        ({"wav": io.BytesIO(content), **text} for _ in range(1)),
        [{"array": CLIP.tolist(), "sampling_rate": 16000, **text}],
        [{"audio": {"array": np.stack([CLIP / 32768] * 2), "sampling_rate": 16000}, "path": "gone.wav", **text}],
        pa.Table.from_pylist([{"audio": {"bytes": content, "path": "gone.wav"}, "begin_time": 9.0, **text}]),
        DataSet([{"speech_data": {"bytes": content, "path": None}, **text}]),
    ]
    for form in forms:
        (utterance,) = index_of(form)
        assert (utterance.text, utterance.speaker) == ("네 low", "7")
        np.testing.assert_array_equal(read_audio(utterance, 16000), CLIP / 32768)


def test_rows_keep_their_fingerprint_in_another_cache_and_repeated_ids_are_numbered(tmp_path, monkeypatch):
    rows = [{"audio": (CLIP, 8000), "text": "low"} | more for more in ({}, {"id": 5}, {"id": 5})]
    first = index_of(rows)
    monkeypatch.setenv("DESCANT_CACHE", str(tmp_path))
    assert index_of(rows).fingerprint == first.fingerprint
    assert [each.id for each in first] == ["train#0", "5", "5#2"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"recipe": 3}, "the int 3 as the recipe"),
        ({"recipe": {"extends": "las-tiny", "train": {"epoch": 3}}}, "train.epoch is not a setting"),
        ({"overrides": "train.epochs=0"}, "train.epochs is invalid"),
        ({"overrides": "train.max_steps=none", "recipe": {}}, "set train.epochs or train.max_steps"),
        ({"overrides": [3]}, "the int 3 as a setting"),
        ({"overrides": {3: 1}}, "the int 3 as the name"),
        ({"train": None}, "None as `train`"),
        ({"train": [3]}, r"the int 3 as `train\[0\]`"),
        ({"train": {"audio": ["a.wav"]}}, "a dict as `train`"),
        ({"train": [{"text": "low"}]}, r"train\[0\]: No key holds audio"),
        ({"train": [{"audio": CLIP}]}, "no rate"),
        ({"train": [{"audio": CLIP, "sampling_rate": 16}]}, "sample rate of 16"),
        ({"train": [{"audio": "a.wav", "text": ["low"]}]}, "a list as the text"),
        ({"dev": [{"audio": "a.wav"}, "b.wav"]}, r"dev\[1\]: Cannot use the str 'b.wav' as a row"),
        ({"out": None}, "None as `out`"),
        ({"weights": "12"}, "the str '12' as `weights`"),
        ({"cpu_procs": "2"}, "the str '2' as `cpu_procs`"),
        ({"overwrite": "no"}, "True or False"),
        ({"callbacks": "print"}, "the str 'print' as a callback"),
        ({"callbacks": lambda step, metrics: None}, r"takes \(step, metrics\) as a callback"),
        ({"callbacks": asyncio.sleep}, "an async function"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_run(tmp_path, changes, message):
    call = {"recipe": "las-tiny", "train": [{"audio": "a.wav"}], "out": tmp_path / "run"} | changes
    with pytest.raises(descant.DescantError, match=message):
        descant.train(**call)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("preset", recipes.preset_names())
def test_the_outline_takes_every_setting_of_a_preset(preset):
    values = Recipe.check(recipes.resolve(preset), preset).values()
    check_outline(values, values["task"], preset)
    with pytest.raises(descant.DescantError, match=r"Did you mean optimiser\.lr"):
        check_outline(values | {"optimizer": {"lr": 1}}, values["task"], preset)


def test_a_bad_setting_is_refused_without_importing_torch_or_numpy(tmp_path):
    code = """
import sys, descant
try:
    descant.train("conformer", "model.conformer.layers=-1", train="train.jsonl", out="run")
except descant.DescantError as error:
    print(error.problem, "torch" in sys.modules or "numpy" in sys.modules)
"""
    printed = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True).stdout
    assert "model.conformer.layers is invalid" in printed and printed.endswith("False\n")


def test_dir_lists_the_public_names_and_each_exists():
    assert {"train", "Transcript", "DescantError"} < set(dir(descant)) and "TYPE_CHECKING" not in dir(descant)
    assert [getattr(descant, name).__name__ for name in descant.__all__] == descant.__all__
