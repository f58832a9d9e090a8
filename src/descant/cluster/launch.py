"""Runs a job on every rank: starts the ranks on this machine, or joins those that something else started."""

import gc
import json
import logging
import os
import pkgutil
import signal
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from typing import Any

from descant.cluster import processes
from descant.cluster.devices import DeviceRequest, restrict_to, select_cards
from descant.cluster.membership import Membership, find_membership
from descant.cluster.rank import run_joined
from descant.cluster.signals import STOP_SIGNALS, on_stop_signal
from descant.cluster.supervisor import Supervisor
from descant.cluster.wire import Answer, listen
from descant.errors import DescantError, RunFailure
from descant.messages import callers_level, messages_at

logger = logging.getLogger(__name__)

EXIT_SECONDS = 10
# Wrappers pass on the Ctrl-C that the terminal has already delivered. Only a later one means impatience.
ECHO_SECONDS = 0.5


def launch(job: str, arguments: dict[str, Any], request: DeviceRequest, answer: Answer | None = None) -> Any:
    """Call `job`, named as `module:function`, with (arguments, group, watchdog) on every rank.

    Returns rank 0's result, or None if a signal came before the job had anything to save. Arguments and result
    travel as JSON. `answer` is called in this thread when the job uses `watchdog.ask_caller`.
    """
    if membership := find_membership(request, os.environ):
        return run_joined(job, arguments, request, membership, answer)
    forks = processes.can_fork()  # Asked first, because choosing cards imports torch, though it opens no card.
    cards = [card for card in select_cards(request) for _ in range(request.ranks_per_gpu)]
    size = len(cards) or request.cpu_procs or request.default_cpu_procs
    with closing(Supervisor(size, answer=answer)) as supervisor, closing(_LocalRanks()) as ranks:
        with listen("127.0.0.1", request.port or 0) as meeting_point:
            if forks:
                _import_for_ranks(job)
            orders = {
                "job": job,
                "arguments": arguments,
                "log_level": callers_level(),
                "contact": supervisor.contact,
                "caller_listens": answer is not None,
                "cards": list(map(asdict, cards)),
            }
            # Through JSON either way, so that a job sees the same arguments however its process was started.
            orders = json.loads(json.dumps(orders, default=str))
            start = processes.Forked if forks else processes.spawn
            for rank in range(size):
                port, listener = meeting_point.getsockname()[1], meeting_point.fileno() if rank == 0 else None
                membership = Membership("descant", rank, size, port=port, hosts_store=rank == 0, listener=listener)
                ranks.processes.append(start(orders | {"membership": asdict(membership)}, restrict_to(cards)))
        return _supervise(supervisor, ranks)


@contextmanager
def before_launch(request: DeviceRequest) -> Iterator[None]:
    """Around what each rank does alone, so that a mistake which only one machine meets ends the others too."""
    try:
        yield
    except Exception as error:
        if (membership := find_membership(request, os.environ)) and membership.size > 1:
            from descant.cluster.meeting import tell_of_failure  # Imports torch, after which no rank could be forked.

            unexplained = RunFailure(f"{type(error).__name__}: {error}", "That rank's own output has the details.")
            with messages_at(callers_level()):
                tell_of_failure(membership, error if isinstance(error, DescantError) else unexplained)
        raise


def _import_for_ranks(job: str) -> None:
    # Collecting garbage would slow the import, and later make each rank copy the pages that it shares.
    gc.disable()
    try:
        pkgutil.resolve_name(job)
        gc.freeze()
    finally:
        gc.enable()


def _supervise(supervisor: Supervisor, ranks: "_LocalRanks") -> Any:
    with on_stop_signal(ranks.forward):
        try:
            result = supervisor.watch(ranks.exit_status)
        except DescantError:
            if not ranks.stopped_early():
                raise
            logger.info("Stopped by a signal; there was nothing new to save.")
            return None
        supervisor.dismiss()
        ranks.wait()
        return result


class _LocalRanks:
    """Even one rank is a process of its own, so that a crash or a hang in it can be explained."""

    def __init__(self) -> None:
        self.processes: list[processes.Process] = []
        self._signals: dict[int, float] = {}

    def forward(self, number: int) -> None:
        first_received = self._signals.setdefault(number, time.monotonic())
        if number == signal.SIGINT and time.monotonic() - first_received > ECHO_SECONDS:
            raise KeyboardInterrupt
        self._send(signal.SIGTERM)

    def stopped_early(self) -> bool:
        """Whether a stop signal reached a rank before that had begun to train, and so simply ended it."""
        return bool(self._signals) and any(-(process.poll() or 0) in STOP_SIGNALS for process in self.processes)

    def exit_status(self, rank: int) -> int | None:
        return self.processes[rank].poll()

    def wait(self) -> None:
        deadline = time.monotonic() + EXIT_SECONDS
        while any(process.poll() is None for process in self.processes) and time.monotonic() < deadline:
            time.sleep(0.01)

    def close(self) -> None:
        # All are frozen before any is killed, so that none lives to complain about its peers.
        self._send(signal.SIGSTOP)
        self._send(signal.SIGKILL)
        self.wait()

    def _send(self, number: int) -> None:
        for process in self.processes:
            process.send_signal(number)
