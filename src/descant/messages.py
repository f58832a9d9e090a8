"""Progress and notices, which go to standard error."""

import logging
import re
import sys
from collections.abc import Sequence

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class _StandardError(logging.Handler):
    """Looks the stream up for each message, because a progress bar replaces it while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        print(prefix + printable(record.getMessage(), keep_lines=True), file=sys.stderr, flush=True)


def show_messages(level: int = logging.INFO) -> None:
    logger = logging.getLogger("descant")
    logger.setLevel(level)
    if not logger.hasHandlers():
        logger.addHandler(_StandardError())


def printable(text: str, *, keep_lines: bool = False) -> str:
    """With control characters spelt out, so that text from a user's files cannot steer the terminal."""
    return _CONTROL.sub(lambda found: found[0] if keep_lines and found[0] == "\n" else ascii(found[0])[1:-1], text)


def list_some(names: Sequence[str], most: int = 20) -> str:
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more} more" if more > 0 else "")
