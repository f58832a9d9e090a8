"""Progress and notices, which go to standard error."""

import logging
import re
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO, cast

_logger = logging.getLogger("descant")

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class _StandardError(logging.Handler):
    """Looks the stream up for each message, because a progress bar replaces it while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        tell(prefix + record.getMessage())


class _Guarded:
    def __init__(self, stream: TextIO, on_fault: Callable[[OSError], None]) -> None:
        self.bare, self._on_fault = stream, on_fault

    def write(self, text: str) -> int:
        try:
            return self.bare.write(text)
        except OSError as error:
            self._on_fault(error)
            return len(text)

    def flush(self) -> None:
        try:
            self.bare.flush()
        except OSError as error:
            self._on_fault(error)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.bare, name)


def guarded(stream: TextIO, on_fault: Callable[[OSError], None] = lambda error: None) -> TextIO:
    """The same stream, whose faults now go to `on_fault`. By default, what cannot be written is merely lost."""
    if isinstance(stream, _Guarded):
        stream = stream.bare
    return cast(TextIO, _Guarded(stream, on_fault)) if stream else stream


def tell(message: str) -> None:
    """A closed terminal, a dead pipe or a full disk must not end the work that the message is about."""
    with suppress(OSError):
        print(printable(message, keep_lines=True), file=sys.stderr, flush=True)


def show_messages() -> None:
    """For a command, whose process is descant's own."""
    _logger.setLevel(logging.INFO)
    if not _logger.hasHandlers():
        _logger.addHandler(_StandardError())


def callers_level() -> int:
    """The level that the program has set for descant. One that has configured no logging is shown progress."""
    is_configured = _logger.hasHandlers() or _logger.level or logging.root.level != logging.WARNING
    return max(_logger.getEffectiveLevel() if is_configured else logging.INFO, logging.root.manager.disable + 1)


@contextmanager
def messages_at(level: int) -> Iterator[None]:
    """Within the block only. They go to the program's handlers, or to standard error if it has none."""
    with ExitStack() as undo:
        if level != _logger.getEffectiveLevel():
            undo.callback(_logger.setLevel, _logger.level)
            _logger.setLevel(level)
        if not _logger.hasHandlers():
            handler = _StandardError()
            undo.callback(_logger.removeHandler, handler)
            _logger.addHandler(handler)
        yield


def printable(text: str, *, keep_lines: bool = False) -> str:
    """With control characters spelt out, so that text from a user's files cannot steer the terminal."""
    return _CONTROL.sub(lambda found: found[0] if keep_lines and found[0] == "\n" else ascii(found[0])[1:-1], text)


def log_entry(message: str) -> str:
    """The message as a log file holds it, with the local time."""
    return f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {printable(message, keep_lines=True)}\n"


def append_to_log(path: Path, entries: str) -> None:
    """As with `tell`, a log that cannot be written must not end the work."""
    with suppress(OSError), path.open("a", encoding="utf-8") as file:
        file.write(entries)


def command_line(*arguments: str | Path) -> str:
    """A descant command that can be pasted into a shell.

    The program is named as it was typed, since the environment that holds descant need not be active.
    """
    program = sys.argv[0] if Path(sys.argv[0]).name == "descant" else "descant"
    words = (f"./{each}" if isinstance(each, Path) and str(each)[0] == "-" else str(each) for each in arguments)
    return shlex.join([program, *words])


def counted(count: float, one: str, many: str = "") -> str:
    """Such as "1 speaker" or "1,200 speakers". `many` is the plural where that is not `one` with an s.

    Both may include the words that must agree: `counted(n, "file is", "files are")`.
    """
    number = f"{count:,.0f}" if count == int(count) or count >= 100 else f"{count:.3g}"
    return f"{number} {one if number == '1' else many or one + 's'}"


def format_duration(seconds: float) -> str:
    """In the unit that suits its size: "0.25 s", "5.1 minutes", "1 hour", "960 hours"."""
    if round(seconds, 1) < 60:
        return f"{round(seconds, 1 if seconds >= 1 else 3):g} s"
    minutes = round(seconds / 60, 1)
    return counted(minutes, "minute") if minutes < 60 else counted(round(seconds / 3600, 1), "hour")


def list_some(names: Sequence[str], most: int = 20) -> str:
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more:,} more" if more > 0 else "")
