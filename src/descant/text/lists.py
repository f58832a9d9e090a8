"""What another toolkit's list of tokens stands for: characters, subwords, or whole words such as phones."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from descant.errors import DescantError
from descant.messages import list_some
from descant.text.form import TextForm
from descant.text.imported import SYMBOL, PieceListTokenizer, WordTokenizer
from descant.text.normalise import WORD_START, is_unspaced, normalise
from descant.text.token_table import SPACE_NAMES, read_foreign_table
from descant.text.units import BLANK_ID, FALLBACK_PIECE, SPECIAL_PIECES, CharacterTokenizer, Tokenizer

logger = logging.getLogger(__name__)

# A list of subwords holds the commonest words too, but not this share of a text's.
LISTED_SHARE = 0.9

# k2 lists these after the pieces. They are no outputs of a model.
_DISAMBIGUATION = re.compile("#[0-9]+")
_BLANK = re.compile(r"[<\[](ctc[-_]?)?(blk|blank)[>\]]", re.IGNORECASE)
# These are the blank only in a list that has no other.
_STANDS_IN_FOR_BLANK = re.compile(r"[<\[](eps|epsilon|pad|ctc|b)[>\]]", re.IGNORECASE)
_NEVER_WRITTEN = re.compile(r"[<\[](unk|/?s|bos|sos|eos|sos/eos)[>\]]", re.IGNORECASE)
# SentencePiece, WordPiece, subword-nmt and GPT-2 each mark where words start or go on.
_PART_OF_A_WORD = re.compile(f"({WORD_START}|##|Ġ).+|.+(@@|</w>)")


def read_outputs(path: Path) -> list[str]:
    pieces = read_foreign_table(path)
    while len(pieces) > 1 and _DISAMBIGUATION.fullmatch(pieces[-1]):
        pieces.pop()
    return pieces


def for_training(path: Path, texts: Iterable[str]) -> Tokenizer:
    """Renumbered, if the special tokens need room. Only the `texts` can tell phones from letters or subwords."""
    listed = read_outputs(path)
    pieces = _with_space_mark(listed)
    own = list(dict.fromkeys(ordinary(pieces)))
    if not set(own) - {WORD_START}:
        raise DescantError(f"{path} lists only special symbols.", "Give a list of characters, subwords or phones.")
    subword, unlisted = first_subword(own), ""
    if not any(map(_PART_OF_A_WORD.fullmatch, own)) and (subword or WORD_START not in own):
        words = list(dict.fromkeys(filter(_may_be_a_word, listed)))
        counts = Counter(word for text in texts for word in text.split())
        missing = counts - Counter({word: counts[word] for word in map(normalise, words)})
        if missing.total() <= (1 - LISTED_SHARE) * counts.total() and (counts or subword):
            return WordTokenizer.of_words([*SPECIAL_PIECES, *words])
        unlisted = list_some([repr(word[:40]) for word, _ in missing.most_common()], 5)
    fallback = list(filter(FALLBACK_PIECE.fullmatch, pieces))
    if not subword and not fallback:
        return CharacterTokenizer(list(dict.fromkeys([*own, WORD_START])), TextForm.of_pieces(own))
    if subword:
        problem = f"{path} lists subwords such as {subword!r}, and a list does not say how to split words into them."
        remedy = "Set text.tokenizer to the SentencePiece model (often bpe.model) that the list came from."
        if not (starts_with_specials(pieces) or any(WORD_START in piece for piece in own)):
            as_phones = (
                f" If the entries are phones, the list lacks these phones of the transcripts: {unlisted}."
                * bool(unlisted)
            )
            raise DescantError(problem + as_phones, remedy)
        logger.warning("%s Words are split by longest match. %s", problem, remedy)
    kept = pieces if starts_with_specials(pieces) else [*SPECIAL_PIECES, *fallback, *dict.fromkeys([*own, WORD_START])]
    return PieceListTokenizer(kept, TextForm.of_pieces(own))


def with_same_ids(path: Path, listed: Sequence[str]) -> Tokenizer:
    """For a model that was trained on these pieces, which come from `path`."""
    _check_blank(path, listed)
    pieces = [SPECIAL_PIECES[BLANK_ID], *_with_space_mark(listed)[1:]]
    own, rest = ordinary(pieces), pieces[len(SPECIAL_PIECES) :]
    # Joined, such pieces would give text without a single space.
    unmarked = not any(WORD_START in piece or is_unspaced(piece) or _PART_OF_A_WORD.fullmatch(piece) for piece in own)
    if unmarked and first_subword(own):
        return WordTokenizer.of_words(pieces)
    if starts_with_specials(pieces) and WORD_START in rest and not first_subword(rest):
        return CharacterTokenizer(rest, TextForm.of_pieces(own))
    return PieceListTokenizer(pieces, TextForm.of_pieces(own))


def starts_with_specials(pieces: Sequence[str]) -> bool:
    return tuple(pieces[: len(SPECIAL_PIECES)]) == SPECIAL_PIECES


def ordinary(pieces: Sequence[str]) -> list[str]:
    return [piece for piece in pieces if not SYMBOL.fullmatch(piece) and _is_written(piece)]


def first_subword(pieces: Sequence[str]) -> str | None:
    return next((piece[:40] for piece in pieces if len(piece) > 1), None)


def _check_blank(path: Path, pieces: Sequence[str]) -> None:
    blanks = [token for token, piece in enumerate(pieces) if _BLANK.fullmatch(piece)]
    if blanks == [BLANK_ID] or (not blanks and _STANDS_IN_FOR_BLANK.fullmatch(pieces[BLANK_ID])):
        return
    token = max(blanks, default=BLANK_ID)
    raise DescantError(
        f"{path} gives id {token} to {pieces[token][:40]!r}, and a model's first output is the blank.",
        "Give the tokens.txt that the model was trained with, whose first line is `<blk> 0`.",
    )


def _with_space_mark(pieces: Sequence[str]) -> list[str]:
    return [WORD_START if piece.lower() in SPACE_NAMES and WORD_START not in pieces else piece for piece in pieces]


def _is_written(piece: str) -> bool:
    return not any(kind.fullmatch(piece) for kind in (_BLANK, _STANDS_IN_FOR_BLANK, _NEVER_WRITTEN, _DISAMBIGUATION))


def _may_be_a_word(piece: str) -> bool:
    """Among phones, a symbol such as <sil> or <space> stands in the transcripts as it is."""
    return _is_written(piece) and WORD_START not in piece and not FALLBACK_PIECE.fullmatch(piece)
