import json
import shutil

import numpy as np
import pytest
import soundfile
from runs import descant, read_lines, write_lines
from safetensors.torch import load

import descant as api
from descant.errors import DescantError
from descant.scoring.detection import Tradeoff
from descant.tasks.task import Progress


def test_weights_and_statistics_are_the_same_bytes_on_1_2_and_3_processes_and_after_a_pause(
    ecapa, undisturbed_ecapa, tmp_path
):
    ecapa.run(3)
    assert ecapa.weights == undisturbed_ecapa.weights
    ecapa.out = tmp_path / "paused"
    ecapa.run(2, "train.stop_at=11")
    ecapa.run(2)
    assert ecapa.weights == undisturbed_ecapa.weights
    assert ecapa.logged("dev") == undisturbed_ecapa.logged("dev")
    weights = load(ecapa.weights)
    assert weights["encoder.first.norm.num_batches_tracked"] == 16 and weights["encoder.first.norm.running_mean"].any()
    assert weights["whitening.mean"].any()
    assert len(weights["classifier.weight"]) == 3 * 2, "each speaker at each speed"


def test_verify_gives_the_score_of_the_dev_trial_and_decides_at_the_threshold(undisturbed_ecapa, tones):
    model = api.load(undisturbed_ecapa.out)
    drawn = model.score_trials(tones / "dev.jsonl")
    assert drawn.figures == pytest.approx(undisturbed_ecapa.logged("dev")[16])
    files = tones / "dev-0.wav", tones / "dev-3.wav"
    score, threshold = drawn.scores[drawn.trials.pairs.tolist().index([0, 3])], drawn.tradeoff.threshold
    found = json.loads(descant("verify", undisturbed_ecapa.out, *files, "--threshold", threshold, "--json").stdout)
    assert found == pytest.approx(
        {"score": score, "same_speaker": bool(score > threshold), "threshold": threshold}, abs=1e-4
    )
    assert model.verify(files[0], files[0]).same_speaker
    assert not model.verify(*files, threshold=1).same_speaker


