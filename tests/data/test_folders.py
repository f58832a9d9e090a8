"""Corpora that are folders, and the Korean lists beside them."""

import os

import numpy as np
import pytest
from data_samples import encode_audio, read, refusal, tone, write_audio, write_lines

from descant.data.readers import Manifest

MARKED = "b/ 똠얌꿍 (2개)/(두 개)  샾+ n/"


def recordings(root, *names):
    for name in names:
        write_audio(root / name, tone(0.1))
    return root


def labels(path):
    return [(u.id, u.text, u.speaker) for u in read(path)]


def write_pcm(path, tail=b""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(np.arange(1600, dtype="<i2").tobytes() + tail)
    return path


def test_a_plain_folder_pairs_audio_with_text(tmp_path, caplog):
    recordings(tmp_path, "b.WAV", "a.1.flac", "a.1.mp3", "untold.wav", "kim/c.wav", ".hidden/d.wav")
    (tmp_path / "._b.wav").write_bytes(b"\0\5\x16\7")
    (tmp_path / "a.1.txt").write_bytes("two\r\nlines\r\n".encode("utf-8-sig"))
    (tmp_path / "b.TXT").write_bytes("오늘".encode("utf-16"))
    write_lines(tmp_path / "kim/c.wav.txt", ["null"])
    (tmp_path / "kim/loop").symlink_to(tmp_path)
    assert labels(tmp_path) == [("a.1", "two lines", ""), ("b", "오늘", ""), ("kim/c", "null", "kim")]
    assert read(tmp_path)[0].source.endswith("a.1.flac")
    assert "1 recording has no transcript" in caplog.text
    (tmp_path / "b.TXT").write_bytes("café".encode("cp1252"))
    assert "b.TXT, line 1: the line is not UTF-8" in refusal(tmp_path)


def test_transcripts_in_another_folder_are_pointed_out(tmp_path, caplog):
    write_lines(recordings(tmp_path, "audio/a.wav") / "text/a.txt", ["hi"])
    assert labels(tmp_path) == [("audio/a", "", "")]
    assert "Move each .txt file" in caplog.text


def test_utf8_beside_pcm_is_not_taken_for_cp949(tmp_path):
    write_lines(write_pcm(tmp_path / "a.pcm").with_suffix(".txt"), ["café"])
    assert labels(tmp_path) == [("a", "café", "")]


def test_sub_folders_name_the_speakers(tmp_path):
    recordings(tmp_path, "corpus/wav/007/day1/a.wav", "corpus/wav/007/day2/a.wav", "corpus/wav/Dev/a.wav")
    assert [u.speaker for u in read(tmp_path)] == ["007", "007", "Dev"]
    assert labels(tmp_path / "corpus/wav")[0] == ("007/day1/a", "", "007")


def test_any_change_to_a_folder_renews_its_index(tmp_path, monkeypatch):
    recordings(tmp_path, "s/a.wav")
    text = write_lines(tmp_path / "s/a.txt", ["one"])
    assert [u.text for u in read(tmp_path)] == ["one"]
    with monkeypatch.context() as patch:
        patch.delattr(Manifest, "raw_lines")
        assert len(read(tmp_path)) == 1
    write_lines(text, ["two"])
    os.utime(text, (0, 0))
    assert [u.text for u in read(tmp_path)] == ["two"]
    write_audio(tmp_path / "s/a.wav", tone(0.2))
    assert [u.duration for u in read(tmp_path)] == [0.2]
    write_lines(recordings(tmp_path, "t/b.wav") / "t/b.txt", ["three"])
    assert [u.text for u in read(tmp_path)] == ["two", "three"]
    write_lines(tmp_path / "metadata.csv", ["file_name,transcription", "t/b.wav,four"])
    assert [u.text for u in read(tmp_path)] == ["four"]


def test_librispeech_root_keeps_dev_and_test_out(tmp_path, caplog):
    for number, split in enumerate(["train-clean-100", "train-other-500", "dev-clean", "test-other"]):
        recordings(tmp_path, f"{split}/0{number}/7/0{number}-7-0000.flac")
        write_lines(tmp_path / f"{split}/0{number}/7/0{number}-7.trans.txt", [f"0{number}-7-0000 IT'S  SO"])
    assert labels(tmp_path) == [("00-7-0000", "IT'S  SO", "00"), ("01-7-0000", "IT'S  SO", "01")]
    assert "left out as dev or test data: dev-clean, test-other" in caplog.text
    assert [u.id for u in read(tmp_path / "test-other")] == ["03-7-0000"]


def test_voxceleb_reads_alike_from_any_level(tmp_path):
    for name in ("dev/aac/id00012/-a_b/00001.m4a", "dev/aac/id00012/_test/00001.m4a", "test/aac/id00017/v/00001.m4a"):
        encode_audio(tmp_path / name, tone(0.2), "aac")
    expected = [("id00012/-a_b/00001", "", "id00012"), ("id00012/_test/00001", "", "id00012")]
    assert labels(tmp_path) == labels(tmp_path / "dev/aac") == labels(tmp_path / "dev/aac/id00012") == expected


def test_voxcelebs_list_of_speakers_stands_for_the_training_ones(tmp_path):
    recordings(tmp_path, "wav/id10001/x-dev-1/00001.wav", "wav/id10001/x-test-1/00001.wav", "wav/id10270/v/00001.wav")
    lines = ["VoxCeleb1 ID\tVGGFace1 ID\tSet", "id10001\tA\tdev", "id10270\tdev\ttest"]
    assert [u.speaker for u in read(write_lines(tmp_path / "vox1_meta.csv", lines))] == ["id10001"] * 2
    assert len(read(tmp_path)) == 3


@pytest.mark.parametrize(
    ("names", "words"),
    [
        ([], "holds no audio files"),
        (["train.jsonl", "dev/wav.scp"], "Give one of the manifests in it: dev, train.jsonl"),
        (["feats.scp"], "features but no wav.scp"),
        (["train/metadata.csv", "test/metadata.csv"], "Give one of its parts: test, train"),
    ],
)
def test_a_folder_that_is_no_corpus_says_what_to_give(tmp_path, names, words):
    for name in names:
        write_lines(tmp_path / name, ["x"])
    assert words in refusal(tmp_path)


def test_a_kspon_folder_has_cp949_text_beside_headerless_audio(tmp_path):
    for number, text in enumerate([MARKED, "천"], 1):  # The second is valid UTF-8 by chance.
        audio = write_pcm(tmp_path / f"KsponSpeech_01/KsponSpeech_0001/KsponSpeech_00000{number}.pcm")
        audio.with_suffix(".txt").write_bytes(f"{text}\r\n".encode("cp949"))
    write_pcm(tmp_path / "eval_clean/KsponSpeech_E00001.pcm")
    assert labels(tmp_path) == [("KsponSpeech_000001", MARKED, ""), ("KsponSpeech_000002", "천", "")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp949"])
@pytest.mark.parametrize("first_folder", ["KsponSpeech_eval", "."])
def test_a_short_eval_list_finds_its_odd_sized_audio(tmp_path, encoding, first_folder):
    audio = [write_pcm(tmp_path / first_folder / f"eval_clean/KsponSpeech_E0000{i}.pcm", b"\1") for i in (1, 2)]
    lines = [
        f"KsponSpeech_eval/eval_clean/{path.name} :: {text}" for path, text in zip(audio, [MARKED, ""], strict=True)
    ]
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts/eval_clean.trn").write_bytes("\r\n".join(lines).encode(encoding))
    assert [(u.id, u.source, u.duration, u.text) for u in read(tmp_path / "scripts/eval_clean.trn")] == [
        ("KsponSpeech_E00001", str(audio[0]), 0.1, MARKED),
        ("KsponSpeech_E00002", str(audio[1]), 0.1, ""),
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "cp949"])
def test_kospeech_transcripts_give_their_text_not_their_ids(tmp_path, encoding):
    write_pcm(tmp_path / "audio/K_01/a.pcm")
    (tmp_path / "transcripts.txt").write_bytes("K_01\\a.pcm\t똠 3개, 좀\t5 3 17\nK_01/a.pcm\t\t\n".encode(encoding))
    found = read(tmp_path / "transcripts.txt", tmp_path / "audio")
    assert [(u.id, u.duration, u.text) for u in found] == [("a", 0.1, "똠 3개, 좀"), ("a#2", 0.1, "")]
    assert "line 2: expected" in refusal(write_lines(tmp_path / "bad.trn", ["a.pcm :: 네", "b.pcm 네"]))
