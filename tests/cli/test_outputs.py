"""The one rule for outputs, on every command that writes."""

import os
import shutil
import threading
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import typer
from labelling import UNFILTERED, launch_here
from runs import read_lines, write_corpus, write_lines
from small_corpora import small_an4, tar_of
from untrained import ECAPA, command, recogniser, store
from zipformer_reference import small_model

from descant import api, cli
from descant.demo import first_run, synthetic

MINE = b"a day's work\n"


@dataclass(frozen=True)
class Writer:
    line: str
    """Its words, which end with the option that names the output."""
    out: str
    reads: tuple[str, ...] = ()
    inside: str = ""
    """One of the files that it writes, if the output is a folder."""

    @property
    def file(self):
        return Path(self.out, self.inside)


TRIALS = "evaluate voices dev.jsonl --trials trials.txt"
SCORED = ("dev.jsonl", "dev-1.wav", "trials.txt", "voices/weights.safetensors")
WRITERS = {
    "report": Writer("report run --out", "page.html", ("run/metrics.jsonl", "run/run.json")),
    "embed": Writer("embed voices dev-0.wav clips --out", "vectors.npz", ("dev-0.wav", "clips/a.wav")),
    "enrol": Writer("enrol voices dev.jsonl --out", "people.npz", ("dev.jsonl", "dev-1.wav")),
    "diarise": Writer("diarise voices dev-0.wav --out", "turns.rttm", ("dev-0.wav",)),
    "errors": Writer("evaluate asr kaldi --errors", "errors.txt", ("kaldi/text", "kaldi/wav.scp", "dev-0.wav")),
    "errors-of-a-folder": Writer("evaluate asr clips --errors", "errors.jsonl", ("clips/a.txt", "clips/a.wav")),
    "scores": Writer(f"{TRIALS} --scores", "scores.txt", SCORED),
    "det": Writer(f"{TRIALS} --det", "det.png", SCORED),
    "transcribe": Writer("transcribe asr dev-0.wav --out", "texts", ("dev-0.wav",), "dev-0.txt"),
    "align": Writer("align asr clips --min-score 0 --out", "segments.jsonl", ("clips/a.txt", "clips/a.wav")),
    "label": Writer(f"label asr dev.jsonl clips {UNFILTERED} --out", "labels.jsonl", ("dev.jsonl", "clips/a.wav")),
    "lm": Writer("lm asr dev.jsonl --out", "lm.arpa", ("dev.jsonl",)),
    "export": Writer("export asr --check dev-0.wav --out", "onnx", ("dev-0.wav", "asr/tokens.txt"), "tokens.txt"),
    "import": Writer("import icefall.pt model.heads=2,3,2 --out", "new", ("icefall.pt",), "settings.yaml"),
    "download": Writer("download an4 --from an4.tar.gz --no-checksum --out", "new", ("an4.tar.gz",), "train.jsonl"),
    "doctor": Writer("doctor --benchmark --out", "benchmark.json"),
    "train": Writer("train las-tiny --train dev.jsonl --out", "new", ("dev.jsonl",), "run.json"),
    "demo": Writer("demo --out", "mine", (), "corpus/train.jsonl"),
}


@pytest.fixture(scope="module")
def originals(tmp_path_factory, undisturbed_toy):
    folder = tmp_path_factory.mktemp("outputs")
    lines = read_lines(write_corpus(folder, "dev", 4))
    recogniser(folder / "asr", "model.recurrent.layers=1", "loss.ctc=1", "loss.attention=0")
    store(folder / "voices", "ecapa-tiny", ECAPA)
    shutil.copytree(undisturbed_toy.out, folder / "run")
    (folder / "trials.txt").write_text("1 dev-0.wav dev-3.wav\n0 dev-0.wav dev-1.wav\n")
    for name in "kaldi", "clips":
        (folder / name).mkdir()
    (folder / "kaldi/wav.scp").write_text("".join(f"{line['id']} {line['audio_filepath']}\n" for line in lines))
    (folder / "kaldi/text").write_text("".join(f"{line['id']} {line['text']}\n" for line in lines))
    shutil.copy(folder / "dev-0.wav", folder / "clips/a.wav")
    (folder / "clips/a.txt").write_text("low")
    (folder / "an4.tar.gz").write_bytes(tar_of(small_an4()))
    torch.save({"model": small_model().state_dict()}, folder / "icefall.pt")
    return folder


@pytest.fixture
def here(originals, tmp_path, monkeypatch):
    """The current folder, with all that the commands read. What takes long, and has tests of its own, is left out."""

    def train(job, arguments, request, answer):
        Path(arguments["out"]).mkdir(parents=True, exist_ok=True)
        api.RunFolder(Path(arguments["out"])).record.write_bytes((originals / "run/run.json").read_bytes())

    def speak(folder):
        line = {"audio_filepath": "audio/train-00000.wav", "text": "red", "speaker": "en+m1"}
        return SimpleNamespace(train=write_lines(folder / "train.jsonl", [line]), dev=None)

    monkeypatch.setattr(api, "launch", train)
    monkeypatch.setattr("descant.api.doctor.launch", lambda *_: None)
    monkeypatch.setattr("descant.api.labelling.launch", launch_here)
    monkeypatch.setattr(first_run, "make_corpus", speak)
    monkeypatch.chdir(shutil.copytree(originals, tmp_path / "here"))
    return Path.cwd()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def refusal(capsys, *arguments):
    """The message, once it is clear that nothing was written."""
    before = contents(Path.cwd())
    message = command(capsys, *arguments, status=2).err
    assert contents(Path.cwd()) == before
    return message


