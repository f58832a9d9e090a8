import json
from pathlib import Path

import pytest
import soundfile
from small_recognisers import sweep
from untrained import CAUSAL, command, recogniser

import descant
from descant.inference.recordings import find_recordings, output_paths


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return recogniser(tmp_path_factory.mktemp("causal") / "model", *CAUSAL)


@pytest.fixture(autouse=True)
def recordings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, name in enumerate(["in/b.WAV", "in/a/z.flac", "in/.hidden.wav", "in/.git/x.wav", "other/b.wav"]):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(name, sweep(9000 + 999 * number, 300, 1000 * number), 16000)
    Path("in/b.txt").write_text("mine")


def test_folders_are_walked_in_order_and_once():
    Path("in/a/loop").symlink_to("..")
    Path("in/link").symlink_to("../other")
    Path("empty").mkdir()
    found = find_recordings(["other/b.wav", "in", "empty", "./absent.wav"])
    names = ["other/b.wav", "in/a/z.flac", "in/b.WAV", "in/link/b.wav", "empty", "./absent.wav"]
    assert [path for path, _ in found] == names
    assert [path for path, error in found if error] == ["empty"]


@pytest.mark.parametrize(
    ("inputs", "names"),
    [
        (["in"], ["a/z.srt", "b.srt"]),
        (["in/b.WAV", "./in/b.WAV"], ["b.srt", "b.srt"]),
        (["in/b.WAV", "in/../other/b.wav"], ["in/b.srt", "other/b.srt"]),
        (["b.wav", "B.mp3", "b.wav.mp3"], ["b.wav.srt", "B.mp3.srt", "b.wav.mp3.srt"]),
    ],
)
def test_output_names_never_clash(inputs, names):
    targets = output_paths(inputs, [path for path, _ in find_recordings(inputs)], Path("out"), ".srt")
    assert list(targets.values()) == [Path("out", name) for name in names]


@pytest.mark.parametrize("mode", [[], ["--stream"]])
def test_a_bad_file_has_its_line_and_stops_no_other(model, capsys, mode):
    Path("in/a/broken.mp3").write_text("no audio")
    printed = command(capsys, "transcribe", model, "in", "--json", *mode, status=2)
    broken, *lines = map(json.loads, printed.out.splitlines())
    assert broken["audio"] == "in/a/broken.mp3"
    assert broken["error"] in printed.err
    loaded = descant.load(model)
    expected = [(path, loaded.transcribe(path).text) for path in ("in/a/z.flac", "in/b.WAV")]
    assert [(line["audio"], line["text"]) for line in lines] == expected


def test_a_fault_of_many_files_is_shown_once_and_json_keeps_each(model, capsys):
    for number in range(50):
        Path(f"in/empty {number}.wav").touch()
    printed = command(capsys, "transcribe", model, "in", "--json", status=2)
    assert printed.err.count("is empty") == 1 and "occurs 50 times" in printed.err
    assert sum("error" in json.loads(line) for line in printed.out.splitlines()) == 50


def test_a_folder_always_names_its_files(model, capsys):
    text = command(capsys, "transcribe", model, "other/b.wav").out
    assert command(capsys, "transcribe", model, "other").out == f"other/b.wav\t{text}"


def test_subtitles_go_to_standard_output_or_to_files(model, capsys):
    alone = command(capsys, "transcribe", model, "in/b.WAV", "--format", "VTT").out
    assert alone.startswith("WEBVTT\n\n00:00:00.")
    assert "--out" in command(capsys, "transcribe", model, "in", "--format", "vtt", status=2).err
    assert "Both" in command(capsys, "transcribe", model, "in", "--format", "vtt", "--json", status=2).err
    assert command(capsys, "transcribe", model, "in", "--format", "vtt", "--out", "o").out == "o/a/z.vtt\no/b.vtt\n"
    assert Path("o/b.vtt").read_text() == alone


def test_files_are_replaced_only_on_request(model, capsys):
    assert "in/b.txt" in command(capsys, "transcribe", model, "in", "--out", "in", status=2).err
    assert (Path("in/b.txt").read_text(), Path("in/a/z.txt").exists()) == ("mine", False)
    command(capsys, "transcribe", model, "in", "--out", "in", "--overwrite")
    assert Path("in/b.txt").read_text() == f"{descant.load(model).transcribe('in/b.WAV')}\n"


def test_results_come_before_all_files_are_opened(model):
    loaded, paths = descant.load(model), iter(["in/b.WAV"] * 2000)
    loaded.predict = lambda utterances: [utterance.id for utterance in utterances]
    assert next(loaded.transcribe_each(paths)) == "in/b.WAV"
    assert len(list(paths)) > 1000


def test_a_model_that_cannot_stream_is_refused_once(tmp_path, capsys):
    printed = command(capsys, "transcribe", recogniser(tmp_path / "model"), "in", "--stream", status=2)
    assert (printed.out, printed.err.count("not causal")) == ("", 1)
