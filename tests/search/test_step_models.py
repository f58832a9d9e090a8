"""Hot words and language models, each against a plain definition."""

import random
from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from plain_ngrams import ngram_of, random_entries, sentence_log10, stored

from descant.errors import DescantError
from descant.inference.guidance import language_models
from descant.inference.guidance.language_models import open_language_model
from descant.models.heads.lstm_predictor import LstmPredictor
from descant.models.heads.transducer import Joiner
from descant.models.language_model import LstmLanguageModel
from descant.search import word_ngram
from descant.search.ctc import PrefixBeam
from descant.search.guide import Guide
from descant.search.hot_words import HotWords, Phrase
from descant.search.neural_lm import NeuralLm
from descant.search.ngram import LN_10, TokenNGram
from descant.search.step_models import sentence_scores
from descant.search.transducer import Beam
from descant.search.word_ngram import WordNGram
from descant.text.imported import PieceListTokenizer
from descant.text.units import SPECIAL_PIECES, CharacterTokenizer
from descant.text.vocabulary import Vocabulary

CPU = torch.device("cpu")
LETTERS = Vocabulary(CharacterTokenizer("▁,ABCDEKNRWX北京大"))
SUBWORDS = Vocabulary(PieceListTokenizer([*SPECIAL_PIECES, "▁", "▁A", "▁AB", "A", "B", "BC", "C", "X", ",", "'X"]))


def bonuses(model, tokens):
    """What each token adds, and then the end. Blanks come between, and all ways to ask must agree."""
    state, found = model.start(1, 1), []
    for token in tokens:
        nothing, state = model.step(state, torch.tensor([[0]]))
        foreseen = float(model.next_scores(state)[0, 0, token])
        added, state = model.step(state, torch.tensor([[token]]))
        assert (float(nothing), float(added)) == pytest.approx((0, foreseen), abs=1e-5)
        found.append(float(added))
    return [*found, float(model.end_scores(state))]


def anywhere(phrases):
    return HotWords.of(
        [Phrase(LETTERS.tokenizer.encode(text), bonus, False) for text, bonus in phrases.items()], LETTERS, CPU
    )


@pytest.mark.parametrize(
    ("phrases", "text", "expected"),
    [
        (["ABCD"], "ABCX", [1, 1, 1, -3, 0]),
        (["ABCD"], "XAB", [0, 1, 1, -2]),
        (["ABAC"], "ABABAC", [1, 1, 1, -1, 1, 1, 0]),
        (["NEW", "NEWARK"], "NEWARK", [1, 1, 1, 1, 1, 1, 0]),
        (["NEW", "NEWARK"], "NEWAX", [1, 1, 1, 1, -1, 0]),
        (["ABCDE", "BC"], "ABCDX", [1, 1, 1, 1, -2, 0]),
    ],
)
def test_a_match_earns_as_it_goes_and_gives_back_what_no_phrase_keeps(phrases, text, expected):
    assert bonuses(anywhere({each: len(each) for each in phrases}), LETTERS.tokenizer.encode(text)) == pytest.approx(
        expected
    )


@given(
    st.dictionaries(st.text("AB", min_size=1, max_size=4), st.integers(-3, 9), min_size=1, max_size=6), st.text("ABC")
)
def test_the_total_is_that_of_the_leftmost_longest_matches(phrases, text):
    total, rest = 0, text
    while rest:
        match = max((each for each in phrases if rest.startswith(each)), key=len, default="")
        total, rest = total + phrases.get(match, 0), rest[len(match) or 1 :]
    assert sum(bonuses(anywhere(phrases), LETTERS.tokenizer.encode(text))) == pytest.approx(total, abs=1e-4)


@pytest.mark.parametrize("vocabulary", [LETTERS, SUBWORDS])
@pytest.mark.parametrize(
    ("text", "total"), [("AB", 1), ("AB AB, X", 2), ("ABX XAB", 0), ("AB C", 10), ("X AB CX", 1), ("AB AB C AB", 12)]
)
def test_a_phrase_starts_and_ends_with_its_words(vocabulary, text, total):
    phrases = [
        Phrase(ways[0], bonus, True) for ways, bonus in zip(vocabulary.spell(["AB", "AB C"]), (1, 10), strict=True)
    ]
    assert sum(bonuses(HotWords.of(phrases, vocabulary, CPU), vocabulary.tokenizer.encode(text))) == pytest.approx(
        total, abs=1e-5
    )


@pytest.mark.parametrize("vocabulary", [LETTERS, SUBWORDS])
def test_a_word_model_gives_the_files_score_of_the_words(vocabulary, tmp_path):
    words, rng = ["a", "ab", "abc", "cab", "bb"], random.Random(0)
    entries = random_entries(words, 3, seed=1)
    model = replace(open_language_model(stored(tmp_path / "lm", entries), vocabulary, "auto", CPU), bonus=0.5)
    assert isinstance(model, WordNGram)
    penalty = max(word_ngram.UNKNOWN_FACTOR * LN_10 * entries["<unk>",][0], -word_ngram.MOST_UNKNOWN_COST)
    for _ in range(40):
        sentence = rng.choices([*words, "ca", "abcx", "x"], k=rng.randrange(5))
        unknown = sum(penalty - word_ngram.BYTE_COST * len(word) for word in sentence if word not in words)
        expected = LN_10 * sentence_log10(entries, sentence) + unknown + 0.5 * len(sentence)
        tokens = vocabulary.tokenizer.encode(rng.choice([" ", ", "]).join(sentence).upper())
        assert sum(bonuses(model, tokens)) == pytest.approx(expected, abs=1e-4)


