import logging
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from text_support import build

from descant.errors import DescantError
from descant.text.kspon import clean_kspon
from descant.text.normalise import normalise
from descant.text.tokenizer import announce_notation, load_tokenizer

# Raw, phonetic, and spelling where that differs.
TRANSCRIPTS = [
    (
        "b/ 내일 (3시)/(세 시)에 도서관 앞에서 보자. n/",
        "내일 세 시에 도서관 앞에서 보자.",
        "내일 3시에 도서관 앞에서 보자.",
    ),
    ("어/ 그/ 버+ 버스가 좀 늦었어* l/", "어 그 버 버스가 좀 늦었어", None),
    ("o/ 배터리가 (20%)/(이십 프로)밖에 없어?", "배터리가 이십 프로밖에 없어?", "배터리가 20%밖에 없어?"),
    ("(KTX)/(케이티엑스) 타면 (2시간)(두 시간) 걸려!", "케이티엑스 타면 두 시간 걸려!", "KTX 타면 2시간 걸려!"),
    ("u/ 아니, 나는 C# 배우는 중이야.", "아니 나는 C샾 배우는 중이야.", None),
    ("(10개)/(열 개) 샀어b/ 진짜", "열 개 샀어 진짜", "10개 샀어 진짜"),
    ("b/ n/", "", None),
    (
        "(0.5리터)/(영 점 오 리터)짜리 (1+1)/(원 플러스 원) 행사",
        "영 점 오 리터짜리 원 플러스 원 행사",
        "0.5리터짜리 1+1 행사",
    ),
    ("(9:30)/(아홉 시 반)에 (A/S)/(에이에스) 맡겼어", "아홉 시 반에 에이에스 맡겼어", "9:30에 A/S 맡겼어"),
    ("(hotel/motel)/(호텔 모텔) 예약", "호텔 모텔 예약", "hotel/motel 예약"),
    ("할인이 삼십 % 래", "할인이 삼십 퍼센트 래", "할인이 삼십 % 래"),
    ("(5층/(오 층)으로 와", "오 층으로 와", "5층으로 와"),
    ("그건 (웃음) 농담이야", "그건 웃음 농담이야", None),
    ("(5층) / (오 층) (6층)/육 층) (7층) (칠 층)", "오 층 육 층 칠 층", "5층 6층 7층"),
    ("(웃음) (C++)/(씨+ 씨 플플*) (웃음) (박수)", "웃음 씨 씨 플플 웃음 박수", "웃음 C++ 웃음 박수"),
    ("b/n/ [가]-나@다; R&D hotel/ 9:30", "가나다 R&D hotel 9:30", None),
    ("Well, A/B tests in C++ (laughs)", "Well, A/B tests in C++ (laughs)", None),
]
RAW = [raw for raw, _, _ in TRANSCRIPTS]
PLAIN = ["아니, 나는 학교에 간다.", "각 café ㅋㅋ KTX 2호", "그건 (웃음) A/S, C++ 얘기야"]


@pytest.fixture(scope="module")
def jamo():
    return build(PLAIN, units="jamo")


@pytest.mark.parametrize(("raw", "phonetic", "spelling"), TRANSCRIPTS)
def test_transcripts(raw, phonetic, spelling):
    assert clean_kspon(raw, "phonetic") == phonetic
    assert clean_kspon(raw, "spelling") == (spelling or phonetic)


