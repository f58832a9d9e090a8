import gzip
import math
import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from plain_ngrams import arpa_text, entries_of, log10_of, ngram_of, random_entries, sentence_log10, stored

from descant.errors import DescantError
from descant.text import arpa, kneser_ney

SYMBOLS = ["a", "é\u00a0b", "말", "\\c"]
TEXT = arpa_text(random_entries(SYMBOLS, 3, seed=0))


def sentences(seed, symbols=(*SYMBOLS, "new"), count=30):
    rng = random.Random(seed)
    return [rng.choices(symbols, range(1, len(symbols) + 1), k=rng.randrange(8)) for _ in range(count)]


@pytest.mark.parametrize(("order", "seed"), [(1, 0), (2, 1), (3, 2), (4, 3), (5, 4)])
def test_scores_follow_the_definition_even_where_pruning_took_a_history(order, seed, tmp_path, monkeypatch):
    monkeypatch.setattr(arpa, "BLOCK_CHARACTERS", 300)
    entries = random_entries(SYMBOLS, order, seed)
    ngram = ngram_of(stored(tmp_path / "lm.arpa", entries))
    for sentence in sentences(seed):
        assert ngram.log10_probability(sentence) == pytest.approx(sentence_log10(entries, sentence), abs=1e-5)


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(TEXT.encode(), mtime=0),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        ("Made by another tool.\n" + TEXT.replace("\t", "  ").replace("\n", " \n\n")).rstrip().encode(),
        TEXT.replace("<unk>", "<UNK>").replace("ngram 1=", "ngram  1=    ").encode(),
        TEXT.replace("\n\n\\1-", "\nngram 4=0\n\n\\1-").encode(),
    ],
    ids=["gzip", "windows", "utf-16", "spaces", "upper-case", "empty-order"],
)
def test_a_file_reads_alike_however_it_was_saved(content, tmp_path):
    (tmp_path / "lm").write_bytes(content)
    ngram, entries = ngram_of(tmp_path / "lm"), random_entries(SYMBOLS, 3, seed=0)
    for sentence in sentences(0):
        assert ngram.log10_probability(sentence) == pytest.approx(sentence_log10(entries, sentence), abs=1e-5)


def test_without_unk_a_new_symbol_is_as_likely_as_the_rarest(tmp_path):
    entries = {("<s>",): (-99, 0), ("</s>",): (-1, 0), ("a",): (-3, 0), ("b",): ("-inf", 0)}
    ngram = ngram_of(stored(tmp_path / "lm.arpa", entries))
    assert [ngram.log10_probability([each]) for each in "abc"] == pytest.approx([-4, -100, -4])


SMALL = "\\data\\\nngram 1=2\nngram 2=1\n\n\\1-grams:\n-1 a -1\n-2 b\n\n\\2-grams:\n-3 a b\n\n\\end\\\n"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("some text\n", "is not an ARPA file"),
        ("mmap lm http://kheafield.com/code format version 5\n\0", "KenLM's binary format"),
        (SMALL[:-7], "cut short"),
        (gzip.compress(SMALL.encode(), mtime=0)[:-20], "cut short or damaged"),
        (SMALL.replace("-2 b\n", ""), "promises 2 1-grams, and there are 1"),
        (SMALL.replace("2=1", "2=0"), "promises 0 2-grams, and there are more"),
        (SMALL.replace("-3 a b", "-3 a c"), "line 10: 'c' is not among the 1-grams"),
        (SMALL.replace("-3 a b", "-3 a"), "line 10: '-3 a' is not a log-probability, a 2-gram"),
        (SMALL.replace("-2 b", "-2,5 b"), "line 7: '-2,5' is not a logarithm"),
        (SMALL.replace("-2 b", "nan b"), "line 7: 'nan' is not a logarithm"),
        (SMALL.replace("-2 b", "-2 é").encode("latin-1"), "line 7 is not UTF-8"),
        (SMALL.replace("\\2-", "\\3-"), "follows the 1-grams"),
        (SMALL.replace("2=1", "2=999999999999"), "The limits are 200,000,000 and 12"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(content, words, tmp_path):
    (tmp_path / "lm").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(DescantError, match=words):
        arpa.read_arpa(tmp_path / "lm")


def estimated(path, text, order, min_count=1, is_closed=True):
    symbols = [*kneser_ney.SPECIAL_SYMBOLS, *"abcdefg"]
    numbers = np.array([symbols.index(each) for sentence in text for each in ("<s>", *sentence, "</s>")], np.int32)
    arpa.write_arpa(path, kneser_ney.estimate(numbers, pa.array(symbols), order, min_count, is_closed))
    return entries_of(path), symbols[1:]


@pytest.mark.parametrize("count", [1, 200])
@pytest.mark.parametrize(
    ("order", "min_count", "is_closed"), [(1, 1, True), (3, 1, False), (4, 2, True), (12, 1, True)]
)
def test_an_estimate_sums_to_1_after_any_history(order, min_count, is_closed, count, tmp_path):
    text = sentences(1, "abcdef", count)
    entries, predicted = estimated(tmp_path / "lm.arpa", text, order, min_count, is_closed)
    for history in [(), ("<s>",), ("g", "a"), *(("<s>", *sentence) for sentence in text[:20])]:
        assert sum(10 ** log10_of(entries, history, each) for each in predicted) == pytest.approx(1, abs=1e-5)


def test_a_bigram_is_that_of_chen_and_goodman(tmp_path):
    text = sentences(1, "abcdefg", 25)
    entries, predicted = estimated(tmp_path / "lm.arpa", text, 2)
    pairs = Counter(pair for each in text for pair in zip(["<s>", *each], [*each, "</s>"], strict=True))
    seen = Counter(pairs.values())
    ratio = seen[1] / (seen[1] + 2 * seen[2])
    discounts = [0, *(k - (k + 1) * ratio * seen[k + 1] / seen[k] for k in (1, 2, 3))]
    assert min(discounts[1:]) > 0

    def smoothed(counts, discounts, lower):
        taken = {each: discounts[min(counts[each], 3)] for each in predicted}
        return {
            each: (counts[each] - taken[each] + sum(taken.values()) * lower[each]) / counts.total()
            for each in predicted
        }

    uniform = dict.fromkeys(predicted, 1 / len(predicted))
    unigrams = smoothed(Counter(last for _, last in pairs), [0, *kneser_ney.FALLBACK_DISCOUNTS], uniform)
    after_f = smoothed(
        Counter({last: count for (first, last), count in pairs.items() if first == "f"}), discounts, unigrams
    )
    for each in predicted:
        assert log10_of(entries, ("f",), each) == pytest.approx(math.log10(after_f[each]), abs=1e-5)
