import pytest
import sentencepiece
from text_support import ICEFALL_OPTIONS, build, sentencepiece_model

from descant.errors import DescantError
from descant.text.sherpa import sherpa_difference, sherpa_pieces
from descant.text.token_table import write_token_table
from descant.text.tokenizer import PlaceholderTokenizer, import_tokenizer, load_tokenizer

TEXTS = ["THE CAT SAT ON THE MAT", "A STATION FOR THE NATION"] * 5
SPECIALS = ["<blk>", "<sos/eos>", "<unk>"]


def stored(tokenizer, folder):
    tokenizer.save(folder / "saved")
    loaded = load_tokenizer(folder / "saved")
    assert loaded.fingerprint == tokenizer.fingerprint
    return loaded


def from_pieces(folder, pieces):
    write_token_table(folder / "tokens.txt", pieces)
    return stored(import_tokenizer(folder / "tokens.txt"), folder)


@pytest.mark.parametrize("name", ["bpe.model", "tokens.txt", "."])
@pytest.mark.parametrize("fallback", [False, True])
def test_every_id_is_kept(tmp_path, name, fallback):
    model = sentencepiece_model(tmp_path, TEXTS, byte_fallback=fallback, **ICEFALL_OPTIONS)
    processor = sentencepiece.SentencePieceProcessor(str(model))
    tokenizer = stored(import_tokenizer(tmp_path / name), tmp_path)
    assert len(tokenizer) == len(processor)
    for ids in (processor.encode("THE NATION SAT 猫"), tokenizer.encode("THE NATION SAT 猫")):
        assert tokenizer.decode(ids) == "THE NATION SAT " + ("猫" if fallback else "⁇")


def test_a_list_encodes_by_the_longest_piece(tmp_path):
    tokenizer = from_pieces(tmp_path, [*SPECIALS, "▁", "A", "▁A", "▁AB", "B", ".", "#0"])
    assert tokenizer.encode_batch(["AB BA A.", "", "<blk>"]) == [[6, 3, 7, 4, 5, 8], [], [3, 2, 2, 2, 2, 2]]


@pytest.mark.parametrize(
    ("pieces", "ids"),
    [
        ([*SPECIALS, "你", "好", "#0"], [3, 4, 2]),
        (["<blank>", "你", "好", "<unk>", "<sos/eos>"], [1, 2, 3]),
        (["<eps>", "你", "好"], [1, 2]),
    ],
)
def test_characters_without_a_space_and_with_special_tokens_anywhere(tmp_path, pieces, ids):
    tokenizer = from_pieces(tmp_path, pieces)
    assert len(tokenizer) == len(pieces) - ("#0" in pieces)
    assert tokenizer.encode("你 好吗") == ids
    assert tokenizer.decode([0, *ids[:2]]) == "你好"


@pytest.mark.parametrize("pieces", [["<unk>", "<s>", "a"], ["a", "b"], ["<eps>", "a", "<blk>"]])
def test_a_vocabulary_without_a_first_blank_is_refused(tmp_path, pieces):
    with pytest.raises(DescantError, match="first output is the blank"):
        from_pieces(tmp_path, pieces)


def test_a_placeholder_has_a_size_and_no_text(tmp_path):
    tokenizer = stored(PlaceholderTokenizer(40), tmp_path)
    assert len(tokenizer) == 40
    for use in (
        lambda: tokenizer.decode([]),
        lambda: tokenizer.words([5]),
        lambda: sherpa_pieces(tokenizer),
        lambda: build(TEXTS, tokenizer=tmp_path / "saved"),
    ):
        with pytest.raises(DescantError, match="--tokens"):
            use()


@pytest.mark.parametrize(("units", "text"), [("byte", "abc"), ("char", "ƙasa"), ("char", "abc"), ("jamo", "각")])
def test_sherpa_onnx_assumes_bytes_only_of_byte_units(units, text):
    tokenizer = build([text], units=units)
    pieces = sherpa_pieces(tokenizer)
    assert (max("".join(pieces).replace("▁", "").encode()) == 0xC6) == (units == "byte")
    assert pieces[2:] == tokenizer.pieces[2:]
    assert (sherpa_difference(tokenizer) is None) == (units == "char")
