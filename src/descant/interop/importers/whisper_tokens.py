"""The vocabulary of a Whisper, and where each of descant's tokens has its row in that model's embedding."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from descant.errors import DescantError
from descant.models.encoders.whisper import CONTROLS
from descant.storage.layout import read_json
from descant.text.bpe import BytePairTokenizer
from descant.text.token_table import read_tokenizer_text
from descant.text.units import SPECIAL_PIECES

_ENGLISH_ONLY_SIZE = 51864
_LANGUAGE = re.compile(r"<\|([a-z]{2,3})\|>")
_REMEDY = "Give the base model's tokenizer.json as --tokens, or copy that file into this model's folder."


class Vocabulary:
    """From `path`, a tokenizer.json or a folder of tokenizer files, for an embedding of so many rows."""

    def __init__(self, path: Path, rows: int) -> None:
        self._path = path
        try:
            pieces, added, merges = _read(path)
            self._controls = {name: row for name, row in (pieces | added).items() if re.fullmatch(r"<\|.+\|>", name)}
            # The multilingual vocabulary has one empty piece, which no text has.
            text = {row: piece for piece, row in pieces.items() if piece and piece not in self._controls}
            self.tokenizer = BytePairTokenizer([text[row] for row in sorted(text)], merges)
            start, end = self.row(CONTROLS[0]), self.row("endoftext")
            self.text_rows = [start, end, start, *sorted(text)]
            """The blank and <unk> borrow the row of a token that the model never writes."""
            self.languages = [found[1] for found in map(_LANGUAGE.fullmatch, self._in_order()) if found]
            if not all(row in range(rows) for row in (*self.text_rows, *self.prompt_rows(self.languages))):
                raise ValueError(f"it has more tokens than the model's {rows}")
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise DescantError(f"The tokenizer in {path} is not that of this Whisper: {error}.", _REMEDY) from None
        self.is_multilingual = rows != _ENGLISH_ONLY_SIZE
        """A model of English has the tokens of the languages too, but has not learned them."""

    def prompt_rows(self, languages: Sequence[str]) -> list[int]:
        return [self.row(name) for name in (*CONTROLS, *languages)]

    def pieces(self, rows: Sequence[Any]) -> list[str]:
        """descant's spellings of those that are text."""
        pairs = list(zip(self.text_rows, self.tokenizer.pieces, strict=True))[len(SPECIAL_PIECES) :]
        wanted = {row for row in rows if isinstance(row, int)}
        return [piece for row, piece in pairs if row in wanted]

    def _in_order(self) -> list[str]:
        return sorted(self._controls, key=self._controls.__getitem__)

    def row(self, name: str) -> int:
        if (token := f"<|{name}|>") not in self._controls:
            raise ValueError(f"it lacks {token}")
        return self._controls[token]


def _read(path: Path) -> tuple[dict[str, int], dict[str, int], list[str]]:
    """The pieces and the added tokens, each with its row, and the merges."""
    whole = path / "tokenizer.json" if path.is_dir() else path
    if whole.is_file():
        file = read_json(whole)
        merges = [each if isinstance(each, str) else " ".join(each) for each in file["model"]["merges"]]
        return file["model"]["vocab"], {each["content"]: each["id"] for each in file["added_tokens"]}, merges
    if not (path / "vocab.json").is_file():
        raise DescantError(f"{path} has neither tokenizer.json nor vocab.json.", _REMEDY)
    lines = read_tokenizer_text(path / "merges.txt").splitlines()
    merges = [line for line in lines if not line.startswith("#version")]
    return read_json(path / "vocab.json"), read_json(path / "added_tokens.json"), merges
