"""The neural language model: its network, its training on text in the one loop, and its use."""

import json
import math
import re
import shutil

import numpy as np
import pytest
import torch
from runs import Job, read_lines
from untrained import command, recogniser, store

import descant
from descant.api.planning import plan
from descant.data.index.text import MAX_CHARACTERS, cut_line, open_text
from descant.errors import DescantError
from descant.inference.guidance.language_models import open_language_model
from descant.models.language_model import LstmLanguageModel
from descant.search.step_models import sentence_scores
from descant.tasks.abilities import ModelsText
from descant.text.imported import PieceListTokenizer
from descant.text.vocabulary import Vocabulary

SMALL = ["model.dim=16", "model.layers=2", "train.max_steps=12", "train.validate_every=4", "optimiser.lr=0.03"]
WORDS = ["Low", "mid", "HIGH", "fox"]


def job_in(folder, texts):
    settings = [*SMALL, "train.exact=true", "train.log_every=1", "batch.per_step=2", f"text.tokenizer={texts / 'asr'}"]
    return Job("lm-lstm", texts / "text.txt", folder / "lm", settings=settings)


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("texts"), np.random.default_rng(0)
    recogniser(folder / "asr", "text.case=lower", "text.punctuation=remove")
    lines = [" ".join(rng.choice(WORDS, rng.integers(1, 6))) + "!" for _ in range(200)]
    (folder / "text.txt").write_text("\n".join(["...", *lines]))
    return folder


@pytest.fixture(scope="module")
def alone(texts):
    job = job_in(texts, texts)
    job.messages = job.run(1)
    return job


def test_steps_of_a_search_give_the_score_of_the_sentence_whatever_the_padding():
    torch.manual_seed(0)
    model, sentences = LstmLanguageModel(9, 1, layers=2, dim=8, dropout=0.5).eval(), torch.randint(2, 9, (2, 3, 4))
    (log_probs, state), total = model.start(2, 3), 0
    for tokens in sentences.unbind(2):
        total += log_probs.gather(2, tokens[..., None])[..., 0]
        log_probs, state = model.step(state, tokens)
    assert {part.shape for part in state} == {(2, 3, 8)}
    padded = torch.cat([sentences.flatten(0, 1), torch.randint(9, (6, 3))], 1)
    torch.testing.assert_close(-model(padded, torch.full((6,), 4)), (total + log_probs[..., 1]).flatten())


def test_it_learns_with_the_recognisers_tokens_and_normalisation(alone, texts):
    task, tokenizer = descant.load(alone.out).task, descant.load(texts / "asr").task.tokenizer
    assert isinstance(task, ModelsText) and task.tokenizer.fingerprint == tokenizer.fingerprint
    assert alone.logged("dev")[12]["perplexity"] < min(alone.logged("dev")[4]["perplexity"], 0.7 * len(tokenizer))
    assert read_lines(alone.out / "excluded.jsonl") == [
        {"id": "1", "text": "...", "reason": "empty after normalisation"}
    ]
    assert not re.search(r"audio|hours|minutes|seconds|utterance|\d s\b|no effect", alone.messages)
    assert f"descant transcribe {texts / 'asr'} AUDIO --lm {alone.out / 'model'}" in alone.messages
    assert f"perplexity {alone.logged('dev')[12]['perplexity']:.2f}." in alone.messages


def test_two_processes_resume_to_the_same_bytes_without_the_recogniser(alone, texts, tmp_path):
    job = job_in(tmp_path, shutil.copytree(texts, tmp_path / "copy", ignore=shutil.ignore_patterns("lm")))
    job.run(1, "train.stop_at=3")
    shutil.rmtree(tmp_path / "copy" / "asr")
    job.run(2)
    assert job.weights == alone.weights
    assert (job.logged("loss"), job.logged("dev")) == (alone.logged("loss"), alone.logged("dev"))


def test_the_best_weights_are_kept_when_the_run_reaches_its_end(texts, tmp_path):
    job = job_in(tmp_path, texts)
    job.dev = tmp_path / "dev.txt"
    job.dev.write_text("quack quack")
    job.run(1)
    scores = {step: dev["perplexity"] for step, dev in job.logged("dev").items()}
    assert scores[12] > min(scores.values())
    assert descant.load(job.out).evaluate(job.dev)["perplexity"] == pytest.approx(min(scores.values()))


