"""The tokenizers: characters and SentencePiece subwords, over one numbering of the special tokens."""

import copy
import hashlib
import json
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from sentencepiece import SentencePieceProcessor

from descant.errors import DescantError
from descant.text.byte_level import from_byte_symbols
from descant.text.form import AS_WRITTEN, TextForm
from descant.text.normalisation import Normalisation
from descant.text.normalise import MIXED_WORD, WORD_START, normalise
from descant.text.settings import Notation
from descant.text.token_table import BLANK_PIECE, write_token_table

SPECIAL_PIECES = (BLANK_PIECE, "<sos/eos>", "<unk>")
BLANK_ID, SOS_EOS_ID, UNKNOWN_ID = range(3)
UNKNOWN_MARK = "⁇"
# SentencePiece's byte fallback, which is not the same as a byte alphabet.
FALLBACK_PIECE = re.compile("<0x([0-9A-F]{2})>")
TABLE_FILE = "tokens.txt"
MODEL_FILE = "sentencepiece.model"
MERGES_FILE = "merges.txt"
FORM_FILE = "tokenizer.json"
FORM_FORMAT = 3
"""Format 2 brought normalisation, lists of words and byte fallback, and 3 BPE. The lowest that will do is written."""

_SPECIAL_SPELLINGS = dict(zip(SPECIAL_PIECES, ("", "", UNKNOWN_MARK), strict=True))
_TO_SPACE = str.maketrans(f"{WORD_START}\0", "  ")
# NFKC, which SentencePiece applies by default, takes this vowel of Thai and of Lao apart. Nobody writes it so.
_SPLIT_VOWELS = {"\u0e4d\u0e32": "\u0e33", "\u0ecd\u0eb2": "\u0eb3"}


