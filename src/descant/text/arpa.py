"""N-gram models in the ARPA text format. Blocks of lines are parsed in columns, never as Python objects."""

import gzip
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from descant.errors import DescantError
from descant.files import atomic_file
from descant.textfiles import GZIP_ERRORS, as_text, is_unicode

START, END, UNKNOWN = "<s>", "</s>", "<unk>"
NEVER = -99.0
"""The format's logarithm of 0."""
MAX_ORDER = 12
MAX_ENTRIES = 200_000_000
BLOCK_CHARACTERS = 4 << 20
BLOCK_ENTRIES = 1 << 18

_HEADER_CHARACTERS = 1 << 20
_COUNT = re.compile(r"ngram\s+(\d{1,9})\s*=\s*(\d{1,18})", re.IGNORECASE)
_SECTION = re.compile(r"\\(\d{1,9})-grams:", re.IGNORECASE)
_REMEDY = "Copy the file again, or make one with `descant lm`."


class Entries(NamedTuple):
    """The n-grams of one order. Logarithms are to base 10."""

    symbols: np.ndarray
    """(count, order) int32."""
    log_probs: np.ndarray
    backoffs: np.ndarray


class Arpa(NamedTuple):
    vocabulary: pa.Array
    """The unigrams' symbols, in their order."""
    orders: list[Entries]


def read_arpa(path: Path) -> Arpa:
    """Plain or gzipped."""
    try:
        with path.open("rb") as raw, as_text(raw) as stream:
            return _Reader(path, stream).read()
    except GZIP_ERRORS as error:
        raise DescantError(f"{path} is a gzip file that is cut short or damaged ({error}).", _REMEDY) from None
    except UnicodeError:
        raise DescantError(f"{path} is damaged UTF-16 text.", "Save it as UTF-8.") from None
    except OSError as error:
        raise DescantError(f"Cannot read the language model {path}: {error.strerror}.", "Check the path.") from None
    finally:
        pa.default_memory_pool().release_unused()


