"""`descant info`, and `plan --init`."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from untrained import ECAPA, command, recogniser, store

import descant
from descant import recipes
from descant.api.planning import plan

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize("run", sorted(path.parent for path in STORED.glob("*/run.json")), ids=lambda path: path.name)
def test_a_paused_run_of_each_stored_format(run, capsys):
    facts = json.loads(command(capsys, "info", run, "--json").out)
    assert facts["parameters"] == sum(each.numel() for each in descant.load(run, device="cpu").task.model.parameters())
    assert facts["kind"] == ("speaker model" if "ecapa" in run.name else "speech recogniser")
    assert (facts["run"]["state"], facts["training"]["step"]) == ("not finished", 2)
    assert facts["settings"]["train"]["exact"] is True
    assert "not finished, 2 of" in command(capsys, "info", run).out


def test_a_finished_run_and_a_copy_of_its_model_have_the_same_figures(undisturbed_ecapa, tmp_path, capsys):
    facts = descant.info(undisturbed_ecapa.out)
    assert facts["training"]["dev"] == pytest.approx(undisturbed_ecapa.logged("dev")[16], abs=1e-4)
    assert facts["run"]["state"] == "finished" and facts["training"]["data"]["utterances"] == 60
    assert descant.info(undisturbed_ecapa.checkpoint(12))["training"]["dev_step"] == 8
    copy = shutil.copytree(undisturbed_ecapa.out / "model", tmp_path / "copy")
    assert descant.info(copy)["training"] == facts["training"]
    shutil.copy(store(tmp_path / "other", "ecapa-tiny", ECAPA) / "weights.safetensors", copy)
    assert "not recorded" in command(capsys, "info", copy).out, "the card is that of other weights"


def test_a_run_without_a_checkpoint_and_an_arpa_file(tmp_path, capsys):
    run = shutil.copytree(STORED / "format-2-las", tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints"))
    assert "no checkpoint yet" in command(capsys, "info", run).out
    (arpa := tmp_path / "lm.arpa").write_text("\\data\\\r\nngram 1=12\r\nngram 2=30\r\n", "utf-16")
    assert descant.info(arpa)["ngrams"] == [12, 30]
    assert "is not a model" in command(capsys, "info", run / "metrics.jsonl", status=2).err
    assert "Did you mean zipformer-tiny?" in command(capsys, "info", "zipformer-tinny", status=2).err


def test_a_users_code_is_not_imported(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("unasked.py").write_text("raise SystemExit('imported')")
    settings = recogniser(tmp_path / "model") / "settings.yaml"
    settings.write_text(settings.read_text().replace("task: recognition", "task: unasked:Task"))
    Path("recipe.yaml").write_text("extends: las-tiny\nmodel: {encoder: 'unasked:Encoder'}")
    assert "unasked:Task" in command(capsys, "info", "model").out
    assert "unasked:Encoder" in command(capsys, "info", "recipe.yaml").out
    command(capsys, "export", "model", "--out", "model.descant")
    assert "--trust-task" in command(capsys, "transcribe", "model.descant", "a.wav", status=2).err
    assert "unasked" not in sys.modules


def test_presets_are_listed_and_have_their_published_size(capsys):
    assert [line.split()[0] for line in command(capsys, "info").out.splitlines()] == recipes.preset_names()
    assert round(descant.info("zipformer-s")["parameters"] / 1e6, 1) == 23.3
    assert round(descant.info("xvector")["parameters"] / 1e6, 1) == 4.2
    assert "Needs --init" in command(capsys, "info", "whisper").out
    assert descant.info("lm-lstm")["settings"]["train"]["log_every"], "with the defaults"


def test_plan_is_that_of_fine_tuning_with_init(tones, tmp_path, capsys):
    settings = ["model.recurrent.front=vgg", "features.sample_rate=8000", "features.mel_bins=20"]
    model, data = recogniser(tmp_path / "model", *settings), tones / "train.jsonl"
    planned = json.loads(command(capsys, "plan", "las-tiny", "--train", data, "--init", model, "--json").out)
    length = recipes.resolve("las-tiny", init={"task": "recognition"})["train"]["max_steps"]
    assert planned == plan("las-tiny", [*settings, f"train.max_steps={length}"], train=data)
    assert planned["total_steps"] != plan("las-tiny", train=data)["total_steps"]
    arguments = (
        "plan",
        "las-tiny",
        "finetune.vocabulary=same",
        "--train",
        data,
        "--init",
        store(tmp_path / "voices", "ecapa-tiny", ECAPA),
    )
    assert "cannot be kept" in command(capsys, *arguments, status=2).err
