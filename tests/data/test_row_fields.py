"""What a row's times, texts and other fields mean, and what is said about them."""

import logging

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data_samples import nemo_line, pitch, problems, read, refusal, tone, write_audio, write_lines
from untrained import command

from descant.data import index
from descant.data.audio import read_audio


@pytest.fixture
def manifest(tmp_path):
    """Beside a.wav, of 5 s."""
    write_audio(tmp_path / "a.wav", tone(5, 8000), 8000)
    return lambda *lines: write_lines(tmp_path / "m", lines)


def spans(path):
    return [(u.offset, u.duration) for u in read(path)]


def test_json_lines_keep_their_start_and_end(shared):
    assert spans(shared / "cases/json-start-end/train.jsonl") == [(0, 2), (2, 3)]


@pytest.mark.parametrize(
    "times",
    [
        {"start_time": 1, "end_time": 3},
        {"offset": 1, "end": "3.0"},
        {"start": 1, "duration": 2},
        {"start": 1, "end": 3, "duration": 5},
        {"begin_ms": 1000, "end_ms": 3000},
        {"start": 8000, "stop": 24000},
    ],
)
def test_a_field_means_the_same_whatever_the_audio_field_is_named(manifest, times):
    for name in ("audio_filepath", "path"):
        (found,) = read(manifest({name: "a.wav", "words": "hi", "spk_id": "ana ", "utt_id": "u", **times}))
        assert (found.offset, found.duration, found.text, found.speaker, found.id) == (1, 2, "hi", "ana", "u")


def test_a_manifest_in_nemos_own_terms_keeps_the_fingerprint_that_stored_runs_have(manifest):
    line = {"audio_filepath": "a.wav", "duration": 5, "text": "hi", "utt_id": "u", "channel": 1, "split": "train"}
    assert index.Index.open(manifest(line)).fingerprint == "c7fe1f436f77ccba5c48bd5cde39f000"


def test_spaces_around_a_name_make_no_second_speaker(manifest):
    lines = [nemo_line(f"{n}", speaker=name) for n, name in enumerate(["ana", "ana ", " ana", "ana\xa0"])]
    assert {u.speaker for u in read(manifest(*lines))} == {"ana"}


def test_numbers_may_be_quoted(shared, manifest):
    assert spans(shared / "cases/quoted-length/train.json") == [(0, 2), (0, 2.5)]
    assert spans(manifest(nemo_line(offset="1", duration="2.5"))) == [(1, 2.5)]


def test_the_columns_used_and_ignored_are_stated_also_from_the_cache(manifest, caplog, monkeypatch):
    path = manifest("file,Start (s),Finish (s),text,mood", "a.wav,0,2,one,glad", "a.wav,2,3,two,sad")
    for _ in range(2):
        monkeypatch.setattr(index, "_announced", set())
        caplog.clear()
        with caplog.at_level(logging.INFO, "descant"):
            assert spans(path) == [(0, 2), (2, 1)]
        assert "file as audio, text, Start (s) as start, Finish (s) as end; ignored: mood" in caplog.text


@pytest.mark.parametrize(
    ("header", "words"), [("file,Start (s),Until (s),text", "a start but no end"), ("file,Von,Bis,text", "same audio")]
)
def test_rows_that_run_on_into_each_other_are_warned_of(manifest, header, words):
    ((severity, found),) = problems(manifest(header, "a.wav,0,2,one", "a.wav,2,3,two"))
    assert severity == "warning" and words in found
    assert not problems(manifest(header, "a.wav,1,2,one"))


def test_clips_that_keep_their_old_times_are_read_whole(shared):
    path = shared / "cases/precut-segments/train.csv"
    assert spans(path) == [(0, 1.2), (0, 1), (0, 1.5)]
    assert not problems(path)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([{"audio_filepath": "a.wav", "start": 61.5, "end": 66.52}], [(0, 5)]),
        ([{"audio_filepath": "a.wav", "offset": 61.5, "duration": 5}], [(0, 5)]),
        (["path,start_ms,end_ms", "a.wav,300,5300"], [(0, 5)]),
        (["path,start,end", "a.wav,0.2,5"], [(0.2, 4.8)]),
        (["path,start,end", "a.wav,0.05,5"], [(0.05, 4.95)]),
        (["path,start,end", "a.wav,0,1", "a.wav,1,6"], [(0, 1), (1, 5)]),
    ],
)
def test_only_a_file_as_long_as_its_one_segment_is_a_clip(manifest, lines, expected):
    assert spans(manifest(*lines)) == expected


def test_planning_says_that_durations_look_like_milliseconds(shared, capsys, caplog):
    path = shared / "cases/durations-in-ms/train.jsonl"
    result = command(capsys, "plan", "zipformer-tiny", "--train", path, status=2)
    assert "look like milliseconds" in caplog.text and "write them as seconds" in result.err


@pytest.mark.parametrize(
    ("lines", "unit"),
    [
        ([nemo_line(duration=40000)], "samples"),
        (["path,start,end", "a.wav,0,1500", "a.wav,1500,4000"], "milliseconds"),
        ([nemo_line(duration=120)], None),
    ],
)
def test_the_audio_shows_a_wrong_unit(manifest, caplog, lines, unit):
    read(manifest(*lines))
    assert f"look like {unit}" in caplog.text if unit else not caplog.text


