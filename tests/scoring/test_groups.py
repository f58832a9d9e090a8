"""Groups by the columns of every manifest form that has columns."""

import json
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import parquet
from runs import write_lines

from descant.data.index import Index
from descant.errors import DescantError
from descant.scoring.groups import group_utterances

ACCENTS = ["부산", "", "007", "부산"]
EXPECTED = {"007": [2], "부산": [0, 3], "": [1]}


def groups(manifest, name):
    return group_utterances(list(Index.open(manifest)), manifest, [name])[name]


def nemo(folder, audio):
    # Without ids, so the rows are told apart by numbering.
    return write_lines(folder / "a.jsonl", [{"audio_filepath": audio, "text": "a", "Accent": x} for x in ACCENTS])


def wenet(folder, audio):
    rows = [{"key": f"u{n}", "wav": audio, "txt": "a", "accent": x or None} for n, x in enumerate(ACCENTS)]
    return write_lines(folder / "data.list", rows)


def table(folder, audio):
    rows = ["path;text; Accent", *(f"{audio};a;{x}" for x in ACCENTS), ";;"]
    (folder / "a.csv").write_text("\r\n".join(rows), "utf-16")
    return folder / "a.csv"


def hugging_face(folder, audio):
    sounds = [{"bytes": Path(audio).read_bytes()}] * 4
    columns = {"audio": sounds, "text": ["a"] * 4, "accent": ACCENTS, "start": [99.0] * 4}
    parquet.write_table(pa.table(columns), folder / "a.parquet")
    return folder / "a.parquet"


def kaldi(folder, audio):
    files = {"wav.scp": [audio] * 4, "text": "aaaa", "utt2spk": "pqrp"}
    for name, values in files.items():
        (folder / name).write_text("".join(f"u{n} {value}\n" for n, value in enumerate(values)))
    (folder / "spk2accent").write_text("p 부산\nr 007\n", "utf-8")
    return folder


def lhotse(folder, audio):
    sources = [{"type": "file", "channels": [0], "source": audio}]
    recording = {"id": "r", "sources": sources, "sampling_rate": 16000, "duration": 0.2}
    span, cuts = {"start": 0, "duration": 0.2, "channel": 0}, []
    for n, accent in enumerate(ACCENTS):
        cuts.append({"id": f"c{n}", **span, "recording": recording, "supervisions": [{"id": f"u{n}", **span}]})
        (cuts[-1] if n else cuts[-1]["supervisions"][0])["custom"] = {"accent": accent}
    return write_lines(folder / "cuts.jsonl", cuts)


@pytest.mark.parametrize("form", [nemo, wenet, table, hugging_face, kaldi, lhotse])
def test_any_column_of_any_form(form, tones, tmp_path):
    manifest = form(tmp_path, str(tones / "dev-0.wav"))
    assert list(groups(manifest, "ACCENT").items()) == list(EXPECTED.items())
    with pytest.raises(DescantError, match="no column 'acent'") as refusal:
        groups(manifest, "acent")
    assert "accent" in refusal.value.remedy and "duration" in refusal.value.remedy


def test_durations_and_measurements_get_ranges_and_whole_numbers_do_not(tmp_path):
    rows = [
        {"audio_filepath": f"{n}.wav", "duration": (n + 1) / 2, "book": n, "room": {"snr": n / 2}} for n in range(15)
    ]
    (manifest := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    sizes = {name: len(rows) for name, rows in groups(manifest, "duration").items()}
    assert sizes == {"0 to 1 s": 1, "1 to 2 s": 2, "2 to 4 s": 4, "4 to 8 s": 8}
    assert list(groups(manifest, "book")) == list(map(str, range(15)))
    assert list(groups(manifest, "room.snr").items())[:2] == [("0.0 to 1.0", [0, 1, 2]), ("1.5 to 2.5", [3, 4, 5])]
    with pytest.raises(DescantError, match="has a value for 'speaker'"):
        groups(manifest, "speaker")
