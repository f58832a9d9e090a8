"""Hot words, `lm`, `--lm`, `--nbest` and `--tune` on the command line."""

import json

import numpy as np
import pytest
import soundfile
from plain_ngrams import entries_of
from runs import read_lines, write_corpus, write_lines
from small_recognisers import sweep
from untrained import ECAPA, TEXTS, ZIPFORMER, command, recogniser, store

import descant
from descant.errors import DescantError
from descant.inference.guidance import tuning
from descant.inference.guidance.language_models import read_ngram
from descant.tasks.recognition import Recognition


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guidance")
    write_lines(folder / "dev.jsonl", [line | {"text": "fox"} for line in read_lines(write_corpus(folder, "dev", 2))])
    recogniser(folder / "asr", *ZIPFORMER, longest_seconds=2)
    store(folder / "voices", "ecapa-tiny", ECAPA)
    (folder / "text.txt").write_text("A quick fox.\n<s> Low, mid </s>\n" * 9)
    (folder / "hot.txt").write_bytes("\r\nFOX :60\r\nZürich\r\n".encode("utf-8-sig"))
    descant.estimate_lm(folder / "asr", folder / "dev.jsonl", out=folder / "fox.arpa")
    return folder


@pytest.fixture
def run(folder, capsys, monkeypatch):
    monkeypatch.chdir(folder)
    return lambda line, status=0: command(capsys, *line.split(), status=status)


def test_text_is_normalised_as_the_model_writes_and_its_units_suit_it(run, tmp_path):
    run(f"lm asr text.txt dev.jsonl --out {tmp_path}/words.arpa")
    entries = entries_of(tmp_path / "words.arpa")
    assert {gram[0] for gram in entries} == {"<s>", "</s>", "<unk>", "a", "quick", "fox", "low", "mid"}
    assert ("a", "quick", "fox") in entries and max(map(len, entries)) == 3
    run(f"lm asr text.txt --units tokens --order 2 --out {tmp_path}/words.arpa")
    assert {("q", "u"), ("▁", "f"), ("h",)} < entries_of(tmp_path / "words.arpa").keys()
    (tmp_path / "new.txt").write_text("low mid high quick")
    made = descant.estimate_lm("asr", tmp_path / "new.txt", out=tmp_path / "new.arpa.gz")
    assert made.units == "tokens" and made.path.read_bytes()[:2] == b"\x1f\x8b"
    assert read_ngram(made.path).log10_probability("low") > read_ngram(made.path).log10_probability("owl")


