"""Lists of hot words: a phrase on each line, with an optional weight, and the tokens that write each phrase."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import NamedTuple

from descant.errors import DescantError
from descant.messages import list_some
from descant.text.normalise import normalise
from descant.text.vocabulary import Vocabulary
from descant.textfiles import SEPARATORS, declared_separator, split_leniently

logger = logging.getLogger(__name__)

MAX_PHRASES = 100_000
MAX_CHARACTERS = 200
MAX_WEIGHT = 100

_NUMBER = r"[-+]?(?:\d+[.,]?\d*|\.\d+)(?:e[-+]?\d+)?|[-+]?inf|nan"
# A colon or a comma between two digits belongs to the phrase, as in 3:16 and 1,000.
_WEIGHTED = re.compile(rf'(.*?)(?:\t|[;|]|(?<!\d)[:,]|[:,](?=\s))\s*"?({_NUMBER})"?', re.IGNORECASE)
_PHRASE_COLUMN = re.compile(r"(phrase|(hot[ _-]?)?word|term|name)s?", re.IGNORECASE)
_WEIGHT_COLUMN = re.compile(r"(weight|score|boost|bonus)s?", re.IGNORECASE)


class HotWord(NamedTuple):
    text: str
    weight: float | None


class SpelledHotWord(NamedTuple):
    spellings: list[list[int]]
    """The tokens of each way to write it."""
    weight: float | None
    ends_with_word: bool
    """Whether it counts only where its last word ends."""


class _Table(NamedTuple):
    """The separator, and the places of the two columns."""

    separator: str
    phrase: int
    weight: int


def parse_hot_words(lines: Iterable[str] | Mapping[str, float | None], source: str) -> list[HotWord]:
    """From lines such as `Kubernetes` and `New York :3`, or from phrases with their weights."""
    found, table = [], None
    for number, line in enumerate(lines, 1):
        place = f"{source}, line {number}"
        if not isinstance(line, str):
            remedy = 'Give a list of phrases, or a mapping such as {"New York": 3}.'
            raise DescantError(f"{place}: a hot word is text, not {type(line).__name__}.", remedy)
        if len(line.strip()) > MAX_CHARACTERS:
            remedy = "Write one short phrase on each line. For running text, use `descant lm`."
            raise DescantError(f"{place}: the phrase has over {MAX_CHARACTERS} characters.", remedy)
        if not isinstance(lines, Mapping) and (header := _as_header(line)):
            table = header
            continue
        text, weight = (line, lines[line]) if isinstance(lines, Mapping) else _split(line, table)
        if weight is not None and not (isinstance(weight, Real) and abs(float(weight)) <= MAX_WEIGHT):
            remedy = f"Give a number from -{MAX_WEIGHT} to {MAX_WEIGHT}. Usual weights are 1 to 4."
            raise DescantError(f"{place}: {text!r} has the weight {weight!r}.", remedy)
        if normalise(text):
            found.append(HotWord(normalise(text), None if weight is None else float(weight)))
        if len(found) > MAX_PHRASES:
            raise DescantError(f"{source} has over {MAX_PHRASES:,} hot words.", "Use `descant lm` for so much text.")
    return found


def _as_header(line: str) -> _Table | None:
    for separator in SEPARATORS if _WEIGHT_COLUMN.search(line) else "":
        names = [name.strip() for name in split_leniently(line, separator) or ()]
        phrases, weights = (list(filter(column.fullmatch, names)) for column in (_PHRASE_COLUMN, _WEIGHT_COLUMN))
        if phrases and weights:
            return _Table(separator, names.index(phrases[0]), names.index(weights[0]))
    return None


def _split(row: str, table: _Table | None) -> tuple[str, float | str | None]:
    """A spreadsheet adds quotation marks, and separators for empty cells. A weight that is no number stays text."""
    line = row.strip().strip("\t,;| ")
    if declared_separator(line) or line == "sep=" or line.startswith("# "):
        return "", None
    if table and table.separator in row and (cells := split_leniently(row, table.separator)):
        text, weight = ("".join(cells[place : place + 1]).strip() for place in (table.phrase, table.weight))
        return text, float(weight.replace(",", ".")) if re.fullmatch(_NUMBER, weight, re.IGNORECASE) else weight or None
    found = _WEIGHTED.fullmatch(line)
    text = (found[1] if found else line).strip()
    text = text[1:-1].replace('""', '"') if len(text) > 1 and text[0] == text[-1] == '"' else text
    return text, float(found[2].replace(",", ".")) if found else None


def spell_hot_words(hot_words: Sequence[HotWord], vocabulary: Vocabulary) -> list[SpelledHotWord]:
    """Those that the model can write. It warns of the others."""
    pairs = list(zip(hot_words, vocabulary.spell([each.text for each in hot_words]), strict=True))
    if lost := [repr(each.text) for each, spellings in pairs if not spellings]:
        logger.warning(
            "The model has no tokens for some characters of these hot words, which are ignored: %s. "
            "Write them as the training transcripts would, with numbers in words. A weight follows a colon.",
            list_some(lost),
        )
    return [SpelledHotWord(ways, weight, _ends_with_word(text)) for (text, weight), ways in pairs if ways]


def _ends_with_word(text: str) -> bool:
    """Korean adds particles to a name, and Chinese marks no word's end. Neither script has letter case."""
    last = next(filter(str.isalnum, reversed(text)), "")
    return last.lower() != last.upper() or last.isdigit()
