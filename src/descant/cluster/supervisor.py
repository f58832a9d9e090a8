"""Hears from every rank, and turns whatever goes wrong into one message about the first cause.

It runs in the launcher, or in a thread of rank 0 where torchrun or Slurm started the ranks.
"""

import math
import queue
import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from descant.cluster.explanations import explain_death, stall_remedy
from descant.cluster.wire import (
    BEAT_SECONDS,
    DEFAULT_STALL_SECONDS,
    Answer,
    Connection,
    ContactLost,
    Message,
    listen,
    pack_error,
    unpack_error,
)
from descant.errors import DescantError, RunFailure
from descant.messages import append_to_log, log_entry
from descant.pulse import Pulse

# A rank that computes without beating may be compiling or may be in an endless loop. It gets this many stall limits.
COMPUTING_ALLOWANCE = 12
# A failed collective is reported only if no better cause turns up within this time.
CAUSE_SECONDS = 3.0
STACK_SECONDS = 2.0


@dataclass
class _Rank:
    number: int
    place: str = ""
    connection: Connection | None = None
    pulse: Pulse = field(default_factory=Pulse)
    # On the supervisor's clock: the latest message, the latest beat, and the latest use of the processor.
    heard_at: float = 0.0
    beat_at: float = 0.0
    busy_at: float = 0.0
    spun_at: float = -math.inf
    """When it last kept a core busy waiting for its device, which a read that blocks does not."""
    stack: str | None = None
    done: bool = False

    def __str__(self) -> str:
        return f"Rank {self.number}{self.place}"