class Tokenizer(ABC):
    """Text to ids and back: decode(encode(text)) is clean(text), with ⁇ for what the pieces cannot spell.

    `pieces` starts with SPECIAL_PIECES, and ▁ in a piece stands for a space. No text encodes to <blk> or <sos/eos>.
    Any ids decode to valid text: bytes that form no character are dropped.
    """

    kind: ClassVar[str | None] = None
    """Stored for the tokenizers that their other files do not identify."""
    least_format: ClassVar[int] = 1

    def __init__(self, ordinary_pieces: Iterable[str], form: TextForm = AS_WRITTEN) -> None:
        self.pieces = [*SPECIAL_PIECES, *ordinary_pieces]
        self.form = form

    def __len__(self) -> int:
        return len(self.pieces)

    def clean(self, text: str) -> str:
        """The transcript as a model learns to write it."""
        return self.form.clean(text)

    def with_notation(self, notation: Notation) -> Self:
        """The same vocabulary, for transcripts in another notation."""
        return self.with_form(self.form.with_notation(notation))

    def with_normalisation(self, normalisation: Normalisation) -> Self:
        return self.with_form(self.form.with_normalisation(normalisation))

    def with_form(self, form: TextForm) -> Self:
        changed = copy.copy(self)
        changed.form = form
        return changed

    @abstractmethod
    def encode_batch(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each text; much faster than a call of `encode` for each."""

    def encode(self, text: str) -> list[int]:
        return self.encode_batch([text])[0]

    def decode(self, ids: Iterable[int]) -> str:
        text = b"".join(self._spell(ids)).decode(errors="ignore")
        return self._compose(" ".join(text.translate(_TO_SPACE).split()))

    def words(self, ids: Iterable[int]) -> list[tuple[str, int, int]]:
        """Each word, with the positions in `ids` of the tokens that hold its first and last bytes.

        Each Chinese or Japanese character is a word, so only `decode` knows where the text has spaces.
        """
        spellings = self._spell(ids)
        token_of_byte = [position for position, spelling in enumerate(spellings) for _ in spelling]
        text, spans, end = "", [], 0
        for character in b"".join(spellings).decode(errors="surrogateescape"):
            start, end = end, end + len(character.encode(errors="surrogateescape"))
            if character.encode(errors="ignore"):
                text += character
                spans.append((token_of_byte[start], token_of_byte[end - 1]))
        return [
            (self._compose(word[0]), spans[word.start()][0], spans[word.end() - 1][1])
            for word in MIXED_WORD.finditer(text.translate(_TO_SPACE))
        ]

    def require_text(self) -> None:
        """Raise if the ids stand for no known text, so that a command can refuse before it starts work."""
        return

    def warn_of_guessed_splits(self) -> None:
        """Say so if `encode` may give other tokens than a trained model has learned for the same text."""
        return

    @property
    def fingerprint(self) -> str:
        """Equal for two tokenizers only if they give every text the same ids."""
        details = json.dumps(self._details(), sort_keys=True).encode() if self._details() else b""
        return hashlib.blake2b(self._definition() + details, digest_size=16).hexdigest()

    @property
    def vocabulary_fingerprint(self) -> str:
        """Equal only if the ids mean the same, however the transcripts are written and normalised."""
        return self.with_notation("auto").with_normalisation(Normalisation()).fingerprint

    def save(self, folder: Path) -> None:
        """Write the files that `load_tokenizer` reads."""
        folder.mkdir(parents=True, exist_ok=True)
        for name in (MODEL_FILE, MERGES_FILE, FORM_FILE):
            (folder / name).unlink(missing_ok=True)
        write_token_table(folder / TABLE_FILE, self.pieces)
        if details := self._details():
            version = max(self.least_format, 2 if self.form.normalisation.changes_text else 1)
            (folder / FORM_FILE).write_text(json.dumps({"format": version, **details}) + "\n", "utf-8")

    def _details(self) -> dict[str, object]:
        return ({"kind": self.kind} if self.kind else {}) | self.form.model_dump(exclude_defaults=True)

    def _definition(self) -> bytes:
        return "\n".join(self.pieces).encode()

    def _symbols(self, text: str) -> str:
        """What is cut into pieces."""
        return self.form.spell(self.form.clean(text))

    def _compose(self, text: str) -> str:
        return text if self.form.alphabet == "plain" else unicodedata.normalize("NFC", text)

    def _spell(self, ids: Iterable[int]) -> list[bytes]:
        self.require_text()
        ids = list(ids)
        if strays := [token for token in ids if not 0 <= token < len(self)]:
            raise DescantError(
                f"Token {strays[0]} is not among the tokenizer's {len(self)}.",
                "Use the tokenizer that the model was trained with.",
            )
        return [self.spellings[token] for token in ids]

    @cached_property
    def spellings(self) -> list[bytes]:
        """The UTF-8 of each piece, which need not be whole characters."""
        return list(map(self._spelling, self.pieces))

    def _spelling(self, piece: str) -> bytes:
        if fallback := FALLBACK_PIECE.fullmatch(piece):
            return bytes.fromhex(fallback[1])
        piece = _SPECIAL_SPELLINGS.get(piece, piece)
        return from_byte_symbols(piece) if self.form.alphabet == "byte" else piece.encode(errors="ignore")


class CharacterTokenizer(Tokenizer):
    """A token for each character, and ▁ between words."""

    def __init__(self, characters: Sequence[str], form: TextForm = AS_WRITTEN) -> None:
        super().__init__(characters, form)
        codes = code_points("".join(characters).replace(WORD_START, " "))
        # The last entry stands for all higher code points.
        self._id_of_code = np.full(codes.max(initial=0) + 2, UNKNOWN_ID, np.int32)
        self._id_of_code[codes] = np.arange(len(SPECIAL_PIECES), len(self))

    def encode_batch(self, texts: Sequence[str]) -> list[list[int]]:
        texts = list(map(self._symbols, texts))
        ids = self._id_of_code.take(code_points("".join(texts)), mode="clip")
        return [ids[start:end].tolist() for start, end in pairwise(accumulate(map(len, texts), initial=0))]


class SubwordTokenizer(Tokenizer):
    """The pieces of a serialised SentencePiece model, in its order, after the special tokens.

    A model that starts with those tokens keeps its ids. Its other control symbols and any bytes count as unknown.
    """

    def __init__(self, model: bytes, form: TextForm = AS_WRITTEN) -> None:
        self._model = model
        self._processor = SentencePieceProcessor()
        self._processor.load_from_serialized_proto(model)
        ordinary = [index for index in range(len(self._processor)) if self._is_ordinary(index)]
        super().__init__(map(self._processor.id_to_piece, ordinary), form)
        self._id_of_index = [UNKNOWN_ID] * len(self._processor)
        for token, index in enumerate(ordinary, len(SPECIAL_PIECES)):
            self._id_of_index[index] = token

    def clean(self, text: str) -> str:
        """With the changes that the SentencePiece model itself makes, as no tokens could undo them."""
        text = super().clean(text)
        if self.form.alphabet != "plain":
            return text
        # NFKC would make two question marks of the unknown mark.
        words = (UNKNOWN_MARK.join(map(self._rewrite, word.split(UNKNOWN_MARK))) for word in text.split())
        return self._compose(normalise(" ".join(words) if UNKNOWN_MARK in text else self._rewrite(text)))

    @cached_property
    def split_vowels(self) -> dict[str, str]:
        """The vowels that the pieces can write only in two parts, by those parts."""
        return {parts: vowel for parts, vowel in _SPLIT_VOWELS.items() if parts in self._processor.normalize(vowel)}

    def encode(self, text: str) -> list[int]:
        # A batch would start threads.
        return self._renumber(self._processor.encode(self._symbols(text)))

    def encode_batch(self, texts: Sequence[str]) -> list[list[int]]:
        return [self._renumber(indices) for indices in self._processor.encode(list(map(self._symbols, texts)))]

    @property
    def model_pieces(self) -> list[str]:
        """All the pieces of the SentencePiece model, by its own ids."""
        return [self._processor.id_to_piece(index) for index in range(len(self._processor))]

    @property
    def model_scores(self) -> dict[str, float]:
        """The SentencePiece model's score of each piece."""
        return {piece: self._processor.get_score(index) for index, piece in enumerate(self.model_pieces)}

    def save(self, folder: Path) -> None:
        super().save(folder)
        (folder / MODEL_FILE).write_bytes(self._model)

    def _definition(self) -> bytes:
        return self._model

    def _rewrite(self, text: str) -> str:
        return self._processor.normalize(text).strip(WORD_START)

    def _compose(self, text: str) -> str:
        for parts, vowel in self.split_vowels.items():
            text = text.replace(parts, vowel)
        return super()._compose(text)

    def _renumber(self, indices: list[int]) -> list[int]:
        return [self._id_of_index[index] for index in indices]

    def _is_ordinary(self, index: int) -> bool:
        processor = self._processor
        piece = processor.id_to_piece(index)
        reserved = processor.is_control(index) or processor.is_unknown(index) or processor.is_byte(index)
        return not (reserved or piece in SPECIAL_PIECES or any(map(str.isspace, piece)))


class ByteFallbackTokenizer(SubwordTokenizer):
    """Keeps the model's byte pieces, which spell whatever its other pieces cannot."""

    kind = "fallback"
    least_format = 2

    def _is_ordinary(self, index: int) -> bool:
        return self._processor.is_byte(index) or super()._is_ordinary(index)


def code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
