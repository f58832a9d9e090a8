"""sherpa-onnx itself cuts hot words with the exported vocabulary, and finds them."""

import re

import numpy as np
import pytest
from sherpa_support import open_recogniser, recognise
from small_recognisers import ENCODERS, sweep
from text_support import build
from untrained import recogniser

import descant
from descant.text.sherpa_hot_words import modeling_unit, spell_hot_word, write_vocabulary
from descant.text.token_table import write_token_table

TEXTS = [
    "the orange jacket is in the other room",
    "another orange range of jackets is there",
    "she is rather strange in these rooms",
    "학교 에 갑니다",
    "나는 학교 에서 공부 합니다",
] * 3
PHRASES = ["orange", "the other jacket", "stranger", "mother these", "학교", "나는 갑니다"]
BEAM = {"decoding_method": "modified_beam_search", "feature_dim": 16, "max_active_paths": 200}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A transducer over subwords, and its export."""
    folder = tmp_path_factory.mktemp("hot-words")
    small = [*ENCODERS["deepspeech2-gru"], "model.recurrent.layers=1", "loss.transducer=1", "loss.attention=0"]
    model = descant.load(recogniser(folder / "model", *small, "text.units=subword", "text.vocab_size=30"))
    model.export(folder / "out")
    return model.task.tokenizer, folder / "out"


def test_a_heavy_hot_word_appears(exported, tmp_path):
    tokenizer, out = exported
    assert [line.split("\t")[0] for line in (out / "bpe.vocab").read_text().splitlines()] == tokenizer.pieces
    (tmp_path / "hot.txt").write_text("quick\n")
    options = {"hotwords_file": str(tmp_path / "hot.txt"), "bpe_vocab": str(out / "bpe.vocab"), "modeling_unit": "bpe"}
    sound = [np.rint(2**15 * sweep(16000, 200, 3000)) / 2**15]
    assert "quick" not in recognise(open_recogniser(out, False, **BEAM), sound)[0]
    assert "quick" in recognise(open_recogniser(out, False, **BEAM, **options, hotwords_score=30), sound)[0]


@pytest.mark.parametrize(("units", "size"), [("subword", 60), ("byte", 290), ("char", 500), ("jamo", 500)])
def test_sherpa_cuts_phrases_as_the_tokenizer_does(exported, tmp_path, capfd, units, size):
    """sherpa-onnx shows its pieces only when tokens.txt lacks them, so this one lacks them all."""
    tokenizer = build(TEXTS, units=units, vocab_size=size)
    for name in "encoder.onnx", "decoder.onnx", "joiner.onnx":
        (tmp_path / name).symlink_to(exported[1] / name)
    write_token_table(tmp_path / "tokens.txt", ["<blk>", *(f"<{token}>" for token in range(1, len(exported[0])))])
    write_vocabulary(tmp_path / "bpe.vocab", tokenizer)
    (tmp_path / "hot.txt").write_text("".join(f"{spell_hot_word(tokenizer, each)}\n" for each in PHRASES), "utf-8")
    files = {"hotwords_file": str(tmp_path / "hot.txt"), "bpe_vocab": str(tmp_path / "bpe.vocab")}
    open_recogniser(tmp_path, False, **BEAM, **files, modeling_unit=modeling_unit(tokenizer))
    cut = dict.fromkeys(re.findall(r"at line: (.*?)\. \(Hint", capfd.readouterr().err))
    assert [line.split() for line in cut] == [[tokenizer.pieces[n] for n in tokenizer.encode(each)] for each in PHRASES]
