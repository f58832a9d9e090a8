"""A table of words to replace in transcripts: reading it, and applying it."""

import json
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from descant.arguments import user_path
from descant.text.normalise import is_unspaced
from descant.textfiles import END_OF_FILE, GZIP_ERRORS, SEPARATORS, as_text, declared_separator, is_unicode, split_cells

# The table is stored among a model's settings, whose file has a limit.
MAX_REPLACEMENTS = 2500
MAX_TABLE_BYTES = 100_000
WILDCARD = "*"
APOSTROPHES = "'\u2019"
_HEADINGS = (
    *(("from", "to"), ("old", "new"), ("source", "target"), ("find", "replace"), ("search", "replace")),
    *(("word", "replacement"), ("original", "replacement"), ("before", "after"), ("key", "value")),
)


def as_pairs(given: Any) -> Any:
    """From a mapping, or from a list of pairs and of files that hold pairs."""
    if not isinstance(given, Mapping | list | tuple | Path):
        return given or ()
    items = given.items() if isinstance(given, Mapping) else [given] if isinstance(given, Path) else given
    pairs = [pair for item in items for pair in (_read(Path(item)) if isinstance(item, str | Path) else [item])]
    for pair in pairs:
        if not (isinstance(pair, list | tuple) and len(pair) == 2 and all(isinstance(side, str) for side in pair)):
            raise ValueError(f'{str(pair)[:60]} is not two texts; put numbers in quotes, and write "" to delete')
    size = sum(len(side.encode(errors="replace")) for pair in pairs for side in pair)
    if len(pairs) > MAX_REPLACEMENTS or size > MAX_TABLE_BYTES:
        raise ValueError(f"it holds over {MAX_REPLACEMENTS:,} pairs or {MAX_TABLE_BYTES:,} bytes")
    return pairs


def _read(path: Path) -> list[Any]:
    try:
        with user_path(path).open("rb") as file, as_text(file) as stream:
            text = stream.read(2 * MAX_TABLE_BYTES + 1).replace("\ufeff", "").removesuffix(END_OF_FILE)
    except (OSError, UnicodeError, *GZIP_ERRORS) as error:
        raise ValueError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    if len(text) >= 2 * MAX_TABLE_BYTES or not is_unicode(text):
        raise ValueError(f"{path} is not UTF-8 text of under {MAX_TABLE_BYTES:,} bytes")
    if ".json" not in map(str.lower, path.suffixes):
        return _read_rows(path, text)
    try:
        # As pairs, since a mapping would keep only the last of a repeated key.
        table = json.loads(text, object_pairs_hook=list)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not JSON: {error}") from None
    if not isinstance(table, list):
        raise ValueError(f"{path} holds neither a JSON object nor a list of pairs")
    return table


def _read_rows(path: Path, text: str) -> list[tuple[str, str]]:
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    declared = declared_separator(lines[0][1]) if lines else None
    lines = lines[bool(declared) :]
    # A comma may be part of a text, so it parts the cells only if nothing rarer does on most lines.
    found = (each for each in SEPARATORS if 2 * sum(each in line for _, line in lines) > len(lines))
    separator = declared or next(found, "\t")
    split = ((number, split_cells(line, separator) or line.split(separator)) for number, line in lines)
    rows = [(number, [cell.strip() for cell in cells]) for number, cells in split if "".join(cells).strip()]
    heading = _find_heading([cells for _, cells in rows])
    first, old, new = heading or (0, 0, 1)
    if not rows[first:]:
        raise ValueError(f"{path} lists no replacements")
    for number, cells in rows[first:]:
        # Under a heading, further cells may belong to other columns. Beyond it, they are a text that fell apart.
        width = len(rows[first - 1][1]) if heading else 2
        if len(cells) <= max(old, new) or any(cells[width:]) or not cells[old]:
            raise ValueError(
                f"{path}, line {number}: expected a text, then {separator!r}, then its replacement; "
                "if there are more columns, name these two `from` and `to` in a header"
            )
    return [(cells[old], cells[new]) for _, cells in rows[first:]]


def _find_heading(rows: list[list[str]]) -> tuple[int, int, int] | None:
    """The first row below it, and the columns of the old and the new text. Only titles may stand above it."""
    for below, cells in enumerate(rows, 1):
        names = [cell.lower() for cell in cells]
        for old, new in _HEADINGS:
            if old in names and new in names:
                return below, names.index(old), names.index(new)
        if sum(map(bool, cells)) > 1:
            break
    return None


class _Rule(NamedTuple):
    new: str
    may_start_inside: bool
    may_end_inside: bool


class Replacer:
    """Replaces whole words and phrases, the longest first, in one pass."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._rules: dict[str, _Rule] = {}
        lengths = defaultdict(set)
        for written, new in pairs:
            bare = written.removeprefix(WILDCARD).removesuffix(WILDCARD)
            old = bare or written
            rule = _Rule(new, bool(bare) and written[0] == WILDCARD, bool(bare) and written[-1] == WILDCARD)
            if not old:
                raise ValueError(f"text.replacements has nothing to replace by {new!r}")
            if self._rules.setdefault(old, rule) != rule:
                raise ValueError(f"text.replacements replaces {old!r} in two ways")
            lengths[old[0]].add(len(old))
        self._lengths = {first: sorted(found, reverse=True) for first, found in lengths.items()}

    def __call__(self, text: str) -> str:
        parts, done = [], 0
        for start, first in enumerate(text):
            for length in self._lengths.get(first, ()) if start >= done else ():
                end = start + length
                if end > len(text) or not (rule := self._rules.get(text[start:end])):
                    continue
                opens = not (is_in_word(first) and _is_inside_word(text, start))
                closes = not (is_in_word(text[end - 1]) and _is_inside_word(text, end))
                if (opens or rule.may_start_inside) and (closes or rule.may_end_inside):
                    before = _gap(text[max(start - 1, 0) : start], first, rule.new[:1])
                    after = _gap(text[end : end + 1], text[end - 1], rule.new[-1:])
                    parts += [text[done:start], before, rule.new, after]
                    done = end
                    break
        return "".join([*parts, text[done:]])


def is_in_word(character: str) -> bool:
    """A letter, vowel sign or digit of a script that has spaces between its words."""
    return bool(character) and unicodedata.category(character)[0] in "LMN" and not is_unspaced(character)


def _gap(neighbour: str, old_edge: str, new_edge: str) -> str:
    """A sign that is spelt out becomes a word of its own: 5% is 5 percent."""
    return " " if is_in_word(neighbour) and is_in_word(new_edge) and not is_in_word(old_edge) else ""


def _is_inside_word(text: str, at: int) -> bool:
    """Whether the place before `text[at]` is. An apostrophe joins letters, and a point or a comma joins digits."""

    def joins(place: int) -> bool:
        if not 0 < place < len(text) - 1:
            return False
        left, sign, right = text[place - 1], text[place], text[place + 1]
        if sign in APOSTROPHES:
            return is_in_word(left) and is_in_word(right)
        return sign in ".,:" and left.isdigit() and right.isdigit()

    return 0 < at < len(text) and all(is_in_word(text[place]) or joins(place) for place in (at - 1, at))