@pytest.mark.parametrize("units", ["char", "jamo", "subword", "byte"])
def test_notation_is_found_announced_and_stored(units, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    decomposed = [unicodedata.normalize("NFD", raw) for raw in RAW]
    build(decomposed, units=units).save(tmp_path)
    tokenizer = load_tokenizer(tmp_path)
    announce_notation(tokenizer)
    assert "KsponSpeech's notation" in caplog.text and "cannot write" not in caplog.text
    assert tokenizer.fingerprint == build(RAW, units=units).fingerprint
    assert tokenizer.encode_batch(decomposed) == tokenizer.encode_batch(RAW)
    assert [tokenizer.decode(tokenizer.encode(raw)) for raw in RAW] == [phonetic for _, phonetic, _ in TRANSCRIPTS]


@pytest.mark.parametrize("texts", [PLAIN, ["A/B b/ (3)/(three) C++ (laughs), n/"], [*PLAIN * 30, "어/ 그래"]])
def test_other_corpora_are_left_as_written(texts):
    tokenizer = build(texts, units="char")
    assert [tokenizer.decode(ids) for ids in tokenizer.encode_batch(texts)] == texts


def test_a_larger_english_corpus_does_not_hide_the_notation():
    assert build([*RAW, *["well, yes"] * 2000], units="char").form.notation == "phonetic"


@pytest.mark.parametrize(("notation", "text"), [("spelling", "10개 샀어 진짜"), ("plain", RAW[5])])
def test_the_setting_overrides(notation, text):
    tokenizer = build(RAW, units="char", notation=notation)
    assert tokenizer.decode(tokenizer.encode(RAW[5])) == text


def test_a_plain_models_vocabulary_serves_marked_transcripts(jamo, tmp_path):
    jamo.save(tmp_path)
    reused = build(RAW, tokenizer=tmp_path)
    assert reused.decode(reused.encode(RAW[5])) == "열 개 샀어 진짜"
    assert reused.vocabulary_fingerprint == jamo.fingerprint != reused.fingerprint


def test_nothing_but_marks_counts_as_empty():
    with pytest.raises(DescantError, match="empty"):
        build(["b/ n/"], notation="phonetic")


@given(st.text(st.characters(min_codepoint=0xAC00, max_codepoint=0xD7A3) | st.sampled_from("ㅋ éK2\u1100\u11a8")))
def test_jamo_write_any_syllable_and_keep_other_characters(jamo, text):
    assert jamo.decode(jamo.encode(text)) == normalise(text)


def test_jamo_tell_initials_from_finals_and_words_span_them(jamo):
    ids = jamo.encode("각 ㅋé")
    assert [jamo.pieces[token] for token in ids] == ["\u1100", "\u1161", "\u11a8", "▁", "ㅋ", "é"]
    assert jamo.words(ids) == [("각", 0, 2), ("ㅋé", 4, 5)]


LABELS = 'id,char,freq\n0,<pad>,0\n1,<sos>,0\n2,<eos>,0\n3, ,90\n4,그,50\n5,",",7\n6,래,3\n'


@pytest.mark.parametrize(
    "content",
    [
        LABELS.encode(),
        LABELS.replace("\n", "\r\n").encode("utf-8-sig"),
        LABELS.encode("cp949"),
        LABELS.replace(",", ";").replace('";"', ",").replace("id;char", "\nID; Char").encode() + b";;\n",
        LABELS.replace("3, ,", "3,,").encode(),
    ],
)
def test_character_labels_keep_their_ids(tmp_path, content):
    (tmp_path / "labels.csv").write_bytes(content)
    tokenizer = build(["그래, 그"], tokenizer=tmp_path / "labels.csv")
    assert tokenizer.encode("그래, 그") == [4, 6, 5, 3, 4]
    assert tokenizer.decode(tokenizer.encode("그네")) == "그⁇"


def test_grapheme_labels(tmp_path):
    labels = ["<pad>", "<sos>", "<eos>", "|", "\u1100", "\u1161", "\u11a8", "A"]
    rows = "".join(f"{token},{label},1\n" for token, label in enumerate(labels))
    (tmp_path / "labels.csv").write_text(f"id,grpm,freq\n{rows}", "utf-8")
    tokenizer = build(["각 a"], tokenizer=tmp_path / "labels.csv")
    assert tokenizer.encode("각 a") == [4, 5, 6, 3, 7]
    assert tokenizer.decode([4, 5, 6, 3, 7]) == "각 A"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "line 1: the header"),
        ("path,text\n", "header is 'path,text'"),
        ("id,char,freq\n", "no labels"),
        (LABELS + "x,가,1\n", "line 9: expected an id"),
        (LABELS + "7\n", "line 9: expected an id"),
        (LABELS + "7,가나,1\n", "one character"),
        (LABELS + "6,가,1\n", "id 6 appears"),
    ],
)
def test_bad_labels_are_explained(tmp_path, content, message):
    (tmp_path / "labels.csv").write_text(content, "utf-8")
    with pytest.raises(DescantError, match=message):
        build(["그래"], tokenizer=tmp_path / "labels.csv")
