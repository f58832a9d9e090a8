import json
import shutil

import numpy as np
import pytest
import soundfile
import torch
import yaml
from runs import COLD, descant, read_lines, write_corpus, write_lines
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import descant as api
from descant.errors import DescantError


@pytest.fixture(scope="module")
def initials(tmp_path_factory):
    """Tones labelled with a single letter, which is quickly learned."""
    folder = tmp_path_factory.mktemp("initials")
    for name, count, seed in (("train", 60, 0), ("dev", 7, 1)):
        manifest = write_corpus(folder, name, count, seed=seed)
        write_lines(manifest, [line | {"text": line["text"][0]} for line in read_lines(manifest)])
    return folder


@pytest.fixture(scope="module")
def learned(tones, initials, tmp_path_factory):
    """A small Zipformer that has learned the tones, trained through the Python interface.

    With CTC alone, since a transducer takes long to decide at which moment of a steady tone to speak.
    """
    settings = {
        "train": {"max_steps": 80, "log_every": 20},
        "batch": {"per_step": 1, "seconds": 4},
        "loss": {"transducer": 0},
        "clock": {"start": 50000},
        "schedule": {"warmup_steps": 10},
        "augment": {"masks_after": 1},
        "checkpoint": {"every_steps": 1000},
    }
    out = tmp_path_factory.mktemp("learned") / "run"
    return api.train(
        tones / "zipformer-clean.yaml",
        settings,
        train=initials / "train.jsonl",
        dev=initials / "dev.jsonl",
        out=out,
        cpu_procs=1,
    ).path


@pytest.fixture
def model_copy(learned, tmp_path):
    return shutil.copytree(learned / "model", tmp_path / "model")


def test_help_needs_no_torch():
    program = """
import sys
from descant.cli import app
app(["train", "--help"], standalone_mode=False)
print("torch" in sys.modules)
"""
    shown = descant(prefix=("-c", program)).stdout
    assert "--cpu-procs" in shown
    assert shown.endswith("False\n")


def test_a_cold_start_gives_the_weights_of_a_warm_one(toy, undisturbed_toy):
    toy.run(2, prefix=COLD)
    assert toy.weights == undisturbed_toy.weights


def test_a_run_holds_its_records_and_a_model(learned):
    assert sorted(file.name for file in (learned / "model").iterdir()) == [
        "README.md",
        "model-facts.json",
        "settings.yaml",
        "tokens.txt",
        "training-words.json",
        "weights.safetensors",
    ]
    assert yaml.safe_load((learned / "config.yaml").read_text())["train"]["max_steps"] == 80
    assert json.loads((learned / "run.json").read_text())["starts"][0]["versions"]["torch"] == torch.__version__
    logged = {line["step"]: line["loss"] for line in read_lines(learned / "metrics.jsonl") if "loss" in line}
    events = EventAccumulator(str(learned)).Reload().Scalars("loss")
    assert {event.step: event.value for event in events} == pytest.approx(logged)


def test_evaluate(learned, initials):
    figures = json.loads(descant("evaluate", learned, initials / "dev.jsonl", "--json").stdout)
    released = {"wer": 0, "cer": 0, "cer_no_spaces": 0, "mer": 0, "utterances": 7}
    assert list(figures.items())[:5] == list(released.items())


def test_the_search_can_be_chosen(undisturbed_zipformer, tones):
    run, audio = undisturbed_zipformer.out, tones / "dev-0.wav"
    assert api.load(run, ["search.method=greedy"]).settings.search.method == "greedy"
    assert (
        descant("transcribe", run, audio, "--beam", 9).stdout
        == f"{api.load(run, {'search.beam': 9}).transcribe(audio)}\n"
    )
    assert "search.method is invalid" in descant("transcribe", run, audio, "--search", "best", status=2).stderr
    with pytest.raises(DescantError, match="seed is fixed by training"):
        api.load(run, ["seed=1"])


def test_transcribe_converts_audio_and_goes_on_after_a_bad_file(learned, tones, tmp_path):
    times = np.arange(30000) / 44100
    stereo = 0.3 * np.sin(2 * np.pi * 900 * times)[:, None] + np.random.default_rng(0).normal(0, 0.1, (30000, 2))
    soundfile.write(tmp_path / "stereo.flac", stereo, 44100)
    soundfile.write(tmp_path / "blip.wav", np.zeros(50), 8000)
    files = [tones / "dev-0.wav", tmp_path / "absent.wav", tmp_path / "stereo.flac", tmp_path / "blip.wav"]
    result = descant("transcribe", learned / "model", *files, "--json", status=2)
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(line["audio"], line["text"]) for line in lines] == [
        (str(files[0]), "l"),
        (str(files[1]), ""),
        (str(files[2]), "m"),
        (str(files[3]), ""),
    ]
    (word,) = lines[0]["words"]
    assert 0 <= word["start"] < word["end"] <= 1
    assert 0 < word["confidence"] <= 1
    assert ["error" in line for line in lines] == [False, True, False, False]
    assert "absent.wav" in result.stderr


