"""What sherpa-onnx needs to cut hot words into a model's tokens."""

from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path

from descant.text.normalise import WORD_START
from descant.text.units import SPECIAL_PIECES, CharacterTokenizer, SubwordTokenizer, Tokenizer

VOCABULARY_FILE = "bpe.vocab"
_RANK_OFFSET = 10


def write_vocabulary(path: Path, tokenizer: Tokenizer) -> None:
    """A piece and its score on each line. sherpa-onnx cuts a word into the pieces with the highest sum of scores."""
    scores = _scores(tokenizer)
    lines = (f"{piece}\t{scores.get(piece, -1):.9g}\n" for piece in tokenizer.pieces)
    path.write_text("".join(lines), "utf-8", newline="\n")


def modeling_unit(tokenizer: Tokenizer) -> str:
    """The value for sherpa-onnx's option. Its "bbpe" cuts words after every three bytes, so it is never used."""
    return "cjkchar" if isinstance(tokenizer, CharacterTokenizer) else "bpe"


def spell_hot_word(tokenizer: Tokenizer, phrase: str) -> str:
    """The line of sherpa-onnx's `hotwords_file` for a phrase, with `modeling_unit`."""
    symbols = tokenizer.form.spell(tokenizer.clean(phrase))
    # "bpe" would put a space before the first word, which a character model does not write at an utterance's start.
    return " ".join(symbols.replace(" ", WORD_START)) if modeling_unit(tokenizer) == "cjkchar" else symbols


def hot_word_advice(tokenizer: Tokenizer) -> str:
    unit = modeling_unit(tokenizer)
    options = f'modeling_unit="{unit}"' + (f' and bpe_vocab=".../{VOCABULARY_FILE}"' if unit == "bpe" else "")
    needs_spelling = unit == "cjkchar" or tokenizer.form.alphabet != "plain"
    spelling = " Write each phrase with descant.text.sherpa_hot_words.spell_hot_word." if needs_spelling else ""
    return f"For hot words, add {options}.{spelling}"


def _scores(tokenizer: Tokenizer) -> Mapping[str, float]:
    """Empty for a vocabulary without scores, where the fewest pieces are the best guess."""
    if not isinstance(tokenizer, SubwordTokenizer):
        return {}
    scores = {piece: score for piece, score in tokenizer.model_scores.items() if piece not in SPECIAL_PIECES}
    if not all(score.is_integer() for score in scores.values()):
        return scores
    # A BPE model's "scores" are the negated ranks of its merges, and their sums mean nothing.
    ranks = {piece: abs(score) for piece, score in scores.items()}
    return {piece: _merge_score(piece, ranks) for piece in ranks}


def _merge_score(piece: str, ranks: Mapping[str, float]) -> float:
    """A sum over the merges that build the piece, in which an early merge outweighs several later ones, as in BPE."""
    parts, score = list(piece), 0.0
    while len(parts) > 1:
        merges = [(ranks[a + b], place) for place, (a, b) in enumerate(pairwise(parts)) if a + b in ranks]
        if not merges:
            return -1
        rank, place = min(merges)
        parts[place : place + 2] = [parts[place] + parts[place + 1]]
        score += (rank + _RANK_OFFSET) ** -2
    return score
