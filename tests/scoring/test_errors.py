import jiwer
import pytest
from hypothesis import given
from hypothesis import strategies as st

from descant.scoring.errors import ErrorCounts, align_words, count_errors

sentences = st.lists(st.sampled_from(["a", "A", "at", "cat", "кот", "猫"]), max_size=8).map(" ".join)


@given(st.lists(st.tuples(sentences, sentences), min_size=1, max_size=4))
def test_rates_agree_with_jiwer(pairs):
    total = sum((count_errors(*pair) for pair in pairs), ErrorCounts())
    references, hypotheses = map(list, zip(*pairs, strict=True))
    assert total.wer == pytest.approx(100 * jiwer.wer(references, hypotheses))
    assert total.cer == pytest.approx(100 * jiwer.cer(references, hypotheses))
    assert total.utterances == len(pairs)


@given(sentences, sentences)
def test_alignment_holds_both_texts_with_the_fewest_errors(reference, hypothesis):
    pairs = align_words(reference, hypothesis)
    assert [said for said, _ in pairs if said] == reference.split()
    assert [heard for _, heard in pairs if heard] == hypothesis.split()
    assert sum(said != heard for said, heard in pairs) == count_errors(reference, hypothesis).word_errors


def test_known_counts():
    assert count_errors(" the  cat sat ", "the bat\tsat down") == ErrorCounts(2, 3, 6, 11, 1)
    assert align_words("a b c", "b c d") == [("a", None), ("b", "b"), ("c", "c"), (None, "d")]


def test_empty_references():
    assert (ErrorCounts().wer, ErrorCounts().cer) == (0, 0)
    assert count_errors("", "oh no").wer == 200
