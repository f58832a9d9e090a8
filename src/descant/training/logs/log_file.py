"""A run's log file, which gets rank 0's messages, whether or not they are shown."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from descant import __version__
from descant.cluster.group import Group
from descant.messages import append_to_log, log_entry
from descant.storage.layout import RunFolder


class LogFile(logging.Handler):
    """Holds messages back until the folder is a run that this command has locked.

    So a command that is refused writes nothing to another command's log, and leaves no file in a new folder.
    """

    def __init__(self, folder: RunFolder, on_open: Callable[[Path], None]) -> None:
        super().__init__()
        self._folder, self._on_open = folder, on_open
        self._waiting = log_entry(f"Starting descant {__version__}.")
        self._is_open = self._is_silent = False

    def emit(self, record: logging.LogRecord) -> None:
        if self._is_silent:
            return
        prefix = {logging.WARNING: "Warning: ", logging.ERROR: "Error: "}.get(record.levelno, "")
        self._waiting += log_entry(prefix + record.getMessage())
        self.flush()

    def flush(self) -> None:
        if self._is_open and self._waiting:
            entries, self._waiting = self._waiting, ""
            append_to_log(self._folder.log, entries)

    def open_if_run(self, group: Group) -> None:
        """For all ranks, once the run is locked. Only rank 0 writes, but any rank may have to report its death."""
        if group.from_leader(self._folder.is_run):
            self._is_open, self._is_silent = group.leads, not group.leads
            self.flush()
            self._on_open(self._folder.log.absolute())


class _Shown(logging.Handler):
    """Passes a message to the program's handlers only if they would have got it without the log file."""

    def __init__(self, logger: logging.Logger) -> None:
        super().__init__()
        self._real, self._as_it_was = logger, logging.Logger(logger.name, logger.getEffectiveLevel())
        for name in ("handlers", "parent", "propagate"):
            setattr(self._as_it_was, name, getattr(logger, name))

    def emit(self, record: logging.LogRecord) -> None:
        deciding = logging.getLogger(record.name)
        while not deciding.level and deciding.parent:
            deciding = deciding.parent
        if deciding is not self._real or record.levelno >= self._as_it_was.level:
            self._as_it_was.callHandlers(record)


@contextmanager
def keeping_log(folder: RunFolder, on_open: Callable[[Path], None]) -> Iterator[LogFile]:
    logger, log = logging.getLogger("descant"), LogFile(folder, on_open)
    before, level = (logger.handlers, logger.propagate), logger.level
    logger.handlers, logger.propagate = [log, _Shown(logger)], False
    logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
    try:
        yield log
    finally:
        logger.handlers, logger.propagate = before
        logger.setLevel(level)