class _Reader:
    def __init__(self, path: Path, stream: IO[str]) -> None:
        self._path, self._stream, self._lines_read = path, stream, 0
        self._vocabulary = pa.array([], pa.string())

    def read(self) -> Arpa:
        counts = self._header()
        orders: list[Entries] = []
        blocks: list[Entries] = []
        words: list[pa.Array] = []
        for lines, numbers, heading in self._runs():
            order = len(orders) + 1
            if len(lines):
                blocks.append(self._entries(lines, numbers, order, words))
            found = sum(len(block.log_probs) for block in blocks)
            if found > counts[order - 1] or (heading and found < counts[order - 1]):
                cause = f"the header promises {counts[order - 1]:,} {order}-grams, and there are "
                raise self._fault(cause + ("more" if found > counts[order - 1] else f"{found:,}"))
            if not heading:
                continue
            empty = Entries(np.empty((0, order), np.int32), np.empty(0, np.float32), np.empty(0, np.float32))
            orders.append(Entries(*map(np.concatenate, zip(empty, *blocks, strict=True))))
            blocks = []
            if order == 1:
                self._vocabulary = pc.unique(pa.chunked_array(words, pa.string()))
                orders[0].symbols[:, 0] = pc.index_in(pa.chunked_array(words), self._vocabulary).to_numpy()
            # Some tools leave out the sections that they announce as empty.
            if heading.lower() == "\\end\\" and not any(counts[order:]):
                return Arpa(self._vocabulary, orders)
            if order == len(counts) or heading.lower() != f"\\{order + 1}-grams:":
                raise self._fault(f"{heading[:40]} follows the {order}-grams, in a model of order {len(counts)}")
        raise self._fault("it ends before \\end\\, so it was cut short")

    def _header(self) -> list[int]:
        """The counts of each order. Any text may precede them."""
        counts: dict[int, int] = {}
        left = _HEADER_CHARACTERS
        while left > 0 and (line := self._stream.readline(left)):
            self._lines_read, left = self._lines_read + 1, left - len(line)
            if line.startswith("mmap lm "):
                raise DescantError(f"{self._path} is in KenLM's binary format.", "Give the ARPA file it was made from.")
            if count := _COUNT.fullmatch(line.strip()):
                counts[int(count[1])] = int(count[2])
            elif section := _SECTION.fullmatch(line.strip()):
                if section[1] != "1" or not counts.get(1) or sorted(counts) != list(range(1, len(counts) + 1)):
                    raise self._fault("the header does not count the n-grams of each order from 1", self._lines_read)
                if len(counts) > MAX_ORDER or sum(counts.values()) > MAX_ENTRIES:
                    raise DescantError(
                        f"{self._path} has {sum(counts.values()):,} n-grams of up to {len(counts)} symbols. "
                        f"The limits are {MAX_ENTRIES:,} and {MAX_ORDER}.",
                        "Prune it, or make a smaller one with `descant lm --order N --min-count N`.",
                    )
                return [counts[order] for order in sorted(counts)]
        raise DescantError(
            f"{self._path} is not an ARPA file: it does not start with \\data\\, its counts and \\1-grams:.",
            "To make one from text, run `descant lm MODEL TEXT --out lm.arpa`.",
        )

    def _runs(self) -> Iterator[tuple[pa.Array, np.ndarray, str]]:
        """Entries, their line numbers, and the heading that follows them, if one does."""
        while block := self._stream.read(BLOCK_CHARACTERS):
            block += (rest := self._stream.readline(BLOCK_CHARACTERS))
            if len(rest) == BLOCK_CHARACTERS:
                raise self._fault("the line is far too long", self._lines_read + block.count("\n") + 1)
            if not is_unicode(block):
                bad = next(number for number, line in enumerate(block.split("\n"), 1) if not is_unicode(line))
                raise DescantError(f"{self._path}, line {self._lines_read + bad} is not UTF-8.", "Save it as UTF-8.")
            lines = pc.ascii_trim_whitespace(pc.split_pattern(pa.array([block]), "\n").flatten())
            filled = np.flatnonzero(pc.binary_length(lines).to_numpy())
            lines, numbers, start = lines.take(filled), filled + self._lines_read + 1, 0
            self._lines_read += block.count("\n")
            for end in pc.indices_nonzero(pc.starts_with(lines, "\\")).to_pylist():
                yield lines[start:end], numbers[start:end], lines[end].as_py().rstrip("\x1a")
                start = end + 1
            yield lines[start:], numbers[start:], ""

    def _entries(self, lines: pa.Array, numbers: np.ndarray, order: int, words: list[pa.Array]) -> Entries:
        """Unigrams go to `words`, and get their numbers once all are known."""
        split = pc.ascii_split_whitespace(lines)
        cells, bounds = split.values, split.offsets.to_numpy()
        starts, extra = bounds[:-1], np.diff(bounds) - order - 1
        if len(bad := np.flatnonzero((extra < 0) | (extra > 1))):
            cause = f"{lines[bad[0]].as_py()[:60]!r} is not a log-probability, a {order}-gram and a back-off weight"
            raise self._fault(cause, numbers[bad[0]])
        backoffs = np.zeros(len(starts), np.float32)
        backoffs[extra == 1] = self._numbers(cells.take(starts[extra == 1] + order + 1), numbers[extra == 1])
        named = cells.take((starts[:, None] + np.arange(1, order + 1)).ravel())
        if order == 1:
            words.append(named)
            symbols = np.zeros(len(starts), np.int32)
        else:
            symbols = pc.index_in(named, self._vocabulary).fill_null(-1).to_numpy()
            if symbols[place := symbols.argmin()] < 0:
                raise self._fault(f"{named[place].as_py()[:60]!r} is not among the 1-grams", numbers[place // order])
        return Entries(symbols.reshape(-1, order), self._numbers(cells.take(starts), numbers), backoffs)

    def _numbers(self, cells: pa.Array, numbers: np.ndarray) -> np.ndarray:
        try:
            values = cells.cast(pa.float32()).to_numpy()
            bad = np.flatnonzero(~(values <= -NEVER))
        except pa.ArrowInvalid:
            is_number = pc.match_substring_regex(cells, r"^[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:inf(inity)?))$")
            bad = is_number.to_numpy(zero_copy_only=False).argmin(keepdims=True)
        if len(bad):
            raise self._fault(f"{cells[bad[0]].as_py()[:40]!r} is not a logarithm", numbers[bad[0]])
        return values.clip(min=NEVER)

    def _fault(self, cause: str, line: int | None = None) -> DescantError:
        return DescantError(f"{self._path}{f', line {line}' if line else ''}: {cause}.", _REMEDY)


def write_arpa(path: Path, model: Arpa) -> None:
    """Gzipped if the name ends in .gz."""
    with atomic_file(path) as draft, draft.open("wb") as raw:
        zipped = path.suffix.lower() == ".gz"
        with gzip.GzipFile("", "wb", 6, raw, mtime=0) if zipped else raw as file:
            counts = (f"ngram {order}={len(each.log_probs)}\n" for order, each in enumerate(model.orders, 1))
            file.write(f"\\data\\\n{''.join(counts)}".encode())
            for order, entries in enumerate(model.orders, 1):
                file.write(f"\n\\{order}-grams:\n".encode())
                for start in range(0, len(entries.log_probs), BLOCK_ENTRIES):
                    block = Entries(*(column[start : start + BLOCK_ENTRIES] for column in entries))
                    file.write(_lines(block, model.vocabulary, with_backoffs=order < len(model.orders)))
            file.write(b"\n\\end\\\n")


def _lines(entries: Entries, vocabulary: pa.Array, with_backoffs: bool) -> bytes:
    def written(values: np.ndarray) -> pa.Array:
        return pa.array(values.astype(np.float64).round(6) + 0.0).cast(pa.string())

    symbols = pc.binary_join_element_wise(*(vocabulary.take(column) for column in entries.symbols.T), " ")
    cells = [written(entries.log_probs), symbols, *([written(entries.backoffs)] if with_backoffs else [])]
    lines = pc.binary_join_element_wise(*cells, "\t")
    return pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer().to_pybytes() + b"\n"