def test_segments_marked_as_unscored_are_left_out_and_counted(shared, manifest, caplog):
    assert [u.id for u in read(shared / "cases/unscored-segments/test")] == ["talk-1"]
    texts = ["IGNORE_TIME_SEGMENT_IN_SCORING", "<o,,unknown> ignore_time_segment_in_scoring", "ignore the time"]
    assert [u.text for u in read(manifest(*(nemo_line(text, text=text) for text in texts)))] == texts[2:]
    assert "1 segment marked" in caplog.text and "2 segments marked" in caplog.text


def test_the_path_of_a_transcript_stands_for_its_words(shared, manifest, tmp_path):
    assert [u.text for u in read(shared / "cases/transcript-paths/with_header.csv")] == ["LOW TONE", "HIGH TONE"]
    write_lines(tmp_path / "texts/a.lab", ["one", "two"])
    for lines in ([nemo_line(text="texts\\a.lab")], ["wav,text_path", "a.wav,texts/a.lab"]):
        assert read(manifest(*lines))[0].text == "one two"
    assert read(manifest(nemo_line(text="open notes.txt")))[0].text == "open notes.txt"
    assert "does not exist" in refusal(manifest(nemo_line(text="texts/b.txt")))
    write_lines(tmp_path / "a.srt", ["1"])
    assert "not plain text" in refusal(manifest(nemo_line(text="a.srt")))


def test_a_data_set_saved_after_decoding_is_read(shared):
    path = shared / "cases/parquet-arrays/train.parquet"
    assert spans(path) == [(0, 1), (0, 1.5)]
    assert not problems(path)


@pytest.mark.parametrize(
    "row",
    [
        {"audio": {"path": "gone.wav", "array": tone(1, 8000), "sampling_rate": 8000}},
        {"speech": tone(1, 8000), "sample_rate": 8000, "path": "gone.wav", "input_ids": [1, 2]},
        {"audio": (tone(1, 8000) * 32767).astype(np.int16), "sr": 8000},
        {"audio": {"array": [tone(1, 8000)] * 2}, "sampling_rate": 8000.0},
    ],
)
def test_samples_in_parquet_have_their_rate_beside_them_or_in_a_column(tmp_path, row):
    pq.write_table(pa.Table.from_pylist([row | {"text": "hi"}]), path := tmp_path / "m.parquet")
    samples = read_audio(read(path)[0], 16000)
    assert (len(samples), pitch(samples), samples.std()) == pytest.approx((16000, 440, 0.5**1.5), rel=1e-2)


def test_samples_without_a_rate_are_refused(tmp_path):
    pq.write_table(pa.Table.from_pylist([{"audio": tone(1), "text": "hi"}]), path := tmp_path / "m.parquet")
    assert "sampling_rate" in refusal(path)


@pytest.mark.parametrize("text", ["Dear Ana\nhere are the files", "<?xml version='1.0'?>\n<a/>", "[data]\nx=1", "12"])
def test_a_file_of_no_known_form_is_not_blamed_on_json(manifest, text):
    message = refusal(manifest(text))
    assert "no known form" in message and "valid JSON" not in message and "Supported are" in message


@pytest.mark.parametrize(
    "others",
    [
        {"start_time": 1699999999},
        {"start": "morning", "stop": False},
        {"start": [0.1, 0.5], "end": [0.4, 0.9]},
        {"start": 0, "end": 0},
    ],
)
def test_fields_that_hold_no_span_leave_a_stated_duration_alone(manifest, others):
    assert spans(manifest(nemo_line(audio_filepath="a.wav", duration=5, **others))) == [(0, 5)]


def test_a_text_that_is_the_path_of_any_other_file_is_refused(manifest, tmp_path):
    write_lines(tmp_path / "texts/a.tsv", ["hi"])
    assert "not plain text" in refusal(manifest("path,text", "a.wav,texts/a.tsv"))
    assert read(manifest("path,text", "a.wav,and/or"))[0].text == "and/or"


@pytest.mark.parametrize("other", [{"values": [1, 2]}, {"meta": {"data": [0.5]}}])
def test_numbers_without_a_rate_do_not_displace_paths_in_parquet(manifest, tmp_path, other):
    pq.write_table(pa.Table.from_pylist([{"path": "a.wav", "text": "hi"} | other]), path := tmp_path / "m.parquet")
    assert spans(path) == [(0, 5)]


@pytest.mark.parametrize(
    ("name", "column", "parts"),
    [
        ("all.csv", "Data Split", "TRAIN TEST"),
        ("all.csv", "split", "training development evaluation"),
        ("train_test.csv", "split", "train test"),
    ],
)
def test_held_out_rows_are_left_out_under_other_names(manifest, tmp_path, name, column, parts):
    lines = [f"path,text,{column}", *(f"a.wav,{part},{part}" for part in parts.split())]
    assert [u.text for u in read(write_lines(tmp_path / name, lines))] == parts.split()[:1]
