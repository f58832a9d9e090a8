"""Hot words and language models reach every head's search, and streams too."""

import pytest
import torch
from plain_ngrams import stored as stored_arpa
from small_recognisers import sweep
from untrained import CAUSAL, TEXTS, ZIPFORMER, recogniser

import descant
from descant.inference.prediction import predict_waveforms
from descant.models.heads.table import HEADS
from descant.search.ctc_prefix import PrefixScorer
from descant.search.step_models import sentence_scores
from descant.text.units import BLANK_ID

AUDIO = sweep(16000, 100, 7000)
ONLY_FOX = {
    ("<s>",): (-99, -50),
    ("</s>",): (-50, 0),
    ("fox",): (0, -50),
    ("<s>", "fox"): (0, 0),
    ("fox", "</s>"): (0, 0),
}


@pytest.fixture(scope="module")
def three_heads(tmp_path_factory):
    return recogniser(
        tmp_path_factory.mktemp("heads") / "model", *ZIPFORMER, "loss.attention=1", "search.method=greedy"
    )


@pytest.mark.parametrize("head", HEADS)
def test_each_steers_every_head_and_at_weight_0_changes_nothing(head, three_heads, tmp_path):
    model, lm = descant.load(three_heads, {"search.head": head}), stored_arpa(tmp_path / "lm.arpa", ONLY_FOX)
    usual = model.transcribe(AUDIO)
    assert "fox" in model.transcribe(AUDIO, hot_words={"FOX": 60}).text.split() and "fox" not in usual.text
    assert model.transcribe(AUDIO) == usual == model.transcribe(AUDIO, hot_words={"fox": 0})
    strong, off = ({"search.head": head, "search.lm_weight": weight, "search.hot_word_weight": 0} for weight in (50, 0))
    assert descant.load(three_heads, strong, lm=lm).transcribe(AUDIO).text == "fox"
    assert descant.load(three_heads, off, lm=lm, lodr=lm, hot_words={"fox": 60}).transcribe(AUDIO) == usual


@pytest.mark.parametrize("head", HEADS)
def test_every_head_gives_an_n_best_list_that_no_other_row_changes(head, three_heads):
    model = descant.load(three_heads, {"search.head": head}).with_search(nbest=3, hot_words=["mid", "low"])
    ranked = model.transcribe(AUDIO[:9000])
    texts, scores = [each.text for each in ranked.nbest], [each.score for each in ranked.nbest]
    assert len(set(texts)) == 3 and texts[0] == ranked.text and scores == sorted(scores, reverse=True)
    batched = predict_waveforms(model.task, [AUDIO, AUDIO[:9000]], model.device)[1].nbest
    assert {each.text: each.score for each in batched} == pytest.approx(dict(zip(texts, scores, strict=True)), abs=2e-3)


@pytest.mark.parametrize("head", ["transducer", "ctc"])
def test_a_stream_finds_what_the_whole_recording_gives(head, tmp_path):
    model = descant.load(recogniser(tmp_path / "model", *CAUSAL), {"search.head": head})
    session = model.stream(hot_words={"fox": 60}, nbest=2)
    for piece in torch.from_numpy(AUDIO).split(1000):
        session.accept(piece)
    streamed, whole = session.finish(), model.transcribe(AUDIO, hot_words={"fox": 60}, nbest=2)
    assert "fox" in streamed.text and [each.text for each in streamed.nbest] == [each.text for each in whole.nbest]


def test_rescoring_searches_with_the_plain_bonus_and_ends_with_the_scores_of_fusion(three_heads, tmp_path):
    def guide(*overrides, **given):
        return descant.load(three_heads, overrides, hot_words=["quick"], **given).task.guide

    def total(models):
        return sum(weight * float(sentence_scores(model, [tokens])) for weight, model in models)

    tokens, lm = descant.load(three_heads).task.tokenizer.encode("a quick"), stored_arpa(tmp_path / "lm", ONLY_FOX)
    plain, fused, rescoring = guide(), guide(lm=lm), guide("search.rescore=true", lm=lm)
    assert total(rescoring.fused) == total(plain.fused) < total(fused.fused[:1])
    assert total([*rescoring.fused, *rescoring.rescoring]) == pytest.approx(total(fused.fused), abs=1e-4)


@pytest.mark.parametrize(
    ("units", "known", "new"),
    [
        (["text.units=subword", "text.vocab_size=30"], "low mid high", "quick"),
        (["text.units=jamo"], "나는 학교 에 갑니다", "한국"),
        (["text.units=byte", "text.vocab_size=270"], "low mid high", "北京"),
        (["text.units=char"], "我 在 大学", "北京"),
    ],
)
def test_a_hot_word_that_the_language_model_lacks_appears_with_any_tokens(units, known, new, tmp_path, monkeypatch):
    monkeypatch.setitem(TEXTS, "ann", known)
    monkeypatch.setitem(TEXTS, "bob", new)
    folder = recogniser(tmp_path / "model", *ZIPFORMER, *units)
    (tmp_path / "text.txt").write_text(f"{known}\n" * 3, "utf-8")
    model = descant.load(folder, hot_words={new: 30})
    for symbols in "words", "tokens":
        lm = descant.estimate_lm(folder, tmp_path / "text.txt", out=tmp_path / f"{symbols}.arpa", units=symbols)
        guided = model.with_search(lm=lm)
        assert new in guided.transcribe(AUDIO).text and new not in model.transcribe(AUDIO, hot_words=[]).text


def test_a_blank_leaves_a_ctc_prefix_as_it_is():
    log_probs = torch.randn(1, 7, 5, generator=torch.Generator().manual_seed(0)).log_softmax(2)
    scorer = PrefixScorer(log_probs, torch.tensor([6]), 2)
    scorer.extend(torch.tensor([[0, 0]]), torch.tensor([[3, 4]]))
    scores, final = scorer.scores(), scorer.final()
    scorer.extend(torch.tensor([[1, 0]]), torch.tensor([[BLANK_ID, BLANK_ID]]))
    assert torch.equal(scorer.scores(), scores.flip(1)) and torch.equal(scorer.final(), final.flip(1))
