"""Vocabularies as other toolkits write them."""

import pytest
from runs import read_lines
from text_support import build

from descant.errors import DescantError
from descant.text.sherpa import sherpa_difference
from descant.text.tokenizer import import_tokenizer, load_tokenizer


def listing(folder, content, name="tokens.txt"):
    (folder / name).write_text(content.replace("|", "\n") + "\n", "utf-8")
    return folder / name


@pytest.mark.parametrize(
    ("case", "file"),
    [
        ("byte-fallback", "bpe.model"),
        ("phone-tokens", "tokens.txt"),
        ("espnet-tokens", "tokens.txt"),
        ("espnet-tokens", "units.txt"),
    ],
)
def test_every_transcript_comes_back_from_the_stored_tokens(shared, tmp_path, caplog, case, file):
    folder = shared / "cases" / case
    texts = [line["text"] for line in read_lines(folder / "train.jsonl")]
    build(texts, tokenizer=folder / file).save(tmp_path)
    tokenizer = load_tokenizer(tmp_path)
    assert list(map(tokenizer.decode, tokenizer.encode_batch(texts))) == texts
    assert not caplog.text
    pieces = [tokenizer.pieces[token] for token in tokenizer.encode(texts[0])]
    if case == "byte-fallback":
        assert {"<0xC3>", "<0x89>"} <= set(pieces)
    else:
        assert len(pieces) == len(texts[0].split() if case == "phone-tokens" else texts[0])


@pytest.mark.parametrize(
    ("content", "text", "tokens"),
    [
        ("<blank>|<unk>|AH0|N|<space>|<sos/eos>", "N AH0 <space> N", 4),
        ("<eps> 0|<sil> 1|tʃ 2|i 3|z 4|#0 5", "<sil> tʃ i z", 4),
        ("k 1|æ 2|t 3", "k æ t", 3),
        ("<blk> 0|<sos/eos> 1|<unk> 2|n 3|i3 4|h 5|ao3 6", "n i3 h ao3", 4),
        ("[PAD]|[UNK]|<SPACE>|a|b", "ab ba", 5),
        ("<unk> 1|<blank> 2|  3|a 4|b 5", "ab ba", 5),
        ("<blank>|<unk>|你|好|<sos/eos>", "你好", 2),
    ],
)
def test_the_transcripts_tell_phones_from_letters(tmp_path, content, text, tokens):
    tokenizer = build([text], tokenizer=listing(tmp_path, content))
    assert len(ids := tokenizer.encode(text)) == tokens
    assert tokenizer.decode(ids) == text


def test_a_missing_phone_is_named(tmp_path, caplog):
    path = listing(tmp_path, "<eps> 0|AA 1|N 2")
    assert build(["N AA " * 10 + "ZH"], tokenizer=path).decode([3, 2, 4]) == "AA ⁇ N"
    assert "cannot write 'ZH'" in caplog.text
    with pytest.raises(DescantError, match=r"are phones, the list lacks.*'ZH'"):
        build(["N ZH"], tokenizer=path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a 900|b 31", "counts or scores"),
        ("a||b", "line 2 is empty"),
        ("<space>|a|  |b", "line 3 is empty"),
        ("<unk>", "only special"),
    ],
)
def test_a_list_that_cannot_be_numbered_is_refused(tmp_path, content, cause):
    with pytest.raises(DescantError, match=cause):
        build(["ab"], tokenizer=listing(tmp_path, content))


def test_labels_without_characters_are_refused(tmp_path):
    with pytest.raises(DescantError, match="only one can be the space"):
        build(["ab"], tokenizer=listing(tmp_path, "id,char,freq|0,,a|1,,b", "labels.csv"))


@pytest.mark.parametrize(
    "content",
    [
        "<pad> 0|<blank> 1|a 2",
        "<eps> 0|<BLK> 1|a 2",
        "<s> 0|a 1|[blank] 2",
        "<blank> 1|a 2",
        "<sos/eos> 0|a 1|b 2",
        "<eps>|a|<ctc_blank>",
    ],
)
def test_an_import_whose_blank_is_not_the_first_output_is_refused(tmp_path, content):
    with pytest.raises(DescantError, match="first output is the blank"):
        import_tokenizer(listing(tmp_path, content))


@pytest.mark.parametrize(
    ("content", "text"), [("<blank>|<unk>|<space>|a|b", "a b"), ("<eps> 0|SIL 1|AA 2|EH 3|G 4|#0 5", "EH AA G")]
)
def test_an_import_keeps_the_ids_of_letters_and_of_phones(tmp_path, content, text):
    assert import_tokenizer(listing(tmp_path, content)).decode([3, 2, 4]) == text


@pytest.mark.parametrize("units", ["char", "jamo", "subword"])
def test_the_sherpa_version_that_drops_spaces_is_named_for_korean_alone(units):
    assert "1.13.8" in sherpa_difference(build(["빨간 옷을 열어"], units=units))
    assert sherpa_difference(build(["open my jacket"], units="char")) is None
