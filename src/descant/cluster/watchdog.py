"""A rank's side of supervision: it sends the pulse, and ends the rank when the run or its parent is gone."""

import os
import queue
import socket
import threading
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any, NoReturn

from descant import pulse
from descant.cluster.explanations import RESUME_REMEDY, UNKNOWN_ENDING_REMEDY, explain_exception
from descant.cluster.signals import on_stop_signal
from descant.cluster.stacks import describe_stacks, is_compiling
from descant.cluster.wire import BEAT_SECONDS, DEFAULT_STALL_SECONDS, Answer, Connection, pack_error, unpack_error
from descant.errors import DescantError, RunFailure
from descant.messages import append_to_log, log_entry, tell

# The share of one core above which a process counts as computing; idle threads stay far below it.
COMPUTING_SHARE = 0.05


class Watchdog:
    def __init__(self, contact: tuple[str, int, str], rank: int, *, speaks: bool, follows_parent: bool) -> None:
        """`speaks`: whether this rank prints the run's failure, which is otherwise left to a launcher or a peer."""
        self.stall_seconds = DEFAULT_STALL_SECONDS
        self.place = f" on {socket.gethostname()}"
        self.ask_caller: Answer | None = None
        """Reaches the program that called `launch`, if that listens, and waits for its answer."""
        self._answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._rank, self._speaks = rank, speaks
        self._parent = os.getppid() if follows_parent else None
        self._silent_seconds = 0.0
        self._outcome: Any = None
        self._log: Path | None = None
        self._dismissed = threading.Event()
        address, port, token = contact
        try:
            self._connection = Connection(socket.create_connection((address, port)))
        except OSError as error:
            raise RunFailure(
                f"Rank {rank}{self.place} cannot reach its supervisor at {address}:{port}: {error}.",
                "The machines of a run must be able to reach each other on any port.",
            ) from None
        self._connection.send(token=token, rank=rank, place=self.place)
        for duty in (self._send_pulses, self._obey):
            threading.Thread(target=duty, name="watchdog", daemon=True).start()

    def ask(self, question: Any) -> Any:
        """The supervisor's answer."""
        self._connection.send(question=question)
        return self._answers.get()

    def log_failure_to(self, path: Path) -> None:
        """Have the run's failure appended to this file. The supervisor does that, as it outlives a killed rank."""
        self._log = path
        self._connection.send(log=str(path))

    def finish(self, result: Any) -> Any:
        """Wait until every rank is done, and return rank 0's result."""
        self._connection.send(result=result)
        self._dismissed.wait()
        self._connection.close()
        return self._outcome

    def fail(self, error: Exception) -> NoReturn:
        """Report, and stay alive until ended, so that the other ranks see no broken connection to complain of."""
        # torchrun answers one rank's death by terminating the others, which must not forestall the explanation.
        with on_stop_signal(lambda number: None):
            self._connection.send(error=pack_error(self._explain(error)))
            while True:
                time.sleep(60)

    def _explain(self, error: Exception) -> DescantError:
        if isinstance(error, DescantError):
            # Most such errors are about the input, and rank 0 meets those as soon as any other.
            alone = f"\n(Reported by rank {self._rank}{self.place}.)" if self._rank else ""
            explained = unpack_error(pack_error(error))
            explained.problem += alone
            return explained
        return explain_exception(error, f"Rank {self._rank}{self.place}", pulse.read().doing)

    def _send_pulses(self) -> None:
        used = time.process_time()
        while not self._dismissed.wait(BEAT_SECONDS):
            before, used = used, time.process_time()
            now, busy = pulse.read(), used - before > COMPUTING_SHARE * BEAT_SECONDS
            computing = is_compiling() if now.on_device else busy
            self._connection.send(
                pulse=asdict(now),
                computing=computing,
                spinning=busy and not computing,
                place=self.place,
                stall_seconds=self.stall_seconds,
            )
            self._silent_seconds += BEAT_SECONDS
            if self._parent is not None and os.getppid() != self._parent:
                self._end(RunFailure(f"The process that started rank {self._rank} is gone.", "Repeat the command."))
            # Twice the limit, so that a supervisor that still works always speaks first.
            if self._silent_seconds > 2 * self.stall_seconds:
                self._end(RunFailure("Rank 0 has stalled: it is suspended or cut off.", "Check that machine."))

    def _obey(self) -> None:
        for message in self._connection.messages():
            self._silent_seconds = 0.0
            if message.get("send_stack"):
                self._connection.send(stack=describe_stacks())
            elif "answer" in message:
                self._answers.put(message["answer"])
            elif message.get("error"):
                self._end(unpack_error(message["error"]), is_logged=True)
            elif "outcome" in message:
                self._outcome = message["outcome"]
                self._dismissed.set()
                return
        self._speaks = self._speaks or self._rank == 1
        self._end(RunFailure("Rank 0 or the launcher died.", f"{UNKNOWN_ENDING_REMEDY} {RESUME_REMEDY}"))

    def _end(self, error: DescantError, *, is_logged: bool = False) -> NoReturn:
        if self._speaks:
            if self._log and not is_logged:
                append_to_log(self._log, log_entry(f"Error: {error}"))
            tell(f"\nError: {error}")
        else:
            time.sleep(1)  # Starters kill all ranks once one has exited, which would cut the speaker short.
        # The main thread may be inside a collective that will never return.
        os._exit(error.exit_status)
