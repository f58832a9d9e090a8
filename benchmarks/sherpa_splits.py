"""How many words sherpa-onnx, given bpe.vocab, cuts into the same tokens as descant's tokenizers do.

python benchmarks/sherpa_splits.py EXPORT TRAIN TEST

EXPORT is any exported transducer that does not stream. Tokenizers are made from TRAIN, and the words are TEST's.
"""

import os
import re
import sys
import tempfile
from pathlib import Path

import sherpa_onnx

from descant.data.index import Index
from descant.text.sherpa_hot_words import modeling_unit, spell_hot_word, write_vocabulary
from descant.text.token_table import write_token_table
from descant.text.tokenizer import TextSettings, Tokenizer, build_tokenizer
from descant.text.units import UNKNOWN_ID


def sherpa_splits(export: Path, tokenizer: Tokenizer, words: list[str], folder: Path) -> set[str]:
    """sherpa-onnx prints its pieces only when tokens.txt lacks them, so it gets a list without any."""
    size = len((export / "tokens.txt").read_text("utf-8").splitlines())
    write_token_table(folder / "tokens.txt", ["<blk>", *(f"<{token}>" for token in range(1, size))])
    write_vocabulary(folder / "bpe.vocab", tokenizer)
    (folder / "hot.txt").write_text("\n".join(spell_hot_word(tokenizer, word) for word in words), "utf-8")
    stderr = os.dup(2)
    with (folder / "log").open("wb") as log:
        os.dup2(log.fileno(), 2)
        try:
            sherpa_onnx.OfflineRecognizer.from_transducer(
                *(str(export / f"{name}.onnx") for name in ("encoder", "decoder", "joiner")),
                tokens=str(folder / "tokens.txt"),
                decoding_method="modified_beam_search",
                hotwords_file=str(folder / "hot.txt"),
                modeling_unit=modeling_unit(tokenizer),
                bpe_vocab=str(folder / "bpe.vocab"),
            )
        finally:
            os.dup2(stderr, 2)
    return set(re.findall(r"at line: (.*?)\. \(Hint", (folder / "log").read_text("utf-8")))


def main(export: Path, train: Path, test: Path) -> None:
    texts = {word for chunk in Index.open(test).texts() for text in chunk for word in text.split()}
    for units, size in ("subword", 1000), ("char", 1000), ("byte", 1000):
        tokenizer = build_tokenizer(TextSettings(units=units, vocab_size=size), Index.open(train).texts)
        words = sorted(word for word in texts if UNKNOWN_ID not in tokenizer.encode(word))
        with tempfile.TemporaryDirectory() as folder:
            theirs = sherpa_splits(export, tokenizer, words, Path(folder))
        same = sum(" ".join(tokenizer.pieces[token] for token in tokenizer.encode(word)) in theirs for word in words)
        print(f"{units}: {same} of {len(words)} words")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
