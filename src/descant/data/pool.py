"""Worker threads that never keep the process alive."""

import atexit
import itertools
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, Self, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_CLOSING_SECONDS = 1.0


class Pool:
    """A thread pool of daemons. The standard pool joins its threads at exit, so one stuck read would hang the process.

    With no workers, each call runs at once in the caller's thread.
    """

    def __init__(self, workers: int) -> None:
        self.closed = False
        self._jobs: queue.SimpleQueue[tuple[Future, Callable, tuple] | None] = queue.SimpleQueue()
        self._threads = [threading.Thread(target=self._work, name=f"reader-{i}", daemon=True) for i in range(workers)]
        for thread in self._threads:
            thread.start()
        # A thread that returns from native code during interpreter shutdown aborts the process.
        atexit.register(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        future: Future[Result] = Future()
        if self._threads:
            self._jobs.put((future, function, arguments))
        else:
            future.set_result(function(*arguments))
        return future

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Results in order, with only a few items in flight."""
        futures = (self.submit(function, item) for item in items)
        return (future.result() for future in look_ahead(futures, 4 * len(self._threads)))

    def close(self) -> None:
        """Cancel waiting jobs, and give running ones a moment to end."""
        self.closed = True
        atexit.unregister(self.close)
        for _ in self._threads:
            self._jobs.put(None)
        deadline = time.monotonic() + _CLOSING_SECONDS
        for thread in self._threads:
            if thread is not threading.current_thread():  # The garbage collector may close a pool from its own worker.
                thread.join(max(0.0, deadline - time.monotonic()))

    def _work(self) -> None:
        while job := self._jobs.get():
            future, function, arguments = job
            if self.closed:
                future.cancel()
                continue
            try:
                future.set_result(function(*arguments))
            except BaseException as error:
                future.set_exception(error)


def look_ahead(items: Iterator[Item], count: int) -> Iterator[Item]:
    """The same items, each drawn `count` places before it is yielded."""
    waiting = deque(itertools.islice(items, count))
    for item in items:
        waiting.append(item)
        yield waiting.popleft()
    while waiting:
        yield waiting.popleft()
