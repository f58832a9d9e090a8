import json
import pickle

import pytest
import sentencepiece
from hypothesis import example, given
from hypothesis import strategies as st
from text_support import ICEFALL_OPTIONS, build, sentencepiece_model

from descant.errors import DescantError
from descant.text.byte_level import SYMBOL_OF_BYTE, from_byte_symbols, to_byte_symbols
from descant.text.form import TextForm
from descant.text.normalise import normalise
from descant.text.tokenizer import import_tokenizer, load_tokenizer

MIXED = ["今天我们学习 present perfect 的用法", "把这个file发给Tom吧", "Good morning, class"] * 4
ICEFALL = TextForm(alphabet="byte", upper_case=True, space_cjk=True)


@pytest.fixture(scope="module")
def tokenizer():
    return build(MIXED, units="byte", vocab_size=320)


def icefall_model(folder, texts):
    return sentencepiece_model(folder, [ICEFALL.spell(ICEFALL.clean(text)) for text in texts], **ICEFALL_OPTIONS)


def test_icefall_reference(shared, tmp_path):
    reference = json.loads((shared / "reference/zipformer/byte_bpe.json").read_text("utf-8"))
    assert list(map(ord, SYMBOL_OF_BYTE)) == reference["byte_to_code_point"]
    path = icefall_model(tmp_path, [case["text"] for case in reference["encode"]] * 3)
    supplied, processor = import_tokenizer(path), sentencepiece.SentencePieceProcessor(str(path))
    for case in reference["encode"]:
        assert supplied.clean(case["text"]) == " ".join(case["split"].split())
        assert to_byte_symbols(supplied.clean(case["text"])) == case["mapped"]
        assert to_byte_symbols(normalise(case["text"])) == case["mapped_without_split"].strip()
        assert supplied.encode(case["text"]) == processor.encode(case["mapped"])
        assert supplied.decode(processor.encode(case["mapped"])) == case["decoded"]
    own = build(MIXED, units="byte")
    for case in reference["decode_damaged"]:
        assert from_byte_symbols(case["mapped"]).decode(errors="ignore") == case["decoded"]
        symbols = case["mapped"].replace(" ", "▁").replace(SYMBOL_OF_BYTE[255], "")
        ids = [own.pieces.index("<unk>" if symbol == "⁇" else symbol) for symbol in symbols]
        assert own.decode(ids) == case["decoded"].strip()


@given(st.text())
@example("Привет Мир 오늘 날씨 ひらがな 中文 and中文 Straße 😀 <unk> <blk> ⁇ ¦ \x01")
def test_any_text_comes_back_with_its_case_and_spaces(tokenizer, text):
    ids = tokenizer.encode(text)
    assert tokenizer.decode(ids) == normalise(text)
    assert all(token > 2 for token in ids)


@given(st.lists(st.integers(0, 319), min_size=5, max_size=60))
def test_any_ids_give_valid_text_and_ordered_words(tokenizer, ids):
    text, words = tokenizer.decode(ids), tokenizer.words(ids)
    assert text.encode().decode() == normalise(text)
    assert "".join(word for word, _, _ in words) == text.replace(" ", "")
    positions = [position for _, first, last in words for position in (first, last)]
    assert positions == sorted(positions)


def test_each_chinese_character_spans_the_tokens_of_its_bytes():
    bytewise = build(MIXED, units="byte", vocab_size=236)
    ids = bytewise.encode("学ab 习")
    assert bytewise.words(ids) == [("学", 1, 3), ("ab", 4, 5), ("习", 7, 9)]
    assert bytewise.words(ids[2:-1]) == [("ab", 2, 3)]
    with pytest.raises(DescantError, match="236 or more"):
        build(MIXED, units="byte", vocab_size=235)


def test_pieces_hold_whole_characters_and_never_straddle_two():
    tokenizer = build(["学习学习的"] * 5, units="byte")
    assert [tokenizer.decode([token]) for token in tokenizer.encode("学习的")] == ["学", "习", "的"]


def test_own_files_are_not_mistaken_for_icefalls(tokenizer, tmp_path):
    tokenizer.save(tmp_path)
    supplied = build(MIXED, tokenizer=tmp_path / "sentencepiece.model")
    for copy in (load_tokenizer(tmp_path), pickle.loads(pickle.dumps(tokenizer)), supplied):
        assert copy.fingerprint == tokenizer.fingerprint
    assert import_tokenizer(tmp_path / "tokens.txt").form == tokenizer.form


@pytest.mark.parametrize("name", ["bpe.model", "tokens.txt"])
def test_icefalls_files_are_recognised_and_behave_as_there(tmp_path, name, caplog):
    icefall_model(tmp_path, MIXED)
    build(MIXED, tokenizer=tmp_path / name).save(tmp_path / "saved")
    supplied = load_tokenizer(tmp_path / "saved")
    assert supplied.decode(supplied.encode("把这个file发给Tom吧")) == "把 这 个 FILE 发 给 TOM 吧"
    assert supplied.fingerprint == import_tokenizer(tmp_path / name).fingerprint
    assert "cannot write" not in caplog.text


def test_latin_letters_that_are_also_byte_symbols_stay_letters(tmp_path):
    texts = ["šī ir ļoti skaista ģimene un ķēniņš žāvē ūdeni"] * 3
    supplied = import_tokenizer(sentencepiece_model(tmp_path, texts, **ICEFALL_OPTIONS))
    assert supplied.decode(supplied.encode(texts[0])) == texts[0]
    assert supplied.form.alphabet == "plain"