def test_evaluate_gives_the_perplexity_of_validation(alone, capsys):
    held_out = alone.out / "held_out.jsonl"
    figures, task = (
        json.loads(command(capsys, "evaluate", alone.out, held_out, "--json").out),
        descant.load(alone.out).task,
    )
    assert figures == pytest.approx(alone.logged("dev")[12], abs=0.01)
    rows = [task.tokenizer.encode(line["text"]) for line in read_lines(held_out)]
    loss = sum(task.model(torch.tensor([row]), torch.tensor([len(row)])).item() for row in rows)
    assert figures["perplexity"] == pytest.approx(math.exp(loss / sum(len(row) + 1 for row in rows)), abs=0.01)


def test_the_report_speaks_of_sentences(alone, capsys, tmp_path):
    command(capsys, "report", alone.out, "--out", tmp_path / "report.html")
    assert "179 sentences, 1 excluded" in (tmp_path / "report.html").read_text()


def test_plan_counts_tokens_and_excludes_what_no_batch_holds(texts, tmp_path):
    (tmp_path / "text.txt").write_text("low\nmid fox\n" + "high " * 10)
    figures = plan("lm-lstm", [f"text.tokenizer={texts / 'asr'}", "batch.tokens=20"], train=tmp_path / "text.txt")
    assert (figures["sentences"], figures["tokens"], figures["excluded"]) == (2, 12, 1)


def test_prose_is_brought_to_the_only_case_and_signs_that_the_recogniser_writes(tmp_path):
    (tmp_path / "text.txt").write_text("A QUICK FOX, HIGH!")
    words = [f"text.tokenizer={recogniser(tmp_path / 'asr')}"]
    assert plan("lm-lstm", words, train=tmp_path / "text.txt")["tokens"] == len("a quick fox high") + 1
    with pytest.raises(DescantError, match="cannot write"):
        plan("lm-lstm", [*words, "text.case=keep"], train=tmp_path / "text.txt")


def test_a_search_scores_sentences_as_training_does_where_the_blank_ends_them(tmp_path):
    PieceListTokenizer(["<blk>", *"lowmidhgaquckfx▁"]).save(tmp_path / "tokens")
    task = descant.load(store(tmp_path / "lm", "lm-lstm", [f"text.tokenizer={tmp_path / 'tokens'}"])).task
    model = open_language_model(tmp_path / "lm", Vocabulary(task.tokenizer), "auto", torch.device("cpu"))
    rows = task.tokenizer.encode_batch(["low fox", "l"])
    expected = [-task.model(torch.tensor([row]), torch.tensor([len(row)])).item() for row in rows]
    assert task.model.end_id == 0 and sentence_scores(model, rows).tolist() == pytest.approx(expected, abs=1e-4)


def test_a_language_model_of_the_users_own_task_is_fused_once_it_is_trusted(texts, tmp_path, monkeypatch):
    settings = store(tmp_path / "lm", "lm-lstm", [f"text.tokenizer={texts / 'asr'}"]) / "settings.yaml"
    settings.write_text(settings.read_text().replace("task: language_model", "task: own_lm:LanguageModel"))
    (tmp_path / "own_lm.py").write_text("from descant.tasks.language_model import LanguageModel")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(DescantError, match="--trust-task"):
        descant.load(texts / "asr", lm=tmp_path / "lm")
    assert descant.load(texts / "asr", lm=tmp_path / "lm", trust_task=True).task.guide.fused


def test_a_long_line_is_cut_and_loses_nothing(tmp_path):
    line = "One, two. Three! " + "word " * 300 + "x" * 700
    pieces = list(cut_line(line))
    assert pieces[:2] == ["One, two.", "Three!"] and max(map(len, pieces)) == MAX_CHARACTERS
    assert " ".join(pieces[:-1]) + pieces[-1] == line
    (tmp_path / "text.txt").write_text(f"Short. Whole.\n{line}")
    assert [each.text for each in open_text(tmp_path / "text.txt")] == ["Short. Whole.", *pieces]


def test_mistakes_name_the_right_command(alone, texts, tones, tmp_path, capsys):
    with pytest.raises(DescantError, match=r"text\.tokenizer=RECOGNISER"):
        plan("lm-lstm", train=alone.train)
    with pytest.raises(DescantError, match=r"text\.tokenizer=\S+asr in place of --init"):
        descant.train("lm-lstm", train=alone.train, out=tmp_path / "run", init=texts / "asr")
    for name, *more in ["transcribe"], ["embed", "--out", tmp_path / "voices.npz"]:
        assert "This is a language model" in command(capsys, name, alone.out, tones / "dev-0.wav", *more, status=2).err
