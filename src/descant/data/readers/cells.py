"""Splitting the lines of a table into cells. A stray quotation mark never swallows the rows after it."""

import itertools
import re
from collections import deque
from collections.abc import Iterator

from descant.data.audio import AUDIO_SUFFIXES
from descant.data.readers.entries import ManifestError, Place
from descant.data.readers.lines import Line, checked
from descant.messages import counted
from descant.textfiles import split_cells

MAX_LINES_IN_A_ROW = 100

AUDIO_FILE = re.compile(f"({'|'.join(map(re.escape, AUDIO_SUFFIXES))})\\b", re.IGNORECASE)
_ESCAPED = re.compile(r'"[^"]*(""[^"]*)+"')


def rows(
    lines: Iterator[Line], separator: str, width: int, *, quoted: bool
) -> Iterator[tuple[Place, list[str]] | ManifestError]:
    """The rows of a table with `width` columns. Unless it is `quoted`, only a row that is too wide has quoting."""
    ahead: deque[Line] = deque()
    while line := ahead.popleft() if ahead else next(lines, None):
        place, text = line
        is_bare = not quoted and text.count(separator) < width
        cells = list(map(_unescaped, text.split(separator))) if is_bare else split_cells(text, separator)
        if cells is None:
            ahead.extend(itertools.islice(lines, MAX_LINES_IN_A_ROW - len(ahead)))
            cells = _continued(text, ahead, separator)
        if cells is None and (separator == "\t" or text.count('"') % 2 == 0) and text.count(separator) < width:
            cells = text.split(separator)
        if cells is None:
            remedy = 'Put the whole cell between quotation marks, and double those inside it: "She said ""no""."'
            yield ManifestError(place, "a quotation mark is not closed, or is followed by more text", remedy)
        elif isinstance(fault := checked(place, "".join(cells)), ManifestError):
            yield fault
        elif any(cell.strip() for cell in cells[width:]):
            remedy = f"Put cells that hold {separator!r} between quotation marks, numbers too."
            yield ManifestError(place, f"the row has {counted(len(cells), 'cell')}, but the header has {width}", remedy)
        else:
            yield place, cells[:width] + [""] * (width - len(cells))


def _continued(text: str, ahead: deque[Line], separator: str) -> list[str] | None:
    """The cells of a row with line breaks in a cell, taking its lines from `ahead`. A second audio file ends it."""
    naming_audio = 1 if AUDIO_FILE.search(text) else 0
    for count, (_, more) in enumerate(ahead, 1):
        naming_audio += bool(AUDIO_FILE.search(more))
        if naming_audio > 1:
            break
        text = f"{text}\n{more}"
        if '"' in more and (cells := split_cells(text, separator)) is not None:
            for _ in range(count):
                ahead.popleft()
            return cells
    return None


def _unescaped(cell: str) -> str:
    """A spreadsheet that saves an unquoted table again wraps each cell that has quotation marks, and doubles them."""
    return cell[1:-1].replace('""', '"') if cell.startswith('"') and _ESCAPED.fullmatch(cell) else cell
