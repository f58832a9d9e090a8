"""Showing a fault that many files or utterances have once, with its count."""

import logging
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from descant.errors import DescantError
from descant.messages import tell

logger = logging.getLogger(__name__)

SHOWN_IN_FULL = 3
"""A fault that occurs up to this many times is shown each time."""
NAMED = 10

_PARTICULARS = re.compile(
    r"(?<!\w)'.*?'(?!\w)"  # A quoted value.
    r"|(?<!\S)[^\s/]*/(?:.{0,255}?\.[A-Za-z]\w{1,4}(?![\w/])(?!\.\w)|\S*)"  # A path, with any spaces before its suffix.
    r"|(?<!\S)\S+\.[A-Za-z]\w{1,4}\b"  # A file's name.
    r"|\d(?:[\d.,]*\d)?"
)


class Fault(NamedTuple):
    name: str
    """Of the file, utterance or step that has the fault."""
    message: str
    cause: str = ""
    """What tells this fault from others, if not the whole message."""

    @property
    def kind(self) -> str:
        """The same for faults that differ only in names, paths and numbers."""
        words = self.cause or self.message
        if "." in self.name:  # A bare word may also be a word of the sentence.
            words = words.replace(self.name, "*")
        return _PARTICULARS.sub("*", words)


@dataclass
class _Repeats:
    first: Fault
    count: int = 1
    others: list[Fault] = field(default_factory=list)
    """Only as many as are named."""

    def add(self, fault: Fault) -> None:
        self.count += 1
        if len(self.others) < NAMED:
            self.others.append(fault)

    def summary(self) -> str:
        unnamed = self.count - 1 - len(self.others)
        names = ", ".join(fault.name for fault in self.others) + (f" and {unnamed:,} more" if unnamed else "")
        return f"occurs {self.count:,} times, also for {names}."


def without_repeats(faults: Iterable[Fault]) -> list[str]:
    """The messages for faults that are all known, with those of one kind together."""
    kinds: dict[str, _Repeats] = {}
    for fault in faults:
        if (kind := fault.kind) in kinds:
            kinds[kind].add(fault)
        else:
            kinds[kind] = _Repeats(fault)
    messages = []
    for each in kinds.values():
        if each.count > SHOWN_IN_FULL:
            messages.append(f"{each.first.message}\n    This fault {each.summary()}")
        else:
            messages += (fault.message for fault in (each.first, *each.others))
    return messages


def listed(faults: Iterable[tuple[str, str]]) -> str:
    """Ids with their causes, as indented lines to follow a colon."""
    messages = without_repeats(Fault(repr(name), f"{name!r}: {cause}", cause) for name, cause in faults)
    return "".join(f"\n  {message}" for message in messages[:NAMED])


Show = Callable[[str], None]


class _Counter:
    """Shows the first fault of each kind at once, and the others when it is flushed."""

    def __init__(self) -> None:
        self._kinds: dict[tuple[Show, str], _Repeats] = {}
        self._shown: dict[tuple[Show, str], int] = {}
        self._lock = threading.Lock()

    def add(self, fault: Fault, show: Show) -> None:
        key = (show, fault.kind)
        with self._lock:
            if key in self._kinds:
                self._kinds[key].add(fault)
            else:
                self._kinds[key], self._shown[key] = _Repeats(fault), 1
                show(fault.message)

    def flush(self) -> None:
        with self._lock:
            for key, each in self._kinds.items():
                show, shown = key[0], self._shown[key]
                if each.count <= SHOWN_IN_FULL:
                    for fault in each.others[shown - 1 :]:
                        show(fault.message)
                elif each.count > shown:
                    show(f"The fault shown above for {each.first.name} {each.summary()}")
                self._shown[key] = each.count


# Not a context variable, which the threads that read audio would not see.
_counters: list[_Counter] = []


@contextmanager
def counting_repeats() -> Iterator[None]:
    """Around a command or a rank's job. Outside such a block, every fault is shown."""
    _counters.append(counter := _Counter())
    try:
        yield
    finally:
        _counters.pop()
        counter.flush()


def is_counting() -> bool:
    return bool(_counters)


def show_counts() -> None:
    """For long work, whose user should not have to wait until its end."""
    if _counters:
        _counters[-1].flush()


def warn_of(name: str, message: str, cause: str = "") -> None:
    _report(Fault(name, message, cause), _warn)


def tell_error(name: str, error: DescantError) -> None:
    """For a command that goes on with its other inputs."""
    _report(Fault(name, str(error)), _tell_error)


def _report(fault: Fault, show: Show) -> None:
    if _counters:
        _counters[-1].add(fault, show)
    else:
        show(fault.message)


def _warn(message: str) -> None:
    logger.warning("%s", message)


def _tell_error(message: str) -> None:
    tell(f"Error: {message}")