def test_a_phrase_may_be_followed_by_a_possessive():
    model = HotWords.of([Phrase(SUBWORDS.spell(["AB"])[0][0], 1, True)], SUBWORDS, CPU)
    assert sum(bonuses(model, SUBWORDS.tokenizer.encode("AB'X C"))) == pytest.approx(1)


def test_a_file_in_capitals_does_not_make_a_model_of_both_cases_write_capitals(tmp_path):
    vocabulary, entries = Vocabulary(CharacterTokenizer("▁ABab")), random_entries(["AB", "BA"], 2, 0)
    model = open_language_model(stored(tmp_path / "lm", entries), vocabulary, "auto", CPU)
    small, first, capitals = sentence_scores(model, vocabulary.tokenizer.encode_batch(["ab", "Ab", "AB"])).tolist()
    assert capitals < small == first == pytest.approx(LN_10 * sentence_log10(entries, ["AB"]), abs=1e-4)


def test_no_search_reads_a_value_from_the_device(tmp_path, monkeypatch):
    """Tensors on the meta device have none. That device has no autocast either."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    meta, classes = torch.device("meta"), len(LETTERS.texts)
    models = [
        HotWords.of([Phrase([3, 5, 6], 3, True)], LETTERS, meta),
        open_language_model(stored(tmp_path / "words", random_entries(["a", "ab"], 3, 0)), LETTERS, "auto", meta),
        open_language_model(stored(tmp_path / "tokens", random_entries("▁AB", 3, 0)), LETTERS, "auto", meta),
        NeuralLm(LstmLanguageModel(classes, 1, layers=1, dim=8, dropout=0).to(meta)),
    ]
    guide = Guide([(0.5, model) for model in models])
    ctc = PrefixBeam(2, 4, meta, guide.scorers(2, 4))
    ctc.advance(torch.zeros(2, classes, device=meta))
    predictor, joiner = LstmPredictor(classes, 8).to(meta), Joiner(8, 8, 8, classes).to(meta)
    transducer = Beam(predictor, joiner, 2, 4, 0.0, guide.scorers(2, 4))
    transducer.advance(torch.zeros(2, 8, device=meta), torch.ones(2, 1, dtype=torch.bool, device=meta))
    assert ctc.final_scores().shape == transducer.final_scores().shape == (2, 4)


def test_words_are_found_in_a_script_without_spaces(tmp_path):
    entries = {("<s>",): (-99, 0), ("</s>",): (-1, 0), ("北京",): (-1, 0), ("大",): (-2, 0), ("北京", "大"): (-0.5, 0)}
    model = open_language_model(stored(tmp_path / "lm", entries), LETTERS, "auto", CPU)
    assert sum(bonuses(model, LETTERS.tokenizer.encode("北京大北京"))) == pytest.approx(LN_10 * -3.5)


@pytest.mark.parametrize(
    ("vocabulary", "symbols"),
    [
        (SUBWORDS, ["▁A", "▁AB", "BC"]),
        (LETTERS, ["▁", "A", "B"]),
        (LETTERS, ["|", "a", "b"]),
        (LETTERS, ["<space>", "A", "B"]),
    ],
)
def test_a_token_model_gives_the_files_score_of_the_tokens(vocabulary, symbols, tmp_path):
    entries, pieces = random_entries(symbols, 3, seed=2), vocabulary.tokenizer.pieces
    model = open_language_model(stored(tmp_path / "lm", entries), vocabulary, "auto", CPU)
    token_of = {each: pieces.index(each.upper() if each.upper() in pieces else "▁") for each in [*symbols, "X"]}
    sentences = [random.Random(length).choices(list(token_of), k=length) for length in range(9)]
    tokens = [[token_of[each] for each in sentence] for sentence in sentences]
    expected = [LN_10 * sentence_log10(entries, sentence) for sentence in sentences]
    assert isinstance(model, TokenNGram) and sentence_scores(model, tokens).tolist() == pytest.approx(
        expected, abs=1e-4
    )
    assert sum(bonuses(replace(model, bonus=2), tokens[-1])) == pytest.approx(expected[-1] + 16, abs=1e-4)


@pytest.mark.parametrize(
    ("symbols", "words"), [(["▁the", "▁of", "ing"], "are tokens of"), (["да", "нет"], "can write only 0%")]
)
def test_a_model_of_other_tokens_or_another_script_is_refused(symbols, words, tmp_path):
    with pytest.raises(DescantError, match=words):
        open_language_model(stored(tmp_path / "lm", random_entries(symbols, 2, 0)), LETTERS, "auto", CPU)


def test_a_large_file_is_parsed_once_until_it_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(language_models, "CACHED_FROM_BYTES", 0)
    tokens, totals = [LETTERS.tokenizer.encode("AB A")], []
    for seed in 0, 1:
        path = stored(tmp_path / "lm", random_entries(["a", "ab"], 2, seed))
        totals.append(float(sentence_scores(open_language_model(path, LETTERS, "auto", CPU), tokens)))
        assert totals[-1] == pytest.approx(LN_10 * ngram_of(path).log10_probability(["ab", "a"]), abs=1e-4)
    monkeypatch.delattr(language_models, "read_arpa")
    monkeypatch.delattr(language_models, "build_lexicon")
    assert float(sentence_scores(open_language_model(path, LETTERS, "auto", CPU), tokens)) == totals[1] != totals[0]
