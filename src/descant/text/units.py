"""The tokenizers: characters and SentencePiece subwords, over one numbering of the special tokens."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
from sentencepiece import SentencePieceProcessor

from descant.errors import DescantError
from descant.text.normalise import WORD_START, normalise
from descant.text.token_table import write_token_table

SPECIAL_PIECES = ("<blk>", "<sos/eos>", "<unk>")
BLANK_ID, SOS_EOS_ID, UNKNOWN_ID = range(3)
UNKNOWN_MARK = "⁇"
TABLE_FILE = "tokens.txt"
MODEL_FILE = "sentencepiece.model"


class Tokenizer(ABC):
    """Text to ids and back: decode(encode(text)) is normalise(text), with ⁇ for what the pieces cannot spell.

    `pieces` starts with SPECIAL_PIECES, and ▁ in a piece stands for a space. No text encodes to <blk> or <sos/eos>.
    """

    def __init__(self, ordinary_pieces: Iterable[str]) -> None:
        self.pieces = [*SPECIAL_PIECES, *ordinary_pieces]
        self._spellings = ["", "", UNKNOWN_MARK, *self.pieces[len(SPECIAL_PIECES) :]]

    def __len__(self) -> int:
        return len(self.pieces)

    @abstractmethod
    def encode_batch(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each text; much faster than a call of `encode` for each."""

    def encode(self, text: str) -> list[int]:
        return self.encode_batch([text])[0]

    def decode(self, ids: Iterable[int]) -> str:
        return " ".join(word for word, _, _ in self.words(ids))

    def words(self, ids: Iterable[int]) -> list[tuple[str, int, int]]:
        """Each word, with the positions in `ids` of the tokens that hold its first and last characters."""
        words: list[tuple[str, int, int]] = []
        in_word = False
        for position, token in enumerate(ids):
            if not 0 <= token < len(self):
                raise DescantError(
                    f"Token {token} is not among the tokenizer's {len(self)}.",
                    "Use the tokenizer that the model was trained with.",
                )
            for character in self._spellings[token]:
                if character != WORD_START:
                    word, first, _ = words.pop() if in_word else ("", position, position)
                    words.append((word + character, first, position))
                in_word = character != WORD_START
        return words

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two tokenizers only if they give every text the same ids."""
        return hashlib.blake2b(self._definition(), digest_size=16).hexdigest()

    def save(self, folder: Path) -> None:
        """Write the files that `load_tokenizer` reads."""
        folder.mkdir(parents=True, exist_ok=True)
        (folder / MODEL_FILE).unlink(missing_ok=True)
        write_token_table(folder / TABLE_FILE, self.pieces)

    def _definition(self) -> bytes:
        return "\n".join(self.pieces).encode()


class CharacterTokenizer(Tokenizer):
    """A token for each character, and ▁ between words."""

    def __init__(self, characters: Sequence[str]) -> None:
        super().__init__(characters)
        codes = code_points("".join(characters).replace(WORD_START, " "))
        # The last entry stands for all higher code points.
        self._id_of_code = np.full(codes.max(initial=0) + 2, UNKNOWN_ID, np.int32)
        self._id_of_code[codes] = np.arange(len(SPECIAL_PIECES), len(self))

    def encode_batch(self, texts: Sequence[str]) -> list[list[int]]:
        texts = [normalise(text) for text in texts]
        ids = self._id_of_code.take(code_points("".join(texts)), mode="clip")
        return [ids[start:end].tolist() for start, end in pairwise(accumulate(map(len, texts), initial=0))]


class SubwordTokenizer(Tokenizer):
    """The pieces of a serialised SentencePiece model, in its order, after the special tokens.

    A model that starts with those tokens keeps its ids. Its other control symbols and its bytes count as unknown.
    """

    def __init__(self, model: bytes) -> None:
        self._model = model
        self._processor = SentencePieceProcessor()
        self._processor.load_from_serialized_proto(model)
        ordinary = [index for index in range(len(self._processor)) if self._is_ordinary(index)]
        super().__init__(map(self._processor.id_to_piece, ordinary))
        self._id_of_index = [UNKNOWN_ID] * len(self._processor)
        for token, index in enumerate(ordinary, len(SPECIAL_PIECES)):
            self._id_of_index[index] = token

    def encode(self, text: str) -> list[int]:
        # A batch would start threads.
        return self._renumber(self._processor.encode(normalise(text)))

    def encode_batch(self, texts: Sequence[str]) -> list[list[int]]:
        return [self._renumber(indices) for indices in self._processor.encode([normalise(text) for text in texts])]

    def save(self, folder: Path) -> None:
        super().save(folder)
        (folder / MODEL_FILE).write_bytes(self._model)

    def _definition(self) -> bytes:
        return self._model

    def _renumber(self, indices: list[int]) -> list[int]:
        return [self._id_of_index[index] for index in indices]

    def _is_ordinary(self, index: int) -> bool:
        processor = self._processor
        piece = processor.id_to_piece(index)
        reserved = processor.is_control(index) or processor.is_unknown(index) or processor.is_byte(index)
        return not (reserved or piece in SPECIAL_PIECES or any(map(str.isspace, piece)))


def code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