def test_text_in_one_case_gives_words_for_a_model_of_both_cases(tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(TEXTS, "ann", "Low MID high LOW mid")
    model, text = recogniser(tmp_path / "asr"), tmp_path / "text.txt"

    def units(line, **options):
        text.write_text(line)
        return descant.estimate_lm(model, text, out=tmp_path / "lm.arpa", **options).units

    assert (units("Low mid"), units("LOW MID"), units("low mid")) == ("tokens", "words", "words")
    assert "--units words" not in caplog.text
    assert units("LOW MID", units="tokens") == "tokens" and "--units words" in caplog.text


def test_compare_gives_hot_words_to_the_second_model_alone(run):
    found = json.loads(run("compare asr asr dev.jsonl --hot-words hot.txt --json").out)
    assert found["changed"] and all("fox" in each["b"] and "fox" not in each["a"] for each in found["changed"])


def test_a_tuned_model_keeps_no_encoder_output_on_disk(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "CANDIDATES", {"hot_word_weight": (2.0,)})
    monkeypatch.setattr(tuning.tempfile, "tempdir", str(tmp_path))
    tuned, _ = descant.load(folder / "asr", hot_words=["fox"]).tune(folder / "dev.jsonl")
    tuned.transcribe(sweep(8000, 100, 7000))
    assert not list(tmp_path.glob("descant-tune-*"))


def test_a_recogniser_whose_task_takes_no_hot_words_says_so(folder, monkeypatch):
    monkeypatch.delattr(Recognition, "guided")
    with pytest.raises(DescantError, match="Recognition takes no hot words"):
        descant.load(folder / "asr", hot_words=["fox"])


def test_a_file_of_hot_words_steers_and_what_cannot_be_written_is_named(run, caplog):
    assert "fox" in run("transcribe asr dev-0.wav --hot-words hot.txt").out.split()
    assert "'Zürich'" in caplog.text
    assert (
        run("transcribe asr search.hot_word_weight=0 dev-0.wav --hot-words hot.txt").out
        == run("transcribe asr dev-0.wav").out
    )


def test_n_best_lists_are_json_and_bound_the_error_rate(run):
    line = json.loads(run("transcribe asr dev-0.wav --nbest 5").out)
    assert len(line["nbest"]) == 5 and line["nbest"][0]["text"] == line["text"] and "score" in line["nbest"][4]
    assert list(json.loads(run("transcribe asr dev-0.wav --json").out)) == ["audio", "text", "words"]
    figures = json.loads(run("evaluate asr dev.jsonl --nbest 8 --json").out)
    assert figures["oracle_wer"] <= figures["wer"]


def test_a_long_recording_has_one_list_over_its_pieces(folder, tmp_path):
    pause, part = np.zeros(16000, np.float32), sweep(24000, 100, 7000)
    soundfile.write(tmp_path / "long.wav", np.concatenate([part, pause] * 4), 16000)
    model = descant.load(folder / "asr", ["search.beam=6"])
    ranked = model.transcribe(tmp_path / "long.wav", nbest=3)
    assert ranked.words == model.transcribe(tmp_path / "long.wav").words and ranked.nbest[-1].words[-1].start > 7
    assert len({each.text for each in ranked.nbest}) == 3 and ranked.nbest[0].score >= ranked.nbest[1].score


def test_tuning_encodes_once_and_its_weights_give_its_figures(run, monkeypatch):
    calls, encode = [], Recognition.encode_batch
    monkeypatch.setattr(Recognition, "encode_batch", lambda *given: calls.append(1) or encode(*given))
    monkeypatch.setattr(tuning, "CANDIDATES", {"lm_weight": (0.0, 20.0), "lm_bonus": (0.0,), "hot_word_weight": (1.0,)})
    tuned = json.loads(run("evaluate asr dev.jsonl --lm fox.arpa --tune --json search.lm_weight=0.001").out)
    weights = " ".join(f"{name}={tuned.pop(name)}" for name in ("search.lm_weight", "search.lm_bonus"))
    assert len(calls) == 1 and weights.startswith("search.lm_weight=20")
    assert json.loads(run(f"evaluate asr dev.jsonl --lm fox.arpa --json {weights}").out) == tuned


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("transcribe asr dev-0.wav --hot-words none.txt", "none.txt: cannot be read"),
        ("transcribe asr dev-0.wav --lm text.txt", "is not an ARPA file"),
        ("transcribe asr dev-0.wav --lm voices", "not a language model"),
        ("transcribe asr dev-0.wav --lodr fox.arpa", "Add --lm"),
        ("transcribe asr dev-0.wav --nbest 0", "search.nbest is invalid"),
        ("transcribe asr dev-0.wav --nbest 2 --format srt", "cannot be written as srt"),
        ("transcribe asr dev-0.wav search.baem=2", "Did you mean search.beam"),
        ("transcribe asr search.beam=2", "no audio"),
        ("evaluate asr dev.jsonl --tune", "no weights to tune"),
        ("evaluate asr dev.jsonl --hot-words hot.txt --errors hot.txt --overwrite", "is also an input"),
        ("evaluate voices dev.jsonl --lm fox.arpa", "not a recogniser"),
        ("lm voices text.txt --out x.arpa", "not a recogniser"),
        ("lm asr text.txt --order 13 --out x.arpa", "from 1 to 12"),
        ("lm asr text.txt none.txt --out x.arpa", "no such file"),
    ],
)
def test_mistakes_are_explained(run, line, words):
    assert words in run(line, status=2).err


@pytest.mark.parametrize(
    ("options", "idle"),
    [
        ("search.lm_weight=1 --rescore", {"search.lm_weight", "--rescore"}),
        ("--head ctc --beam 8 --lm fox.arpa search.lm_weight=1", set()),
        ("--search greedy --nbest 2", {"--search"}),
    ],
)
def test_an_option_without_effect_is_named(run, options, idle, caplog):
    run(f"transcribe asr dev-0.wav {options}")
    assert {message.split()[0] for message in caplog.messages if "has no effect" in message} == idle
