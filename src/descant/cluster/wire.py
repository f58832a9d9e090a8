"""What ranks and their supervisor say to each other: one JSON object a line, over TCP."""

import json
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from descant.errors import DescantError, RunFailure

Message = dict[str, Any]
Answer = Callable[[Any], Any]
"""How the program that called `launch` replies to a question of rank 0. Both travel as JSON."""

BEAT_SECONDS = 0.25
DEFAULT_STALL_SECONDS = 300.0
MAX_MESSAGE_BYTES = 2**24


class ContactLost(RunFailure):
    """A collective failed. That is nearly always the consequence of another rank's fault, not the first cause."""


def listen(address: str, port: int = 0) -> socket.socket:
    """Listen where `address` can be reached: on the loopback alone if that is enough. Port 0 takes any free one."""
    try:
        if address in ("127.0.0.1", "localhost"):
            return socket.create_server(("127.0.0.1", port), backlog=4096)
        both = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both else socket.AF_INET
        return socket.create_server(("", port), family=family, dualstack_ipv6=both, backlog=4096)
    except OSError as error:
        raise DescantError(
            f"Port {port} is in use or not allowed ({error.strerror}).",
            "Choose another port with --port or MASTER_PORT. On one machine, leave it out to get a free port.",
        ) from None


class Connection:
    def __init__(self, peer: socket.socket) -> None:
        self._peer = peer
        self._sending = threading.Lock()

    def send(self, **message: Any) -> None:
        """A broken connection is left for the reading side to notice."""
        with self._sending, suppress(OSError):
            self._peer.sendall(json.dumps(message).encode() + b"\n")

    def messages(self) -> Iterator[Message]:
        """Ends when the other side is gone or does not speak this protocol."""
        with suppress(OSError, ValueError, RecursionError), self._peer.makefile("rb") as lines:
            while isinstance(message := json.loads(lines.readline(MAX_MESSAGE_BYTES)), dict):
                yield message

    def close(self) -> None:
        with suppress(OSError):
            self._peer.shutdown(socket.SHUT_RDWR)
        self._peer.close()


def pack_error(error: DescantError) -> Message:
    return {"kind": type(error).__name__, "problem": error.problem, "remedy": error.remedy, "status": error.exit_status}


def unpack_error(message: Message) -> DescantError:
    failure = ContactLost if message["kind"] == ContactLost.__name__ else RunFailure
    kind = DescantError if message["status"] == DescantError.exit_status else failure
    return kind(message["problem"], message["remedy"])