def test_a_transcript_does_not_depend_on_its_batch(learned, tones, tmp_path):
    soundfile.write(tmp_path / "loud.wav", np.random.default_rng(0).uniform(-1, 1, 160000), 16000)
    model = api.load(learned)
    alone = model.transcribe(tones / "dev-2.wav")
    assert model.transcribe_files([tmp_path / "loud.wav", tones / "dev-2.wav"])[1] == alone
    assert model.transcribe(soundfile.read(tones / "dev-2.wav", dtype="int16")[0]) == alone
    features = torch.randn(2, 90, 80)
    encoded, lengths = model.encode(features, torch.tensor([90, 40]))
    assert lengths.tolist() == [21, 8]
    torch.testing.assert_close(
        encoded[1:, :8], model.encode(features[1:, :40], torch.tensor([40]))[0], atol=1e-5, rtol=1e-5
    )


@pytest.mark.parametrize("samples", [np.zeros((3, 4, 800)), np.full(800, np.nan), np.zeros(800, complex)])
def test_samples_that_cannot_be_transcribed_are_refused(learned, samples):
    with pytest.raises(DescantError, match="Cannot use"):
        api.load(learned).transcribe(samples)


def test_a_score_never_leaves_out_unreadable_utterances(learned, tones, tmp_path):
    lines = [line | {"audio_filepath": str(tones / line["audio_filepath"])} for line in read_lines(tones / "dev.jsonl")]
    lines[3]["audio_filepath"] += ".gone"
    with pytest.raises(DescantError, match=r"(?s)1 of the 7 .*'dev-3'"):
        api.load(learned).evaluate(write_lines(tmp_path / "dev.jsonl", lines))


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        (
            "tokens.txt",
            lambda text: text.replace("l ", "L ").replace("m ", "l ").replace("L ", "m "),
            "vocabulary: was 7 tokens",
        ),
        ("tokens.txt", lambda text: text + "z 7\n", "is now 8 tokens"),
        (
            "settings.yaml",
            lambda text: text.replace("joiner_dim: 16", "joiner_dim: 32"),
            "model.joiner_dim: was 16, is now 32",
        ),
        ("settings.yaml", lambda text: text.replace("format: 1", "format: 2"), "Upgrade descant"),
        ("settings.yaml", lambda text: text.replace("task: recognition", "task: unknown:Task"), "--trust-task"),
        ("weights.safetensors", lambda text: text[:5000], "missing or damaged"),
    ],
)
def test_a_model_whose_parts_do_not_match_is_explained(model_copy, file, change, message):
    (model_copy / file).write_bytes(change((model_copy / file).read_bytes().decode("latin-1")).encode("latin-1"))
    with pytest.raises(DescantError) as raised:
        api.load(model_copy)
    assert message in str(raised.value)


def test_a_model_and_its_checkpoints_name_no_device(learned, monkeypatch):
    monkeypatch.setattr(torch.cuda, "_lazy_init", pytest.fail)
    checkpoint = next((learned / "checkpoints").iterdir())
    assert {tensor.device.type for tensor in load_file(checkpoint / "state.safetensors").values()} == {"cpu"}
    assert {parameter.device.type for parameter in api.load(checkpoint, device="cpu").task.model.parameters()} == {
        "cpu"
    }


def test_plan_reads_no_audio_and_lowers_the_batch_for_a_small_corpus(tones, tmp_path):
    lines = read_lines(tones / "train.jsonl")
    lines[0]["duration"] = 99
    result = descant(
        "plan", "zipformer-tiny", "batch.per_step=1", "--train", write_lines(tmp_path / "m.jsonl", lines), "--json"
    )
    plan = json.loads(result.stdout)
    assert (plan["utterances"], plan["excluded"]) == (59, 1)
    assert plan["steps"] >= plan["shapes"] >= 1
    assert f"lowered from 20 to {plan['batch_seconds']:g}" in result.stderr


def test_data_list_and_check_keep_text_as_text(tones, tmp_path):
    line = {"id": "007\x1b[2J", "audio_filepath": str(tones / "dev-0.wav"), "text": "오늘 [red]\x9b", "speaker": "null"}
    manifest = write_lines(
        tmp_path / "m.jsonl", [line, line | {"id": "b\x1b", "audio_filepath": "absent.wav", "duration": 1}]
    )
    listed, checked = descant("data", "list", manifest).stdout, descant("data", "check", manifest, status=2).stdout
    assert json.loads(listed.splitlines()[0]) == line | {
        "offset": 0,
        "duration": soundfile.info(tones / "dev-0.wav").duration,
    }
    assert "1 error, " in checked
    assert not {"\x1b", "\x9b"} & set(listed + checked)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train.epoch=1"], "Did you mean train.epochs?"),
        (["--gpus", "0"], "Both --gpus and --cpu-procs"),
        (["--dev", "absent.jsonl"], "does not exist"),
        (["--init", "."], "holds no model"),
    ],
)
def test_a_mistake_ends_with_a_short_message_and_status_2(toy, arguments, message):
    assert message in toy.run(2, *arguments, status=2)
    assert not (toy.out / "checkpoints").exists()


def test_results_are_utf8_in_any_locale(tmp_path):
    manifest = write_lines(tmp_path / "a.jsonl", [{"audio_filepath": "a.wav", "duration": 1, "text": "café 你好"}])
    ascii_locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    assert '"café 你好"' in descant("data", "list", manifest, env=ascii_locale, prefix=COLD).stdout
