"""Kinds of error, intervals, and the comparison of two models' texts."""

import jiwer
import numpy as np
import pytest
from text_support import build

from descant.data.utterance import Utterance
from descant.errors import DescantError
from descant.scoring.analysis import Analysis
from descant.scoring.comparison import Decoded, compare_texts

TEN = "a b c d e f g h i j"
PLAIN = build([TEN], units="char")


def utterances(texts, speakers=None):
    names = speakers or [""] * len(texts)
    return [Utterance(id=f"u{n}", source="", duration=1, text=text, speaker=names[n]) for n, text in enumerate(texts)]


def with_errors(count):
    return " ".join(["x"] * count + TEN.split()[count:])


def figures(references, texts, speakers=None):
    return Analysis.of(utterances(references, speakers), list(zip(references, texts, strict=True))).figures()


def test_kinds_of_error_are_those_of_jiwer():
    references, texts = ["the cat sat", "a b c d", "go"], ["a cat sat down", "a d", "go"]
    found, expected = figures(references, texts), jiwer.process_words(references, texts)
    for kind in "substitutions", "deletions", "insertions":
        assert found[kind] == getattr(expected, kind) > 0


def test_a_script_without_spaces_is_counted_by_character():
    found = figures(["这个很好", "你好"], ["那个好", "你好"])
    assert (next(iter(found)), found["words"], found["substitutions"], found["deletions"]) == ("mer", 6, 1, 1)
    assert (found["mer_low"], found["mer_high"]) == (0, 50)


def test_the_interval_has_the_width_of_the_standard_error_in_any_order():
    errors = np.random.default_rng(0).binomial(10, 0.2, 400)
    rows, pairs = utterances([TEN] * 400), [(TEN, with_errors(count)) for count in errors]
    found = Analysis.of(rows, pairs).figures()
    margin = 1.96 * 10 * errors.std() / 20
    assert found["wer"] - found["wer_low"] == pytest.approx(margin, rel=0.06)
    assert found["wer_high"] - found["wer"] == pytest.approx(margin, rel=0.06)
    assert Analysis.of(rows[::-1], pairs[::-1]).figures() == found


def test_speakers_are_resampled_if_there_are_enough():
    texts = [with_errors(n % 10) for n in range(200)]
    ten, nine = (figures([TEN] * 200, texts, [f"s{min(n % 10, most)}" for n in range(200)]) for most in (9, 8))
    assert (ten["resampled_speakers"], nine["resampled_utterances"]) == (10, 200)
    # Student's interval for the ten speakers' rates, 0 to 90.
    assert (ten["wer_high"] - ten["wer_low"]) / 2 == pytest.approx(2.262 * 30.28 / 10**0.5, rel=0.06)
    assert nine["wer_high"] - nine["wer_low"] < 9


def test_one_utterance_has_no_interval_and_empty_references_give_numbers():
    assert "wer_low" not in figures([TEN], ["x"])
    assert np.isfinite(list(figures(["", "a"], ["x", "a"]).values())).all()


def test_pairing_shows_a_difference_that_the_separate_intervals_hide():
    rows = utterances([TEN] * 40)
    a, b = (Decoded([with_errors(n % 9 + more) for n in range(40)], PLAIN) for more in (1, 0))
    found = compare_texts(rows, a, b)
    assert found["b"]["wer_high"] > found["a"]["wer_low"]
    assert [found[name] for name in ("difference", "low", "high")] == pytest.approx([-10] * 3)
    assert (found["probability_of_improvement"], found["improved"], found["worsened"]) == (1, 40, 0)
    assert compare_texts(rows, b, a)["high"] == pytest.approx(10)


def test_neither_model_loses_by_its_way_of_writing():
    rows = utterances(["Open my coat.", "Shut it, Ann!"])
    capitals = Decoded(["OPEN MY COAT", "SHUT IT DAN"], PLAIN)
    replacing = Decoded(["Open my jacket.", "Shut it, Ann!"], build([TEN], replacements={"coat": "jacket"}))
    found = compare_texts(rows, capitals, replacing)
    assert found["ignored"] == ["case", "punctuation"]
    assert [each["id"] for each in found["changed"]] == ["u1"]
    assert (found["a"]["substitutions"], found["b"]["substitutions"]) == (1, 0)
    assert compare_texts(rows, capitals, replacing, keep=["case"])["a"]["wer"] == 100


def test_references_that_the_models_read_differently_are_left_out():
    rows = utterances(["(7시)/(일곱 시) 에", "네"])
    a, b = (Decoded(["네", "네"], PLAIN.with_notation(notation)) for notation in ("phonetic", "spelling"))
    assert compare_texts(rows, a, b)["left_out"] == 1
    with pytest.raises(DescantError, match="read every reference differently"):
        compare_texts(rows[:1], a._replace(texts=["네"]), b._replace(texts=["네"]))
