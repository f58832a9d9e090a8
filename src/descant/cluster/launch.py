"""Runs a job on every rank: starts the ranks on this machine, or joins those that something else started."""

import json
import logging
import os
import signal
import subprocess
import sys
from contextlib import closing, suppress
from dataclasses import asdict
from typing import IO, Any, cast

from descant.cluster.devices import Card, DeviceRequest, restrict_to, select_cards
from descant.cluster.membership import Membership, find_membership
from descant.cluster.rank import run_joined
from descant.cluster.signals import STOP_SIGNALS, on_stop_signal
from descant.cluster.supervisor import Supervisor
from descant.cluster.wire import listen
from descant.errors import DescantError

logger = logging.getLogger(__name__)

EXIT_SECONDS = 10


def launch(job: str, arguments: dict[str, Any], request: DeviceRequest) -> Any:
    """Call `job`, named as `module:function`, with (arguments, group, watchdog) on every rank.

    Returns rank 0's result, or None if a signal came before the job had anything to save. Arguments and result
    travel as JSON.
    """
    if membership := find_membership(request, os.environ):
        return run_joined(job, arguments, request, membership)
    cards = [card for card in select_cards(request) for _ in range(request.ranks_per_gpu)]
    size = len(cards) or request.cpu_procs or 1
    with closing(Supervisor(size)) as supervisor, closing(_LocalRanks()) as ranks, on_stop_signal(ranks.forward):
        ranks.start({"job": job, "arguments": arguments, "contact": supervisor.contact}, size, cards, request.port)
        try:
            result = supervisor.watch(ranks.how_ended)
        except DescantError:
            if ranks.stopped_early():
                logger.info("Stopped by a signal; there was nothing new to save.")
                return None
            raise
        supervisor.dismiss()
        ranks.wait()
        return result


class _LocalRanks:
    """Even one rank is a process of its own, so that a crash or a hang in it can be explained."""

    def __init__(self) -> None:
        self._processes: list[subprocess.Popen[bytes]] = []
        self._signals: list[int] = []

    def start(self, orders: dict[str, Any], size: int, cards: list[Card], port: int | None) -> None:
        env = {**os.environ, **restrict_to(cards), "PYTHONPATH": os.pathsep.join(sys.path)}
        with listen("127.0.0.1", port or 0) as listener:
            for rank in range(size):
                shared = listener.fileno() if rank == 0 else None
                membership = Membership(
                    "descant", rank, size, port=listener.getsockname()[1], hosts_store=rank == 0, listener=shared
                )
                own = {"membership": asdict(membership), "cards": [asdict(card) for card in cards]}
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "descant.cluster.rank"],
                    env=env,
                    stdin=subprocess.PIPE,
                    pass_fds=() if shared is None else (shared,),
                )
                self._processes.append(process)
                # Not on the command line, where other users of the machine could read the token.
                with suppress(BrokenPipeError), cast(IO[bytes], process.stdin) as pipe:
                    pipe.write(json.dumps(orders | own, default=str).encode())
        if self._signals:
            self._send(signal.SIGTERM)

    def forward(self, number: int) -> None:
        if number == signal.SIGINT and signal.SIGINT in self._signals:
            raise KeyboardInterrupt
        self._signals.append(number)
        self._send(signal.SIGTERM)

    def stopped_early(self) -> bool:
        """Whether a stop signal reached a rank before that had begun to train, and so simply ended it."""
        return bool(self._signals) and any(-(process.poll() or 0) in STOP_SIGNALS for process in self._processes)

    def how_ended(self, rank: int) -> str | None:
        status = self._processes[rank].poll()
        if status is None:
            return None
        return f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"

    def wait(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            for process in self._processes:
                process.wait(EXIT_SECONDS)

    def close(self) -> None:
        # All are frozen before any is killed, so that none lives to complain about its peers.
        self._send(signal.SIGSTOP)
        self._send(signal.SIGKILL)
        self.wait()

    def _send(self, number: int) -> None:
        for process in self._processes:
            process.send_signal(number)
