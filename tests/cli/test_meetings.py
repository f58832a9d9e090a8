"""`enrol`, `identify`, `diarise`, and what `evaluate` and `transcribe` do with speaker turns."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from untrained import ECAPA, command, recogniser, store

import descant
from descant.data.audio import resample
from descant.errors import DescantError
from descant.inference.voices import Voices
from descant.transcripts.rttm import read_rttm

CLIPS = {"Ann Lee": "118", "bob": "3664", "cy": "5789"}


@pytest.fixture(scope="module")
def originals(shared, tmp_path_factory):
    """Real speech, and models with random weights, whose embeddings only tell one clip from another."""
    folder, clips = tmp_path_factory.mktemp("meetings"), []
    for name, speaker in CLIPS.items():
        clips.append(soundfile.read(min((shared / "data/librispeech/audio" / speaker).iterdir()), 40000)[0])
        (folder / "people" / name).mkdir(parents=True)
        soundfile.write(folder / "people" / name / "a.wav", clips[-1], 16000)
    soundfile.write(folder / "my talk.wav", np.concatenate([clips[0], np.zeros(32000), clips[1]]), 16000)
    soundfile.write(folder / "silence.wav", np.zeros(16000), 16000)
    store(folder / "model", "ecapa-tiny", ECAPA)
    store(folder / "other", "ecapa-tiny", [*ECAPA, "model.attention_dim=8"])
    recogniser(folder / "asr", "model.recurrent.layers=1", "loss.ctc=1", "loss.attention=0")
    descant.load(folder / "model").enrol(folder / "people").save(folder / "voices.npz")
    return folder


@pytest.fixture(autouse=True)
def here(originals, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(originals, tmp_path / "here"))


def test_enrolled_people_are_named_and_a_bad_file_stops_no_other(capsys):
    command(capsys, "enrol", "model", "people", "--out", "new.npz")
    asked = "identify", "model", "gone.wav", "people", "--voices", "new.npz"
    printed = command(capsys, *asked, status=2)
    assert [line.split("\t")[1] for line in printed.out.splitlines()] == list(CLIPS) and "gone.wav" in printed.err
    last = json.loads(command(capsys, *asked, "--json", "--threshold", "1", status=2).out.splitlines()[-1])
    assert (last["speaker"], last["nearest"], last["score"]) == (None, "cy", pytest.approx(1))


def test_arrays_enrol_as_files_do_and_a_stranger_is_unknown():
    model = descant.load("model")
    clips = {name: soundfile.read(f"people/{name}/a.wav", dtype="int16")[0] for name in CLIPS}
    voices = model.enrol(clips | {"bob": [clips["bob"]], "cy": "people/cy/a.wav"})
    np.testing.assert_allclose(voices.voiceprints, Voices.load("voices.npz").voiceprints, atol=1e-5)
    assert model.identify(clips["bob"], voices).speaker == "bob"
    assert model.identify(np.sin(np.arange(16000) ** 1.2), voices).speaker is None
    assert model.identify("silence.wav", voices, threshold=-1).speaker is None
    shutil.copy("silence.wav", "people/bob")
    with pytest.raises(DescantError, match="'bob/silence': it is silent"):
        model.enrol("people")
    for people in {}, {"a": []}, {"unknown": clips["cy"]}, {"a b": clips["cy"], "a_b": clips["cy"]}, [clips["cy"]]:
        with pytest.raises(DescantError):
            model.enrol(people)


def test_steady_noise_is_not_enrolled_from_a_folder_or_a_list():
    soundfile.write("people/bob/hiss.wav", np.random.default_rng(0).normal(0, 0.02, 32000), 16000)
    for people in "people", {"bob": ["people/bob/hiss.wav"]}:
        with pytest.raises(DescantError, match=r"hiss.*only a steady sound"):
            descant.load("model").enrol(people)


def test_voices_of_another_model_or_format_are_refused(capsys):
    stored = dict(np.load("voices.npz"))
    np.savez("newer.npz", **stored | {"descant_voices_format": 2})
    np.savez("pickled.npz", **stored | {"names": np.array(list(CLIPS), object)})
    np.savez("vectors.npz", a=np.zeros(3))
    causes = {"newer.npz": "Upgrade", "pickled.npz": "damaged", "vectors.npz": "does not hold", "no.npz": "Cannot read"}
    for name, cause in causes.items():
        assert cause in command(capsys, "identify", "model", "people", "--voices", name, status=2).err
    for name in "identify", "diarise":
        assert "another model" in command(capsys, name, "other", "my talk.wav", "--voices", "voices.npz", status=2).err


@pytest.mark.parametrize("line", ["embed own people --out new.npz", "verify own people/bob/a.wav people/cy/a.wav"])
def test_an_encoder_of_ones_own_needs_trust(capsys, monkeypatch, line):
    store(Path("own"), "ecapa-tiny", ["model.encoder=own_encoders:Pooled"])
    monkeypatch.delitem(sys.modules, "own_encoders")
    assert "pass --trust-task" in command(capsys, *line.split(), status=2).err
    command(capsys, *line.split(), "--trust-task")


def test_turns_are_written_named_and_scored(capsys):
    options = "--speakers", "2", "--voices", "voices.npz", "--threshold", "-1"
    command(capsys, "diarize", "model", "my talk.wav", "silence.wav", *options, "--out", "found.rttm")
    ((name, (first, second)),) = read_rttm("found.rttm").items()
    assert name == "my_talk" and {first.speaker, second.speaker} < {"Ann_Lee", "bob", "cy"}
    assert first.start < 0.5 and 2 < first.end < 3 and 4 < second.start < 5 and 6.5 < second.end <= 7

    Path("true.rttm").write_text("SPEAKER my_talk 1 1 1 <NA> <NA> a\nSPEAKER my_talk 1 5 1.5 <NA> <NA> a\n")
    of_file = json.loads(command(capsys, "evaluate", "found.rttm", "true.rttm", "--json").out)
    assert (of_file["confusion"], of_file["collar"], of_file["overlap"]) == (pytest.approx(100 / 3), 0.25, "scored")
    for where in ["true.rttm"], ["my talk.wav", "--rttm", "true.rttm"]:
        assert json.loads(command(capsys, "evaluate", "model", *where, "--speakers", "2", "--json").out) == of_file
    Path("meetings").mkdir()
    for name in "true.rttm", "my talk.wav":
        shutil.copy(name, "meetings")
    assert json.loads(command(capsys, "evaluate", "model", "meetings", "--speakers", "2", "--json").out) == of_file
    Path("a.uem").write_text("my_talk 1 5 6\n")
    lines = command(capsys, "evaluate", "found.rttm", "true.rttm", "--uem", "a.uem", "--skip-overlap", "--collar", "0")
    figures = dict(map(str.split, lines.out.splitlines()))
    assert [figures[name] for name in ("der", "collar", "overlap")] == ["0.00", "0.00", "skipped"]


def test_audio_of_another_name_is_scored_with_a_warning(caplog):
    Path("true.rttm").write_text("SPEAKER talk 1 0 1 <NA> <NA> a\n")
    assert descant.load("model").evaluate_diarisation("silence.wav", "true.rttm")["missed"] == 100
    assert "silence.wav is scored as the recording talk" in caplog.text


def test_its_own_turns_are_replaced_but_a_reference_is_not(capsys):
    arguments = "diarise", "model", "people/bob/a.wav", "--out"
    command(capsys, *arguments, "found.rttm")
    command(capsys, *arguments, "found.rttm")
    shutil.copy("found.rttm", "true.rttm")
    assert "--overwrite" in command(capsys, *arguments, "true.rttm", status=2).err


def test_samples_at_any_rate_are_diarised_as_their_file_is():
    model, (samples, rate) = descant.load("model"), soundfile.read("my talk.wav")
    of_file = model.diarise("my talk.wav", speakers=1)
    assert model.diarise(samples, speakers=1) == of_file and of_file.speakers == ["speaker_1"]
    faster = model.diarize(resample(samples, rate, 44100), 44100, speakers=1)
    assert [turn.end for turn in faster.turns] == pytest.approx([turn.end for turn in of_file.turns], abs=0.1)
    assert model.diarise(samples[:0]).turns == model.diarise(samples[:100]).turns == []


def test_words_get_speakers_only_on_request(capsys):
    arguments, option = ("transcribe", "asr", "my talk.wav"), ("--diarise", "model", "--speakers", "2")
    plain, named = (json.loads(command(capsys, *arguments, "--json", *more).out) for more in ((), option))
    speakers = [word.pop("speaker") for word in named["words"]]
    assert named == plain and speakers == sorted(speakers) and {"speaker_1", "speaker_2"} >= set(speakers) != set()
    assert command(capsys, *arguments, *option).out.startswith(f"{speakers[0]}: ")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("diarise asr silence.wav", "not a speaker model"),
        ("diarise model silence.wav --speakers 0", "from 1 to"),
        ("diarise model people", "would be the recording a"),
        ("enrol model people/bob --out new.npz", "has no speaker"),
        ("transcribe asr silence.wav --speakers 2", "needs a speaker model"),
        ("evaluate model people --collar 0", "--collar does not apply"),
        ("evaluate model people --rttm a.rttm --top 3", "--top does not apply"),
        ("evaluate model people --rttm a.rttm", "a.rttm: cannot be read"),
    ],
)
def test_mistakes_are_explained(capsys, line, cause):
    assert cause in command(capsys, *line.split(), status=2).err
