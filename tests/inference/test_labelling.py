"""Audio without text to a model-labelled manifest."""

import fcntl
import os
import shutil
import signal
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import soundfile
from labelling import UNFILTERED, launch_here
from runs import descant as run_command
from runs import finish, read_lines, start, wait_until, write_lines
from small_recognisers import sweep
from small_wav2vec2 import save_wav2vec2
from untrained import command, recogniser

import descant
from descant.data.audio import read_audio, whole_file
from descant.data.audio.long_cutting import cut, without_overlaps
from descant.data.index import Index
from descant.errors import DescantError
from descant.inference.labelling import parts
from descant.inference.labelling.filters import Filters, score_of
from descant.inference.labelling.labeller import Labeller
from descant.transcripts.transcript import Transcript, Word

RATE = 16000
CTC = "model.recurrent.layers=1", "loss.ctc=1", "loss.attention=0"
KEEP_ALL = {"min_score": 0, "min_words_per_second": 0, "max_words_per_second": 1000, "max_repeats": 0}
SMALL_PARTS = {f"{parts.__name__}.PART_SECONDS": 12.0, f"{parts.__name__}.BORDER_REACH": 0.2}
BURSTS = [(1 + 2.5 * number, 2.2 + 2.5 * number) for number in range(16)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return recogniser(tmp_path_factory.mktemp("labelling") / "model", *CTC)


@pytest.fixture
def audio(tmp_path, monkeypatch):
    """A folder with two clips, and a long recording of `BURSTS` at another rate. Parts are short, and run in here."""
    for name, value in SMALL_PARTS.items():
        monkeypatch.setattr(name, value)
    monkeypatch.setattr("descant.api.labelling.launch", launch_here)
    monkeypatch.chdir(tmp_path)
    Path("audio").mkdir()
    for name, top in {"a": 3000, "b": 7000}.items():
        soundfile.write(f"audio/{name}.wav", sweep(RATE, 100, top), RATE)
    long = 1e-4 * np.random.default_rng(0).standard_normal(41 * 8000)
    for number, (begins, _) in enumerate(BURSTS):
        long[round(begins * 8000) :][:9600] += sweep(9600, 200, 3000 + 250 * number)
    soundfile.write("audio/long.flac", long, 8000)
    return Path("audio")


def label(model, audio, *overrides, **options):
    return descant.label(model, audio, overrides, **{"out": "out.jsonl"} | KEEP_ALL | options)


@pytest.fixture
def heard(monkeypatch):
    """The durations of the pieces that get transcribed."""
    durations, transcribe = [], Labeller._transcribe

    def noting(self, pieces):
        durations.extend(piece.duration for piece in pieces)
        return transcribe(self, pieces)

    monkeypatch.setattr(Labeller, "_transcribe", noting)
    return durations


def test_clips_stay_whole_and_each_sound_of_a_long_recording_is_one_piece_with_its_own_text(model, audio):
    labels = label(model, audio)
    rows, loaded = list(Index.open(Path(labels))), descant.load(model)
    assert [(row.id, row.offset, row.duration) for row in rows[:2]] == [("audio/a.wav", 0, 1), ("audio/b.wav", 0, 1)]
    for row, (begins, ends) in zip(rows[2:], BURSTS, strict=True):
        assert begins - 0.4 < row.offset <= begins and ends <= row.offset + row.duration < ends + 0.4
    for row, line in zip(rows[:2], read_lines(labels.path), strict=False):
        alone = loaded.transcribe(read_audio(row, RATE))
        assert row.text == alone.text.strip() and line["score"] == pytest.approx(score_of(alone), abs=1e-3)
    assert (labels.finished, labels.kept, labels.unreadable) == (True, 18, [])
    assert labels.seconds == pytest.approx(sum(row.duration for row in rows), abs=0.01)
    assert sorted(map(str, Path().iterdir())) == ["audio", "out.jsonl"]


def test_a_manifest_keeps_its_segments_channels_and_speakers_but_not_its_text(model, audio):
    long, rate = soundfile.read(audio / "long.flac")
    soundfile.write("call.wav", np.stack([0 * long, long], 1), rate)
    row = {"audio_filepath": "call.wav", "offset": 5.5, "duration": 7.4, "text": "SECRET"}
    sides = [row | {"id": name, "speaker": name, "descant": {"channel": side}} for side, name in enumerate("AB")]
    labels = label(model, write_lines(Path("calls.jsonl"), sides), max_seconds=3)
    rows = list(Index.open(labels.path))
    assert [(row.speaker, row.channel, round(row.offset + 0.3, 1)) for row in rows] == [
        ("B", 1, begins) for begins, _ in BURSTS[2:5]
    ]
    assert labels.dropped["no words"] == 1 and "SECRET" not in labels.path.read_text()


def test_speech_without_a_pause_is_cut_where_it_is_quietest_and_no_sample_is_used_twice():
    samples = np.random.default_rng(0).uniform(-0.5, 0.5, 14 * RATE).astype(np.float32)
    samples[round(7.4 * RATE) : round(7.5 * RATE)] *= 0.5
    pieces = list(without_overlaps(cut([samples], RATE, 9), RATE))
    assert np.array_equal(np.concatenate([piece.samples for piece in pieces]), samples)
    assert [piece.start for piece in pieces] == [0, pytest.approx(7.45, abs=0.03)]
    assert all(one.start + one.duration == pytest.approx(other.start) for one, other in pairwise(pieces))


@pytest.mark.parametrize(
    ("text", "score", "seconds", "reason"),
    [
        ("ZERO ZERO ZERO ZERO ONE", 0.5, 3, None),
        ("It costs 1000000000000.", 0.9, 2, None),
        ("今天的天气很好我们一起去公园散步", 0.9, 2, None),
        ("วันนี้อากาศดีมากเราไปเดินเล่นกัน", 0.9, 2, None),
        ("", 0, 3, "no words"),
        ("[Music] ♪ (applause) ...", 0.9, 3, "no words"),
        ("So thank you. Thank you, thank you! Thank you thank you", 0.9, 5, "repeats"),
        ("谢谢你" * 5, 0.9, 5, "repeats"),
        ("ha" * 9, 0.9, 2, "repeats"),
        ("yes", 0.9, 6, "word rate"),
        ("a b c d e f g h", 0.9, 1, "word rate"),
        ("one two", 0.49, 1, "low confidence"),
    ],
)
def test_filters(text, score, seconds, reason):
    assert Filters().objection(text, score, seconds) == reason


def test_the_score_is_the_geometric_mean_of_the_words():
    assert score_of(Transcript("a b", [Word("a", 0, 1, 0.9), Word("b", 1, 2, 0.4)])) == 0.6
    assert score_of(Transcript("a b", [Word("a", 0, 1, 1.0), Word("b", 1, 2, 0.0)])) == 0.01


def test_other_filters_need_no_new_transcripts(model, audio, heard):
    with pytest.raises(DescantError, match="18 for low confidence"):
        label(model, audio, min_score=1)
    assert not Path("out.jsonl").exists()
    scores = sorted(line["score"] for line in read_lines(label(model, audio, keep_progress=True).path))
    labels = label(model, audio, min_score=scores[5])
    assert (labels.kept, labels.dropped["low confidence"], len(heard)) == (13, 5, 18)


def test_unreadable_inputs_are_named_and_stop_no_other(model, audio, capsys, caplog):
    (audio / "broken.wav").write_text("not audio")
    Path("notes.txt").write_text("not a manifest")
    shutil.copy(audio / "b.wav", os.fsdecode(b"audio/caf\xe9.wav"))
    shutil.copy(audio / "b.wav", "no-suffix")
    rows = write_lines(Path("rows.jsonl"), [{"audio_filepath": "gone.wav", "duration": 1}])
    inputs = "absent.wav", audio, "notes.txt", rows, audio / "a.wav", "no-suffix"
    message = command(capsys, "label", model, *inputs, *UNFILTERED.split(), "--out", "out.jsonl", status=2).err
    assert "5 inputs could not be read" in message
    assert all(name in caplog.text for name in ("absent.wav", "broken.wav", "notes.txt", "gone.wav", "caf"))
    assert len(read_lines(Path("out.jsonl"))) == 19


def test_files_of_one_name_get_ids_of_their_own(model, audio):
    shutil.copy(audio / "b.wav", "a.wav")
    assert [row.id for row in Index.open(label(model, [audio / "a.wav", "a.wav"]).path)] == ["a.wav", "a.wav#2"]


def test_only_damaged_parts_and_changed_files_are_done_again(model, audio, heard):
    expected = label(model, audio, keep_progress=True).path.read_bytes()
    progress = Path("out.jsonl.progress")
    header, first, second, *others, last = progress.read_bytes().splitlines(keepends=True)
    progress.write_bytes(b"".join([header, first, second.replace(b"0", b"1"), *others, last[:-9]]))
    heard.clear()
    assert label(model, audio, keep_progress=True).path.read_bytes() == expected
    assert len(heard) == (second + last).count(b"audio_filepath") < 18
    heard.clear()
    soundfile.write(audio / "a.wav", sweep(RATE + 160, 100, 7000), RATE)
    assert read_lines(label(model, audio).path)[0]["duration"] == 1.01
    assert len(heard) == first.count(b"audio_filepath")


def test_work_of_another_model_setting_or_command_is_refused(model, audio, tmp_path):
    label(model, audio / "a.wav", keep_progress=True)
    before = Path("out.jsonl.progress").read_bytes()
    other = recogniser(tmp_path / "other", "model.recurrent.layers=2", *CTC[1:])
    for named, arguments, options in [
        ("the model: was", (other, audio / "a.wav"), {"overwrite": True}),
        ("search.beam: was", (model, audio / "a.wav", "search.beam=3"), {}),
        ("--max-seconds: was 20.0", (model, audio / "a.wav"), {"max_seconds": 5}),
        ("the audio: was", (model, audio), {}),
    ]:
        with pytest.raises(DescantError, match=named):
            label(*arguments, **options)
    with Path("out.jsonl.progress").open() as held, pytest.MonkeyPatch.context() as patch:
        patch.setattr("descant.inference.labelling.progress.LOCK_SECONDS", 0)
        fcntl.flock(held, fcntl.LOCK_EX)
        with pytest.raises(DescantError, match="Another command"):
            label(model, audio / "a.wav")
    assert Path("out.jsonl.progress").read_bytes() == before


def test_an_mp3s_samples_do_not_depend_on_what_a_thread_has_read_before(model, audio, monkeypatch):
    monkeypatch.setattr("descant.data.codecs.mp3._KEPT_BYTES", 0)
    monkeypatch.setattr("descant.data.codecs.mp3._may_keep", True)
    soundfile.write("a.mp3", sweep(10 * RATE, 100, 7000), RATE)
    labeller, whole = Labeller(descant.load(model), None), whole_file("a.mp3")

    def samples(offset):
        (((_, piece),),) = labeller.read([parts.Stretch(replace(whole, offset=offset, duration=1), 0, 1)])
        return piece.samples.tobytes()

    offsets = [1.3, 7.7, 4.1, 2.9, 8.3]
    assert list(map(samples, offsets)) == list(map(samples, offsets[::-1]))[::-1]


def test_a_hugging_face_folder_labels_as_its_import_does(audio):
    save_wav2vec2(folder := Path("saved"))
    stored = descant.import_checkpoint(folder, out="stored")
    expected = label(stored, audio / "a.wav", out="expected.jsonl").path.read_bytes()
    assert label(folder, audio / "a.wav").path.read_bytes() == expected


def test_without_a_device_option_every_core_gets_a_process(model, audio):
    cores = {"descant.api.labelling.MOST_DEFAULT_PROCESSES": 2, "descant.api.labelling.WORKING_BYTES": 1}
    arguments = "label", model, (audio / "a.wav").absolute(), *UNFILTERED.split(), "--out", Path("out").absolute()
    told = run_command(*arguments, constants=cores, env={"OMP_NUM_THREADS": "8", "CUDA_VISIBLE_DEVICES": ""}).stderr
    assert f"with {min(2, len(os.sched_getaffinity(0)))} process" in told


def test_corrected_labels_are_the_users(model, audio):
    out = label(model, audio / "a.wav").path
    write_lines(out, [line | {"text": "corrected"} for line in read_lines(out)])
    with pytest.raises(DescantError, match="--overwrite"):
        label(model, audio / "a.wav")


@pytest.mark.parametrize(
    "option", [{"min_score": 50}, {"max_seconds": float("nan")}, {"min_words_per_second": 2000}, {"max_repeats": -1}]
)
def test_impossible_limits_are_refused(model, audio, option):
    with pytest.raises(DescantError, match=next(iter(option)).replace("_", "-")):
        label(model, audio, **option)


def test_the_manifest_is_the_same_after_a_pause_and_a_kill_on_other_numbers_of_processes(model, audio):
    for number in range(3):
        shutil.copy(audio / "long.flac", audio / f"more-{number}.flac")
    expected = label(model, audio, out="alone.jsonl").path.read_bytes()
    out, progress = Path("out.jsonl").absolute(), Path("out.jsonl.progress")
    arguments = "label", model, audio.absolute(), *UNFILTERED.split(), "--out", out, "--pause-status", 75, "--cpu-procs"

    def saved():
        return progress.read_bytes().count(b"\n") if progress.exists() else 0

    for procs, ending, status in (2, signal.SIGTERM, 75), (1, signal.SIGKILL, -signal.SIGKILL):
        enough = max(saved(), 1) + procs
        process = start(*arguments, procs, constants=SMALL_PARTS, entry="labelling:slowly")
        wait_until(lambda: saved() >= enough or process.returncode is not None)  # noqa: B023
        process.send_signal(ending)
        finish(process, status)
        assert not out.exists()
    assert "Resuming" in run_command(*arguments, 3, constants=SMALL_PARTS).stderr
    assert out.read_bytes() == expected and not progress.exists()