@pytest.mark.parametrize("name", WRITERS)
def test_every_command_that_writes_keeps_to_one_rule(name, here, capsys):
    writer = WRITERS[name]
    arguments, file = [*writer.line.split(), writer.out], writer.file
    file.parent.mkdir(parents=True, exist_ok=True)
    models_own = ("run/model/weights.safetensors", "asr/settings.yaml", "run/checkpoints/step-00000020/state.json")
    for protected in (*writer.reads, *models_own):
        if not writer.inside and name != "det":
            assert "Choose another name." in refusal(capsys, *arguments[:-1], protected, "--overwrite")
        for link in (os.symlink, os.link) if protected in writer.reads else (os.symlink,):
            link(here / protected, file)
            assert "Choose another name." in refusal(capsys, *arguments, "--overwrite"), protected
            file.unlink()

    file.write_bytes(MINE)
    assert "--overwrite" in refusal(capsys, *arguments)
    elsewhere = file.rename(here / "elsewhere")
    file.symlink_to(elsewhere)
    assert "--overwrite" in refusal(capsys, *arguments)
    command(capsys, *arguments, "--overwrite")
    assert file.is_symlink() and elsewhere.read_bytes() != MINE

    os.utime(elsewhere, (0, 0))
    command(capsys, *arguments)
    assert file.is_symlink() and elsewhere.stat().st_mtime, "its own output needs no --overwrite"


def test_no_command_that_writes_is_left_out():
    commands = typer.main.get_command(cli.app).commands
    writing = {
        name for name, each in commands.items() if {"out", "overwrite"} & {option.name for option in each.params}
    }
    assert writing - {"enroll", "diarize"} == {writer.line.split()[0] for writer in WRITERS.values()}


def test_an_output_of_another_kind_is_not_the_commands_own(here, capsys):
    command(capsys, *TRIALS.split(), "--scores", "scores.txt")
    assert "--overwrite" in refusal(capsys, "evaluate", "asr", "dev.jsonl", "--errors", "scores.txt")
    np.savez("mine.npz", vector=np.zeros(3, np.float32))
    assert "--overwrite" in refusal(capsys, "embed", "voices", "dev-0.wav", "--out", "mine.npz")
    assert "two outputs" in refusal(capsys, *TRIALS.split(), "--scores", "both.png", "--det", "both.png")


@pytest.mark.parametrize("name", ["det.svg", "det.pdf"])
def test_a_plot_of_any_format_replaces_an_earlier_one(here, capsys, name):
    command(capsys, *TRIALS.split(), "--det", name)
    os.utime(name, (0, 0))
    command(capsys, *TRIALS.split(), "--det", name)
    assert Path(name).stat().st_mtime


def test_a_glob_after_out_does_not_turn_a_recording_into_an_archive(here, capsys):
    assert "--overwrite" in refusal(capsys, "embed", "voices", "--out", *sorted(here.glob("dev-*.wav")))


def test_a_corrected_transcript_and_a_reference_are_the_users(here, capsys):
    assert "--overwrite" in refusal(capsys, "transcribe", "asr", "clips", "--out", "clips")
    arguments = "transcribe", "asr", "dev-0.wav", "--out", "texts"
    command(capsys, *arguments)
    Path("texts/dev-0.txt").write_bytes(MINE)
    assert "--overwrite" in refusal(capsys, *arguments)


def test_a_pipe_is_written_to_and_stays_a_pipe(here, capsys):
    os.mkfifo("pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(Path("pipe").read_text()), daemon=True)
    reader.start()
    command(capsys, *TRIALS.split(), "--scores", "pipe")
    reader.join()
    assert Path("pipe").is_fifo() and len(received[0].splitlines()) == 2


def test_no_folder_is_written_over_a_model_or_a_runs_own(here, capsys):
    for name in "train", "export", "import":
        for out in "run/model", "run/checkpoints", "run/checkpoints/step-00000020", "asr":
            assert "Choose another name." in refusal(capsys, *WRITERS[name].line.split(), out, "--overwrite")
    assert "inside the model" in refusal(capsys, *WRITERS["train"].line.split(), "run/model/next")


def test_a_folder_for_a_file_and_a_missing_folder_have_their_own_remedies(here, capsys):
    assert "that is a folder" in refusal(capsys, "report", "run", "--out", ".")
    for writer in (writer for writer in WRITERS.values() if not writer.inside):
        message = refusal(capsys, *writer.line.split(), f"absent/{writer.out}")
        assert "does not exist" in message and "Free some space" not in message


def test_the_demo_takes_its_real_corpus_for_its_own(here, capsys, monkeypatch):
    corpus = synthetic.make_corpus(here / "mine/corpus", train_utterances=2, test_utterances=1)
    monkeypatch.setattr(first_run, "make_corpus", lambda folder: corpus)
    command(capsys, "demo", "--out", "mine")
    assert (here / "mine/run/run.json").exists()


def test_a_users_folder_beside_a_model_is_not_the_models(here, capsys):
    (here / "asr/texts").mkdir()
    (text := here / "asr/texts/dev-0.txt").write_bytes(MINE)
    command(capsys, "transcribe", "asr", "dev-0.wav", "--out", "asr/texts", "--overwrite")
    assert text.read_bytes() != MINE
    command(capsys, *WRITERS["train"].line.split(), "asr/tuned")
    command(capsys, *WRITERS["train"].line.split(), shutil.copytree("asr/tuned", "run/model/begun"))


def test_a_file_in_the_place_of_the_checkpoints_is_found_before_training(here, capsys):
    Path("checkpoints").write_bytes(MINE)
    assert "for a folder" in refusal(capsys, *WRITERS["train"].line.split(), ".", "--overwrite")