def test_embed_keys_by_the_path_as_given_and_goes_on_after_a_bad_file(undisturbed_ecapa, tones, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(tones / "dev-1.wav", "file")
    good = [str(tones / "dev-0.wav"), "file", "./file"]
    assert "gone.wav" in descant("embed", undisturbed_ecapa.out, "gone.wav", *good, "--out", "out", status=2).stderr
    model, stored = api.load(undisturbed_ecapa.out), np.load("out")
    assert list(stored) == good
    for path in good:
        np.testing.assert_allclose(stored[path], model.embed(path), atol=1e-4)
    assert "also an input" in descant("embed", undisturbed_ecapa.out, "file", "--out", "file", status=2).stderr


def test_a_long_recording_is_the_mean_of_its_minutes(undisturbed_ecapa, tmp_path):
    model, minute = api.load(undisturbed_ecapa.out), 60 * 16000
    times = np.arange(3 * minute + minute // 2) / 16000
    audio = (8000 * np.sin(times**2 * 40) * np.sin(times * times // 60)).astype(np.int16)
    soundfile.write(tmp_path / "long.wav", audio, 16000)
    pieces = [model.embed(audio[start : start + minute]) for start in range(0, len(audio), minute)]
    for found in model.embed(tmp_path / "long.wav"), model.embed(audio):
        np.testing.assert_allclose(found, np.average(pieces, 0, [2, 2, 2, 1]), atol=1e-4)


@pytest.fixture
def trials(tmp_path):
    lines = [f"{int((b - a) % 3 == 0)} dev-{a}.wav dev-{b}.wav\n" for a in range(5) for b in range(a + 1, 5)]
    (tmp_path / "trials.txt").write_text("".join(lines))
    return tmp_path / "trials.txt"


def test_evaluate_writes_normalised_scores_and_a_plot(undisturbed_ecapa, tones, trials, tmp_path):
    files = "--scores", tmp_path / "scores.txt", "--det", tmp_path / "det.png", "--cohort", tones / "train.jsonl"
    result = descant("evaluate", undisturbed_ecapa.out, tones / "dev.jsonl", "--trials", trials, *files, "--json")
    labels, *named = zip(*map(str.split, trials.read_text().splitlines()), strict=True)
    *written, scores = zip(*map(str.split, (tmp_path / "scores.txt").read_text().splitlines()), strict=True)
    tradeoff = Tradeoff.of(np.array(scores, float), np.array(labels) == "1")
    assert written == named and np.abs(np.array(scores, float)).max() > 1
    assert json.loads(result.stdout) == pytest.approx(
        {"eer": 100 * tradeoff.eer, "min_dcf": tradeoff.min_dcf(), "trials": 10}
    )
    assert "all of them count" in result.stderr
    assert (tmp_path / "det.png").read_bytes().startswith(b"\x89PNG")


def test_each_recording_of_the_trials_is_embedded_once_and_a_threshold_can_be_stored(
    undisturbed_ecapa, tones, trials, tmp_path, caplog
):
    folder = shutil.copytree(undisturbed_ecapa.out / "model", tmp_path / "model")
    (folder / "model-facts.json").unlink()
    model, rows = api.load(folder), []
    model.task.model.encoder.pooled_norm.register_forward_hook(lambda module, inputs, pooled: rows.append(len(pooled)))
    threshold = model.score_trials(tones / "dev.jsonl", trials).tradeoff.threshold
    assert rows == [5, 5], "one batch, with each of the two normalisations"
    assert model.verify(tones / "dev-0.wav", tones / "dev-1.wav").threshold == 0.25
    model.store_threshold(threshold)
    assert api.load(folder).verify(tones / "dev-0.wav", tones / "dev-1.wav").threshold == threshold


def test_each_kind_of_model_refuses_the_others_work(undisturbed_ecapa, undisturbed_zipformer, tones):
    with pytest.raises(DescantError, match="not a recogniser"):
        api.load(undisturbed_ecapa.out).transcribe(tones / "dev-0.wav")
    with pytest.raises(DescantError, match="not a speaker model"):
        api.load(undisturbed_zipformer.out).embed(tones / "dev-0.wav")


def test_fine_tuning_on_new_speakers_holds_some_out_and_resets_only_the_classifier(
    ecapa, undisturbed_ecapa, tones, tmp_path
):
    lines = [
        line | {"audio_filepath": str(tones / line["audio_filepath"]), "speaker": f"new-{number % 12}"}
        for number, line in enumerate(read_lines(ecapa.train))
    ]
    ecapa.train, ecapa.dev = write_lines(tmp_path / "new.jsonl", lines), None
    messages = ecapa.run(
        1, "--init", undisturbed_ecapa.out, "train.max_steps=2", "finetune.freeze=encoder.first,encoder.blocks"
    )
    assert "Reset, for the new vocabulary: classifier.weight." in messages
    held_out = {line["speaker"] for line in read_lines(ecapa.out / "held_out.jsonl")}
    trained = set(json.loads((ecapa.out / "model" / "speakers.json").read_text())["speakers"])
    assert (len(held_out), len(trained), held_out & trained) == (2, 10, set())
    assert ecapa.logged("dev")[2]["trials"] == 12 * 12 + 2 * (66 - 9), "clips of two speakers; no segment meets itself"
    before, after = load(undisturbed_ecapa.weights), load(ecapa.weights)
    same = {name for name in before if before[name].equal(after[name])}
    assert same == {name for name in before if name.startswith(("encoder.first.", "encoder.blocks."))}


def test_large_margin_fine_tuning_keeps_the_network_and_its_speakers(ecapa, undisturbed_ecapa):
    ecapa.recipe = "ecapa-large-margin"
    messages = ecapa.run(
        1, "--init", undisturbed_ecapa.out, "train.max_steps=1", "augment.speeds=0.9,1.0", "batch.crop_seconds=1"
    )
    assert "Keeping the vocabulary" in messages and "Reset" not in messages
    task = api.load(ecapa.out).task
    assert task.draw(Progress(1, 1000, 1.0), None)[0] == 0.5


def test_the_margin_rises_with_the_run(undisturbed_ecapa):
    task = api.load(undisturbed_ecapa.out).task
    margins = [task.draw(Progress(step, 1000, 1.0), None)[0] for step in (1, 100, 200, 300, 1000)]
    assert margins == pytest.approx([0, 0, 0.075, 0.15, 0.15])
