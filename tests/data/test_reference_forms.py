"""The same six utterances in every form, as other toolkits write them and as people save them again."""

import csv
import gzip
import io
import json
import re
import shutil

import numpy as np
import pytest
import soundfile
from data_samples import read, refusal

from descant.data.audio import read_audio, resample

TABLES = ["speechbrain.csv", "common_voice/validated.tsv", "hf_audiofolder/metadata.csv"]
JSON_FILES = ["nemo_manifest.json", "wenet_data.list", "speechbrain.json", "lhotse_cuts.jsonl.gz"]
MEMBERS = {
    "kaldi/text": "kaldi",
    "kaldi_pipes/wav.scp": "kaldi_pipes",
    "kaldi/segments": "kaldi",
    "lhotse_recordings.jsonl.gz": "lhotse_supervisions.jsonl.gz",
    "lhotse_shar/cuts.000000.jsonl.gz": "lhotse_shar",
    "LibriSpeech/dev-clean/101/1/101-1.trans.txt": "LibriSpeech",
}
RATE = 8000


@pytest.fixture(scope="module")
def folder(shared, tmp_path_factory):
    copy = tmp_path_factory.mktemp("reference") / "manifests"
    return shutil.copytree(shared / "reference" / "manifests", copy, copy_function=shutil.copyfile)


@pytest.fixture
def resave(folder):
    """Gives the form's utterances before the change, and its path. Restores the file afterwards."""
    originals = {}

    def resave(name, change):
        path = folder / MEMBERS.get(name, name)
        before, content = read(path), originals.setdefault(name, (folder / name).read_bytes())
        saved = change((gzip.decompress(content) if name.endswith(".gz") else content).decode().replace("\r\n", "\n"))
        (folder / name).write_bytes(saved if isinstance(saved, bytes) else saved.encode())
        return before, path

    yield resave
    for name, content in originals.items():
        (folder / name).write_bytes(content)


def original_audio(folder, row, channel):
    samples, rate = soundfile.read(folder / row["file"], always_2d=True)
    samples = samples[round(row["offset"] * rate) :][: round(row["duration"] * rate)]
    return resample(samples.mean(1) if channel < 0 else samples[:, channel], rate, RATE)


def test_every_form_gives_the_expected_utterances_and_audio(folder):
    expected = json.loads((folder / "expected.json").read_text())
    forms = json.loads((folder / "forms.json").read_text())
    assert len(forms) == 18
    for form in forms:
        utterances = read(folder / form["path"])
        if form["path"] == "voxceleb":
            utterances.sort(key=lambda utterance: form["id"].index(utterance.id))
        values = {
            name: form.get(name, [row[name] for row in expected]) for name in ("id", "text", "speaker", "duration")
        }
        for name in ("id", "text", "speaker"):
            if name != "id" or values[name]:
                assert [getattr(u, name) for u in utterances] == (values[name] or [""] * 6), form["path"]
        assert [u.duration for u in utterances] == pytest.approx(values["duration"], abs=1e-3), form["path"]
        for utterance, row in zip(utterances, expected, strict=True):
            wanted = original_audio(folder, row, utterance.channel)
            found = read_audio(utterance, RATE, 1 / utterance.speed)
            assert len(found) == pytest.approx(len(wanted), abs=2), (form["path"], row["id"])
            likeness = np.correlate(np.pad(found, 20), wanted) / np.linalg.norm(found) / np.linalg.norm(wanted)
            assert likeness[20] == likeness.max() > 0.9, (form["path"], row["id"])  # AAC reaches 0.94.


def test_the_true_mix_has_its_second_track_at_the_stated_ratio(folder):
    speech = soundfile.read(folder / "audio/101-1-0000.wav")[0]
    added = read_audio(read(folder / "lhotse_cuts_mixed.jsonl")[0], 16000) - speech
    assert np.abs(added[:1600]).max() < 1e-4
    assert 10 * np.log10(np.mean(speech**2) / np.mean(added[1600:9600] ** 2)) == pytest.approx(15, abs=0.1)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", "\n\n \n"),
        lambda text: text.rstrip("\n"),
    ],
    ids=["bom", "utf-16", "crlf", "blank-lines", "no-last-newline"],
)
def test_any_text_file_saved_again_reads_alike(resave, change):
    for name in [*TABLES, *JSON_FILES, *MEMBERS]:
        before, path = resave(name, change)
        assert read(path) == before, name


def as_sheet(change, **dialect):
    def save(text):
        rows = list(csv.reader(io.StringIO(text), delimiter="\t" if "\t" in text else ","))
        csv.writer(saved := io.StringIO(), **dialect).writerows(change(rows))
        return saved.getvalue()

    return save


def decimal_commas(rows):
    return [[re.sub(r"^(\d+)\.(\d+)$", r"\1,\2", cell) for cell in row] for row in rows]


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize(
    "change",
    [
        as_sheet(decimal_commas, delimiter=";"),
        as_sheet(decimal_commas, delimiter="\t"),
        as_sheet(list, delimiter="\t", quoting=csv.QUOTE_ALL),
        as_sheet(lambda rows: [[name.upper() for name in rows[0]], *rows[1:]]),
        as_sheet(lambda rows: [[name.title().replace("_", " ") for name in rows[0]], *rows[1:]]),
        as_sheet(lambda rows: [each for row in rows for each in (row, [""] * len(row))]),
        as_sheet(lambda rows: [["Audio", "", ""], ["Exported on 1 May, by Kim"], [], *rows]),
        as_sheet(lambda rows: [["", *reversed(row), ""] for row in rows]),
    ],
    ids=["semicolons", "tabs", "quoted", "upper", "title-case", "blank-rows", "title-lines", "moved-columns"],
)
def test_a_table_saved_by_a_spreadsheet_reads_alike(resave, name, change):
    before, path = resave(name, change)
    assert read(path) == before


def names_in_upper_case(text):
    return re.sub(r'"[a-z_]+":', lambda name: name[0].upper(), text)


@pytest.mark.parametrize("name", JSON_FILES)
def test_json_names_may_be_in_any_case(resave, name):
    before, path = resave(name, names_in_upper_case)
    assert read(path) == before


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        *[(name, lambda text: f"My corpus\n{text}", "line 1: the line is not valid JSON") for name in JSON_FILES],
        ("kaldi/segments", lambda text: f"My corpus\n{text}", "line 1: expected the fields"),
        ("kaldi/segments", lambda text: text.replace(".", ","), "must be seconds, such as 1.25"),
        ("LibriSpeech/dev-clean/101/1/101-1.trans.txt", lambda text: f"Title\n{text}", "line 1: there is no audio"),
        ("speechbrain.csv", lambda text: text.replace("0.78", "0,78"), "line 2: the row has 8 cells"),
        ("speechbrain.csv", lambda text: text.encode("gb18030"), "line 6: the line is not UTF-8"),
    ],
)
def test_what_cannot_be_read_alike_is_named(resave, name, change, words):
    assert words in refusal(resave(name, change)[1])
