import pytest
from text_support import build

from descant.errors import DescantError
from descant.text import hot_words
from descant.text.hot_words import parse_hot_words, spell_hot_words
from descant.text.vocabulary import Vocabulary

ENGLISH = ["NEW YORK IS A CITY", "WI FI IS NOT A WIRE", "THE CITY IS NEW"] * 20


@pytest.mark.parametrize(
    ("line", "text", "weight"),
    [
        ("  New   York ", "New York", None),
        *((line, "New York", 2.5) for line in ("New York :2.5", "New York:2.5", "New York\t2,5", "New York,2.5,,")),
        *((line, "New York", 2.5) for line in ('"New York";"2,5"', "New York | 2.5", "New York : 2.5")),
        ("Windows 11", "Windows 11", None),
        ("Windows 11 :3", "Windows 11", 3),
        ("Windows 11;3", "Windows 11", 3),
        ("John 3:16", "John 3:16", None),
        ("1,000", "1,000", None),
        ("Dear Nan", "Dear Nan", None),
        ("um :-1", "um", -1),
    ],
)
def test_a_line_is_a_phrase_and_perhaps_a_weight(line, text, weight):
    assert parse_hot_words(["sep=;", "Phrase;Weight", "# cities", "", ";;", line], "list") == [(text, weight)]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (["a", "b :nan"], "line 2: 'b' has the weight nan"),
        ({"a": "3"}, "has the weight '3'"),
        (["a :101"], "weight 101"),
        (["word,score", "a,n/a"], "line 2: 'a' has the weight 'n/a'"),
        ([3], "is text, not int"),
        (["a" * 201], "over 200 characters"),
        (["a"] * 4, "over 3 hot words"),
    ],
)
def test_a_bad_list_is_refused(given, words, monkeypatch):
    monkeypatch.setattr(hot_words, "MAX_PHRASES", 3)
    with pytest.raises(DescantError, match=words):
        parse_hot_words(given, "list")


def test_a_header_names_the_columns_among_others_and_in_any_order():
    lines = ["Note,Weight,Phrase\r\n", 'new,2.5,"Lee, Ann"\r\n', ",,Apollo 11\r\n", "no phrase,3\r\n"]
    assert parse_hot_words(lines, "list") == [("Lee, Ann", 2.5), ("Apollo 11", None)]


def written(tokenizer, phrase):
    spelled = spell_hot_words(parse_hot_words([phrase], "list"), Vocabulary(tokenizer))
    return ["".join(tokenizer.pieces[token] for token in tokens) for each in spelled for tokens in each.spellings]


@pytest.mark.parametrize("settings", [{"units": "char"}, {"vocab_size": 30}, {"units": "byte", "vocab_size": 260}])
def test_a_phrase_takes_the_case_of_the_model(settings):
    assert written(build(ENGLISH, **settings), "New york") == ["▁NEW▁YORK"]
    assert written(build([text.lower() for text in ENGLISH], **settings), "New YORK") == ["▁new▁york"]


def test_a_model_of_both_cases_keeps_a_chosen_spelling_and_otherwise_may_choose():
    tokenizer = build([*ENGLISH, *map(str.lower, ENGLISH)], units="char")
    assert written(tokenizer, "eToy") == ["▁eToy", "▁EToy"]
    assert written(tokenizer, "NEW YORK") == ["▁NEW▁YORK", "▁new▁york", "▁New▁york", "▁New▁York"]


def test_punctuation_that_the_model_lacks_goes_and_other_characters_are_named(caplog):
    tokenizer = build(ENGLISH, units="char")
    assert written(tokenizer, "Wi-Fi!") == ["▁WI▁FI"] and not caplog.messages
    assert written(tokenizer, "Wi-Fi 7") == written(tokenizer, "?!") == []
    assert "'Wi-Fi 7'" in caplog.messages[0]


@pytest.mark.parametrize("settings", [{"units": "char"}, {"vocab_size": 14}])
def test_a_chinese_phrase_needs_no_space_before_it(settings):
    assert "北京" in written(build(["北京欢迎你", "北京很大", "我在北京"] * 20, **settings), "北京")


@pytest.mark.parametrize(("phrase", "expected"), [("Wi", True), ("Wi!", True), ("北京", False), ("北京。", False)])
def test_the_last_letter_decides_whether_a_phrase_ends_with_its_word(phrase, expected):
    vocabulary = Vocabulary(build([*ENGLISH, "北京"], units="char"))
    assert spell_hot_words(parse_hot_words([phrase], "list"), vocabulary)[0].ends_with_word == expected
