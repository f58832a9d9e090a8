import dataclasses
import json

import numpy as np
import pytest
from data_samples import nemo_line, tone, write_audio, write_lines

from descant.data.check import Bin, check_manifest


def test_one_pass_lists_every_problem_with_totals(tmp_path):
    write_audio(tmp_path / "good.wav", tone(1.5))
    write_audio(tmp_path / "stereo.wav", np.tile(tone(1, 8000)[:, None], 2), 8000)
    write_audio(tmp_path / "silent.wav", np.zeros(48000))
    (tmp_path / "empty.wav").touch()
    (tmp_path / "words.wav").write_text("not audio at all")
    lines = [
        "{broken",
        nemo_line("good", duration=1.5, speaker="x"),
        nemo_line("stereo", duration=1.06, speaker="y"),
        nemo_line("silent", duration=3, text=""),
        nemo_line("absent", duration=None),
        nemo_line("empty"),
        nemo_line("words"),
        nemo_line("negative", duration=-1),
        nemo_line("good"),
        nemo_line("late", audio_filepath="good.wav", offset=2),
    ]
    path = write_lines(tmp_path / "m.jsonl", lines)
    report = check_manifest(path)
    expected = [
        ("error", "", 1, "JSON"),
        ("warning", "stereo", 3, "1.060 s are declared"),
        ("warning", "silent", 4, "silence"),
        ("error", "absent", 5, "does not exist"),
        ("error", "empty", 6, "is empty"),
        ("error", "words", 7, "not audio"),
        ("error", "negative", 8, '"duration"'),
        ("error", "good", 9, "duplicate"),
        ("error", "late", 10, "before the segment starts"),
        ("warning", "silent", 4, "transcript is empty"),
    ]
    for problem, (severity, name, line, words) in zip(report.problems, expected, strict=True):
        assert (problem.severity, problem.id, problem.place) == (severity, name, f"{path}, line {line}")
        assert words in problem.cause
    assert (report.utterances, report.speakers, report.errors, report.warnings) == (3, 2, 7, 3)
    assert report.hours == pytest.approx(5.5 / 3600)
    assert (report.sample_rates, report.channels) == ({8000: 1, 16000: 2}, {1: 2, 2: 1})
    assert report.histogram == [Bin(1, 2, 2), Bin(2, 3, 0), Bin(3, 4, 1)]
    assert json.loads(json.dumps(dataclasses.asdict(report), allow_nan=False))["errors"] == 7


def test_a_corpus_without_text_is_clean_and_a_missing_manifest_is_one_error(tmp_path):
    write_audio(tmp_path / "a.wav", tone(1))
    assert check_manifest(write_lines(tmp_path / "m", [nemo_line(text="")])).problems == []
    report = check_manifest(tmp_path / "absent")
    assert (report.errors, report.utterances, report.histogram) == (1, 0, [])
