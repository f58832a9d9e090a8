"""Starting a rank's process: by forking where that is safe, so that torch is imported once and not by every rank."""

import json
import os
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from typing import IO, Any, Protocol, cast

from descant.cluster.rank import run_launched


class Process(Protocol):
    def poll(self) -> int | None: ...

    def send_signal(self, sig: int) -> None: ...


def can_fork() -> bool:
    """Threads, OpenMP and CUDA do not survive a fork. A process that has not imported torch is taken to have none."""
    return sys.platform == "linux" and "torch" not in sys.modules and threading.active_count() == 1


def spawn(orders: dict[str, Any], variables: dict[str, str]) -> Process:
    listener = orders["membership"]["listener"]
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "descant.cluster.rank"],
        env={**os.environ, **variables, "PYTHONPATH": os.pathsep.join(sys.path)},
        stdin=subprocess.PIPE,
        pass_fds=() if listener is None else (listener,),
    )
    # Not on the command line, where other users of the machine could read the supervisor's token.
    with suppress(BrokenPipeError), cast(IO[bytes], process.stdin) as pipe:
        pipe.write(json.dumps(orders).encode())
    return process


class Forked:
    def __init__(self, orders: dict[str, Any], variables: dict[str, str]) -> None:
        self._status: int | None = None
        sys.stdout.flush()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                os.environ.update(variables)
                run_launched(orders)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)  # The child must never return into the launcher's code.

    def poll(self) -> int | None:
        if self._status is None:
            pid, status = os.waitpid(self._pid, os.WNOHANG)
            self._status = os.waitstatus_to_exitcode(status) if pid else None
        return self._status

    def send_signal(self, sig: int) -> None:
        if self.poll() is None:
            os.kill(self._pid, sig)
