"""`evaluate --by`, its HTML page, `compare`, and `report` of several runs."""

import base64
import io
import json
import re
import shutil

import numpy as np
import pytest
import soundfile
from runs import read_lines, write_lines
from untrained import ECAPA, command, recogniser, store

import descant
from descant.data.index import Index
from descant.errors import DescantError
from descant.reports import error_page
from descant.storage.training_words import WORDS_FILE, TrainingWords
from descant.tasks.recognition import Recognition
from descant.text.form import AS_WRITTEN
from descant.transcripts.transcript import Transcript

MARKUP = "<script>x</script>"
TEXTS = ["low mid high", f"low 학교 {MARKUP}", "low mid"]
NOISE = np.random.default_rng(0).integers(-9000, 9000, 48000).astype(np.int16)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return recogniser(tmp_path_factory.mktemp("analysis") / "model")


@pytest.fixture(autouse=True)
def fixed_text(monkeypatch):
    def predict(task, batch):
        return [Transcript("LOW MID" if task.settings.text.case == "upper" else TEXTS[0], [])] * len(batch.lengths)

    monkeypatch.setattr(Recognition, "predict", predict)


@pytest.fixture
def manifest(tmp_path):
    """Segments of one file, in a format that browsers do not play."""
    soundfile.write(tmp_path / "long.sph", NOISE, 16000, format="NIST")
    rows = [
        {"id": f"u{n}", "audio_filepath": "long.sph", "offset": n, "duration": 1, "text": text, "room": "ab"[n > 0]}
        for n, text in enumerate(TEXTS)
    ]
    return write_lines(tmp_path / "test.jsonl", rows)


def clips(page):
    found = re.findall(r'src="data:audio/flac;base64,([^"]*)', page)
    return [soundfile.read(io.BytesIO(base64.b64decode(each)), dtype="int16")[0] for each in found]


def test_figures_by_a_column(model, manifest, capsys):
    found = json.loads(command(capsys, "evaluate", model, manifest, "--by", "room", "--json").out)
    assert found == descant.load(model).evaluate(manifest, by="room")
    assert [found[name] for name in ("wer", "substitutions", "deletions", "insertions")] == [37.5, 2, 0, 1]
    assert [(each["group"], each["wer"]) for each in found["by"]["room"]] == [("a", 0), ("b", 60)]
    assert re.search(r"(?m)^b +60.00 +50.00 to 66.67", command(capsys, "evaluate", model, manifest, "--by", "room").out)


def test_the_page_plays_each_segment_and_keeps_text_as_text(model, manifest, tmp_path, capsys):
    for _ in range(2):  # The second replaces the first without --overwrite.
        command(capsys, "evaluate", model, manifest, "--errors", tmp_path / "errors.HTML", "--by", "room")
    page = (tmp_path / "errors.HTML").read_text("utf-8")
    np.testing.assert_allclose(clips(page), NOISE[16000:].reshape(2, -1), atol=1)
    assert "<script" not in page and "&lt;script&gt;" in page and "학교" in page
    assert "By room" in page and "training words of this model are unknown" in page


def test_the_page_keeps_to_its_limits_and_lists_unseen_words(model, manifest, tmp_path, monkeypatch):
    monkeypatch.setattr(error_page, "MAX_AUDIO_MEGABYTES", 0.06)
    train = write_lines(tmp_path / "train.jsonl", [read_lines(manifest)[0] | {"text": f"Low, MID high. {MARKUP}"}])
    descant.load(model).evaluate(manifest, errors=tmp_path / "errors.html", train=train)
    page = (tmp_path / "errors.html").read_text("utf-8")
    assert len(clips(page)) == 1 and "reached its size limit" in page
    assert "<td>Unseen</td><td>1</td><td>1</td>" in page and "<td>학교</td><td>1</td><td>1</td><td>mid</td>" in page


def test_a_trained_model_records_its_words(undisturbed_zipformer, manifest, tmp_path):
    words = TrainingWords.read(undisturbed_zipformer.out / "model")
    assert words.complete and "Low" in words and "학교" not in words
    assert "low" not in (undisturbed_zipformer.out / "model" / WORDS_FILE).read_text()
    new = TrainingWords.of(Index.open(write_lines(manifest, [read_lines(manifest)[0] | {"text": "你好"}])), AS_WRITTEN)
    assert "好" in new.after(words) and "low" in new.after(words) and new.after(words).complete
    assert not new.after(None).complete
    (tmp_path / WORDS_FILE).write_text('{"format": 1, "digests": [[]]}')
    with pytest.raises(DescantError, match="is damaged"):
        TrainingWords.read(tmp_path)


def test_compare_models_that_normalise_differently(model, manifest, tmp_path, capsys):
    capitals = recogniser(tmp_path / "capitals", "text.case=upper")
    found = json.loads(command(capsys, "compare", model, capitals, manifest, "text.punctuation=keep", "--json").out)
    assert found == descant.compare(descant.load(model), capitals, manifest, ["text.punctuation=keep"])
    assert [(each["id"], each["errors_a"], each["errors_b"]) for each in found["changed"]] == [
        ("u0", 0, 1),
        ("u2", 1, 0),
        ("u1", 2, 2),
    ]
    printed = command(capsys, "compare", model, capitals, manifest, "--show", 1).out
    assert "too few utterances" in printed and "u0: errors 0 -> 1" in printed and "Not shown: 2" in printed


def test_a_speaker_model_is_refused(model, manifest, tmp_path, capsys):
    voices = store(tmp_path / "voices", "ecapa-tiny", ECAPA)
    assert "takes two recognisers" in command(capsys, "compare", model, voices, manifest, status=2).err
    assert "--by does not apply" in command(capsys, "evaluate", voices, manifest, "--by", "room", status=2).err


def test_a_report_of_several_runs(undisturbed_toy, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "a", "b":
        config = shutil.copytree(undisturbed_toy.out, tmp_path / name / "run") / "config.yaml"
    config.write_text(re.sub(r"(?m)^seed: .*", "seed: 4711", config.read_text()))
    assert command(capsys, "report", "a/run", "b/run").out == "report.html\n"
    page = (tmp_path / "report.html").read_text("utf-8")
    settings = page[page.index("Settings that differ") :]
    assert re.findall(r"<tr><td>(.*?)</td>.*<td>(.*?)</td></tr>", settings) == [("seed", "4711")]
    loss = base64.b64decode(re.search(r'alt="Loss" src="[^,]*,([^"]*)', page)[1]).decode()
    colours = re.findall(r'background: (#\w+)"></span>[ab]/run', page)
    assert len(set(colours)) == 2 and all(colour in loss for colour in colours)
    assert "given twice" in command(capsys, "report", "a/run", "b/../a/run", status=2).err
