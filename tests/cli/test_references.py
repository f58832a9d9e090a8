"""What `evaluate` says of references that are missing, or written otherwise than the model writes."""

import json

import pytest
from runs import read_lines, write_lines
from untrained import command, recogniser

from descant.tasks.recognition import Recognition
from descant.transcripts.transcript import Transcript

HEARD = "open my red jacket"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return recogniser(tmp_path_factory.mktemp("references") / "model")


@pytest.fixture(autouse=True)
def hearing_rightly(monkeypatch):
    monkeypatch.setattr(Recognition, "predict", lambda _, batch: [Transcript(HEARD, [])] * len(batch.lengths))


@pytest.fixture
def figures(tones, tmp_path, capsys):
    def evaluate(model, texts, *settings):
        line = read_lines(tones / "dev.jsonl")[0] | {"audio_filepath": str(tones / "dev-0.wav")}
        lines = [line | {"id": f"u{number}", "text": text} for number, text in enumerate(texts)]
        manifest = write_lines(tmp_path / "test.jsonl", lines)
        return json.loads(command(capsys, "evaluate", model, manifest, "--json", *settings).out)

    return evaluate


def test_a_manifest_without_transcripts_is_refused(shared, model, capsys):
    said = command(capsys, "evaluate", model, shared / "cases/no-transcripts/untranscribed.jsonl", status=2).err
    assert "has no transcripts" in said
    assert "descant transcribe" in said


def test_some_empty_references_are_stated(model, figures, caplog):
    assert figures(model, [HEARD, " "])["wer"] == 100
    assert "1 reference is empty (of 2" in caplog.text


def test_the_other_case_gives_both_figures(shared, model, capsys, caplog):
    printed = command(capsys, "evaluate", model, shared / "cases/other-case/test.csv").out
    shown = dict(map(str.split, printed.splitlines()))
    assert (shown["wer"], shown["wer_normalised"], shown["cer_normalised"]) == ("100.00", "0.00", "0.00")
    assert "differ in letter case:" in caplog.text


@pytest.mark.parametrize(
    ("reference", "wer", "advice"),
    [
        ("Open my red jacket.", 50, "text.case=lower text.punctuation=remove"),
        ("open my red jacket!", 25, "text.punctuation=remove"),
    ],
)
def test_the_advice_gives_the_second_figure(model, figures, caplog, reference, wer, advice):
    found = figures(model, [reference])
    assert (found["wer"], found["wer_normalised"]) == (wer, 0)
    assert f"add {advice}." in caplog.text
    assert figures(model, [reference], *advice.split())["wer"] == 0


def test_real_errors_get_no_second_figure(model, figures, caplog):
    assert "wer_normalised" not in figures(model, ["Shut my red jacket"])
    assert "differ in" not in caplog.text


def test_a_model_scores_as_it_was_trained_without_the_tables_file(tmp_path, figures):
    (table := tmp_path / "table.tsv").write_text("coat\tjacket\n")
    model = recogniser(tmp_path / "model", "text.case=lower", "text.punctuation=remove", f"text.replacements={table}")
    table.unlink()
    assert figures(model, ["Open my red COAT."])["wer"] == 0
    assert figures(model, ["Open my red COAT."], "text.replacements=null")["wer"] == 25
