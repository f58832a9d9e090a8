"""The vocabularies of models that were trained elsewhere and came with a list of pieces, or with nothing."""

import logging
import re
from collections.abc import Iterable, Sequence

from descant.errors import DescantError
from descant.text.form import AS_WRITTEN, TextForm
from descant.text.normalise import WORD_START, normalise
from descant.text.units import SPECIAL_PIECES, UNKNOWN_ID, Tokenizer

logger = logging.getLogger(__name__)

# <blank>, <eps>, <0x41> and the like.
SYMBOL = re.compile("<.+>")


class PieceListTokenizer(Tokenizer):
    """A list of pieces under the ids that a model was trained with, so only the blank need be in its usual place.

    Decoding is exact. A list does not say how words were split, so encoding takes the longest piece at each place.
    """

    kind = "list"

    def __init__(self, pieces: Sequence[str], form: TextForm = AS_WRITTEN) -> None:
        super().__init__((), form)
        self.pieces = list(pieces)
        self._id_of = {piece: token for token, piece in enumerate(pieces)}
        subwords = [piece for piece in pieces if len(piece) > 1 and not SYMBOL.fullmatch(piece)]
        self._longest = re.compile("|".join([*map(re.escape, sorted(subwords, key=len, reverse=True)), "."]))
        # Subword models mark the first word too; character models mark only the gaps.
        self._start = WORD_START if subwords else ""

    def encode_batch(self, texts: Sequence[str]) -> list[list[int]]:
        marked = (text and self._start + text.replace(" ", WORD_START) for text in map(self._symbols, texts))
        return [[token for piece in self._longest.findall(text) for token in self._ids(piece)] for text in marked]

    def warn_of_guessed_splits(self) -> None:
        if self._start:
            logger.warning(
                "The model has only a list of its subwords, which does not say how words were split into them. "
                "Transcription is not affected. Fine-tuning splits words by longest match, which may differ from the "
                "splits that the model learned. If the model came with a SentencePiece model that starts with %s "
                "(icefall's bpe.model does), import it again with that file as --tokens.",
                ", ".join(SPECIAL_PIECES),
            )

    def _ids(self, piece: str) -> list[int]:
        if piece in self._id_of:
            return [self._id_of[piece]]
        if piece == WORD_START:
            return []
        for stand_ins in ([f"<0x{byte:02X}>" for byte in piece.encode(errors="replace")], [SPECIAL_PIECES[UNKNOWN_ID]]):
            if all(stand_in in self._id_of for stand_in in stand_ins):
                return [self._id_of[stand_in] for stand_in in stand_ins]
        return []


class WordTokenizer(Tokenizer):
    """A token for each word of a transcript, which is a phone if the transcripts are in phones.

    Each of its ordinary pieces starts with ▁, so that whatever joins pieces puts spaces between them.
    """

    kind = "words"
    least_format = 2

    def __init__(self, pieces: Sequence[str], form: TextForm = AS_WRITTEN) -> None:
        super().__init__((), form)
        self.pieces = list(pieces)
        self._id_of = {normalise(piece): token for token, piece in enumerate(pieces) if piece.startswith(WORD_START)}
        self._unknown = [token for token, piece in enumerate(pieces) if piece == SPECIAL_PIECES[UNKNOWN_ID]]

    @classmethod
    def of_words(cls, words: Sequence[str]) -> "WordTokenizer":
        return cls([word if word in SPECIAL_PIECES else WORD_START + word for word in words])

    def encode_batch(self, texts: Sequence[str]) -> list[list[int]]:
        return [[token for word in self._symbols(text).split() for token in self._ids(word)] for text in texts]

    def _ids(self, word: str) -> list[int]:
        return [self._id_of[word]] if word in self._id_of else self._unknown

    def _spell(self, ids: Iterable[int]) -> list[bytes]:
        """An unknown word is a word too."""
        return [b" " + spelling.removeprefix(WORD_START.encode()) for spelling in super()._spell(ids)]


class PlaceholderTokenizer(Tokenizer):
    """Gives a model the size of its vocabulary, and refuses to read or write text."""

    kind = "placeholder"

    def __init__(self, size: int) -> None:
        super().__init__(f"<{token}>" for token in range(len(SPECIAL_PIECES), size))
        del self.pieces[size:]

    def require_text(self) -> None:
        if len(self) <= len(SPECIAL_PIECES):
            raise DescantError(
                "This model is a pretrained encoder alone, and cannot transcribe yet.",
                "Fine-tune it on transcribed speech, by giving it to `descant train` as --init.",
            )
        raise DescantError(
            f"This model was imported without its tokens, so the text of its {len(self)} outputs is unknown.",
            "Import it again with --tokens tokens.txt (or bpe.model), or fine-tune it with --init on a new vocabulary.",
        )

    def encode_batch(self, texts: Sequence[str]) -> list[list[int]]:
        self.require_text()
        return []