class Supervisor:
    def __init__(self, size: int, address: str = "127.0.0.1", answer: Answer | None = None) -> None:
        """`answer` replies to what a rank asks with `Watchdog.ask`. It is called in the thread that calls `watch`."""
        self._answer = answer
        self._listener = listen(address)
        self.contact = (address, self._listener.getsockname()[1], secrets.token_hex(16))
        """What a rank needs to report here: address, port, and a token that keeps strangers out."""
        self._ranks = [_Rank(number) for number in range(size)]
        self._inbox: queue.SimpleQueue[tuple[int, Message | None]] = queue.SimpleQueue()
        self._stall_seconds = DEFAULT_STALL_SECONDS
        self._clock = 0.0
        self._result: Any = None
        self._errors: dict[int, DescantError] = {}
        self._verdict_at = math.inf
        self._log: Path | None = None

    def watch(self, exit_status: Callable[[int], int | None] | None = None) -> Any:
        """Rank 0's result once all ranks are done, or the first fault, raised.

        `exit_status` gives that of a rank's process once it has ended. Only who started the ranks can know it.
        """
        threading.Thread(target=self._accept, daemon=True).start()
        try:
            return self._watch(exit_status)
        except DescantError as error:
            if self._log:
                append_to_log(self._log, log_entry(f"Error: {error}"))
            raise

    def _watch(self, exit_status: Callable[[int], int | None] | None) -> Any:
        while not all(rank.done for rank in self._ranks):
            lost = self._listen_a_while()
            causes = {rank: error for rank, error in self._errors.items() if not isinstance(error, ContactLost)}
            for rank in () if causes else self._ranks:
                if rank.number in lost or (exit_status and exit_status(rank.number) is not None):
                    raise self._death(rank, exit_status)
            if self._clock > self._verdict_at:
                raise (causes or self._errors)[min(causes or self._errors)]
            if late := self._late_rank():
                raise self._stall(late)
            self._tell_all(alive=True)
        return self._result

    def dismiss(self, error: DescantError | None = None) -> None:
        """Tell the ranks the outcome; rank 0 last, since its exit may take this supervisor with it."""
        self._tell_all(outcome=self._result, error=error and pack_error(error))

    def close(self) -> None:
        for connection in (Connection(self._listener), *(rank.connection for rank in self._ranks)):
            if connection:
                connection.close()

    def _tell_all(self, **message: Any) -> None:
        for rank in reversed(self._ranks):
            if rank.connection:
                rank.connection.send(**message)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=(self._listener.accept()[0],), daemon=True).start()

    def _relay(self, peer: socket.socket) -> None:
        connection = Connection(peer)
        messages = connection.messages()
        hello = next(messages, {})
        if hello.get("token") != self.contact[2]:
            connection.close()
            return
        rank = self._ranks[hello["rank"]]
        rank.connection, rank.place = connection, hello.get("place", "")
        for message in messages:
            self._inbox.put((rank.number, message))
        self._inbox.put((rank.number, None))

    def _listen_a_while(self) -> set[int]:
        """Take in one interval's messages, and return the ranks whose connection ended."""
        began, answering, lost = time.monotonic(), 0.0, set()
        heard: list[tuple[int, Message | None]] = []
        with suppress(queue.Empty):
            while True:
                number, message = self._inbox.get(timeout=max(0, began + BEAT_SECONDS - time.monotonic()))
                if message is not None and "question" in message:  # At once, since the ranks wait for the answer.
                    answering += self._reply(self._ranks[number], message["question"])
                    if time.monotonic() > began + BEAT_SECONDS:
                        break
                else:
                    heard.append((number, message))
        # Time for which this process was itself suspended, as after Ctrl-Z, counts against nobody.
        self._clock += min(time.monotonic() - began - answering, 4 * BEAT_SECONDS)
        for number, message in heard:
            if message is None:
                lost.add(number)
            else:
                self._hear(self._ranks[number], message)
        return lost

    def _reply(self, rank: _Rank, question: Any) -> float:
        """Returns the seconds that it took, which may be any number and count against no rank."""
        began, answered = time.monotonic(), threading.Event()

        def reassure() -> None:
            while not answered.wait(BEAT_SECONDS):
                self._tell_all(alive=True)

        threading.Thread(target=reassure, daemon=True).start()
        try:
            answer = self._answer(question) if self._answer else None
        finally:
            answered.set()
        if rank.connection:
            rank.connection.send(answer=answer)
        return time.monotonic() - began

    def _hear(self, rank: _Rank, message: Message) -> None:
        rank.heard_at = self._clock
        if "pulse" in message:
            pulse = Pulse(**message["pulse"])
            if pulse.beats != rank.pulse.beats:
                rank.beat_at = rank.busy_at = self._clock
            elif message["computing"] and not pulse.waiting:
                rank.busy_at = self._clock
            if message["spinning"]:
                rank.spun_at = self._clock
            rank.pulse, rank.place = pulse, message["place"]
            if rank.number == 0:
                self._stall_seconds = message["stall_seconds"]
        elif "log" in message:
            self._log = Path(message["log"])
        elif "stack" in message:
            rank.stack = message["stack"]
        elif "result" in message:
            rank.done = True
            self._result = message["result"] if rank.number == 0 else self._result
        else:
            error = self._errors[rank.number] = unpack_error(message["error"])
            # Even a real cause waits one beat, so that a mistake which all ranks meet is told in rank 0's words.
            wait = CAUSE_SECONDS if isinstance(error, ContactLost) else 0
            self._verdict_at = min(self._verdict_at, self._clock + wait)

    def _late_rank(self) -> _Rank | None:
        def stalled(rank: _Rank) -> bool:
            return (
                self._clock - rank.busy_at > self._stall_seconds
                or self._clock - rank.beat_at > self._stall_seconds * COMPUTING_ALLOWANCE
            )

        def silent(rank: _Rank) -> bool:
            return self._clock - rank.heard_at > self._stall_seconds / 2

        working = [rank for rank in self._ranks if not rank.done]
        late = [rank for rank in working if stalled(rank)]
        to_blame = [rank for rank in late if silent(rank) or not rank.pulse.waiting]
        # If all are waiting, the fault lies in a device or the network, and shows first where a rank is behind.
        suspects = to_blame or (late if len(late) == len(working) else [])
        return min(suspects, key=lambda rank: rank.pulse.waits, default=None)

    def _stall(self, rank: _Rank) -> RunFailure:
        late_seconds, deadline = self._clock - rank.beat_at, self._clock + STACK_SECONDS
        if rank.connection:
            rank.connection.send(send_stack=True)
        while rank.stack is None and self._clock < deadline:
            self._listen_a_while()
        if rank.stack:
            evidence = f"Its stack:\n{rank.stack}"
            in_kernel = self._clock - rank.spun_at < self._stall_seconds / 2
        else:
            # A call that hangs while it holds the GIL silences the watchdog too.
            in_kernel = rank.pulse.on_device
            evidence = f"It does not answer: it is {'stuck in a kernel, ' if in_kernel else ''}suspended or cut off."
        return RunFailure(
            f"{rank} has stalled: no progress for {late_seconds:.0f} s ({rank.pulse.doing}). {evidence}",
            stall_remedy(in_kernel=in_kernel, waits_for_others=rank.pulse.waiting and len(self._ranks) > 1),
        )

    def _death(self, rank: _Rank, exit_status: Callable[[int], int | None] | None) -> RunFailure:
        # A dying process closes its connection first, and may then take seconds to give back its device.
        deadline = self._clock + CAUSE_SECONDS
        while exit_status and exit_status(rank.number) is None and self._clock < deadline:
            self._listen_a_while()
        return explain_death(exit_status(rank.number) if exit_status else None, str(rank), rank.pulse.doing)
