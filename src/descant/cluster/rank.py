"""The life of one rank: join the group, take a device, run the job under supervision."""

import ctypes
import faulthandler
import json
import logging
import os
import pkgutil
import signal
import sys
import threading
import time
from contextlib import closing, redirect_stderr, redirect_stdout
from typing import TYPE_CHECKING, Any, NoReturn

from descant.cluster.allotment import card_of_rank, warn_of_idle_cards
from descant.cluster.devices import Card, DeviceRequest, select_cards
from descant.cluster.membership import Membership, Starter
from descant.cluster.signals import heeded_signals
from descant.cluster.supervisor import Supervisor
from descant.cluster.watchdog import Watchdog
from descant.cluster.wire import Answer
from descant.errors import DescantError
from descant.messages import callers_level, guarded, messages_at

if TYPE_CHECKING:
    from descant.cluster.group import Group

PR_SET_PDEATHSIG = 1
# Closing a connection at once could reset it before the outcome has been read.
FAREWELL_SECONDS = 5


def run_launched(orders: dict[str, Any]) -> NoReturn:
    """As one of the processes that descant's own launcher started."""
    if sys.platform == "linux":
        # Works even where the watchdog cannot: in a rank that is suspended, or stuck while holding the GIL.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    for number in heeded_signals():
        signal.signal(number, signal.SIG_DFL)
    faulthandler.enable(2)
    membership = Membership(**orders["membership"])
    watchdog = Watchdog(tuple(orders["contact"]), membership.rank, speaks=False, follows_parent=True)
    watchdog.ask_caller = watchdog.ask if orders.get("caller_listens") else None
    try:
        from descant.cluster.group import Group  # Importing torch takes seconds, so supervision starts first.

        group = Group(membership)
        cards = [Card(**card) for card in orders["cards"]]
        group.use(cards[group.rank] if cards else None)
        _run(orders["job"], orders["arguments"], group, watchdog, orders["log_level"])
    except Exception as error:
        watchdog.fail(error)
    # Everything is on disk, and taking the interpreter down in order would cost over a second.
    guarded(sys.stdout).flush()
    os._exit(0)


def run_joined(
    job: str, arguments: dict[str, Any], request: DeviceRequest, membership: Membership, answer: Answer | None
) -> Any:
    """As a process that torchrun, mpirun, Slurm or the calling program started. A fault ends the process."""
    from descant.cluster.group import Group

    group = Group(membership)
    alone = len(set(group.hosts)) == 1
    _, port, token = group.from_leader(lambda: _supervise_in_thread(group.size, "127.0.0.1" if alone else ""))
    # Each rank has its own name for rank 0's machine, which may know itself as localhost.
    contact = ("127.0.0.1" if alone else membership.address or group.hosts[0], port, token)
    watchdog = Watchdog(contact, group.rank, speaks=group.local_rank == 0, follows_parent=membership.parent is not None)
    watchdog.ask_caller = answer
    try:
        _take_device(group, request, membership.starter)
        return _run(job, arguments, group, watchdog, callers_level())
    except Exception as error:
        watchdog.fail(error)


def _take_device(group: "Group", request: DeviceRequest, starter: Starter) -> None:
    cards = select_cards(request)
    offered = group.gather([card.uuid for card in cards])
    first_cards = [uuids[0] for uuids in offered if uuids]
    card = card_of_rank(cards, group.local_rank, group.local_size, first_cards, starter) if cards else None
    group.use(card, cards)
    if group.leads:
        warn_of_idle_cards(group.hosts, offered, starter)


def _run(job: str, arguments: dict[str, Any], group: "Group", watchdog: Watchdog, log_level: int) -> Any:
    if group.card:
        watchdog.place += f", {group.card}"
    with (
        # Every rank would give the same notices.
        messages_at(log_level if group.leads else max(log_level, logging.ERROR)),
        # Ctrl-C ends `tee` at once, while the run has yet to save, and a task may print.
        redirect_stdout(guarded(sys.stdout)),
        redirect_stderr(guarded(sys.stderr)),
    ):
        result = watchdog.finish(pkgutil.resolve_name(job)(arguments, group, watchdog))
    group.close()
    return result


def _supervise_in_thread(size: int, address: str) -> tuple[str, int, str]:
    supervisor = Supervisor(size, address)

    def supervise() -> None:
        with closing(supervisor):
            try:
                supervisor.watch()
                supervisor.dismiss()
            except DescantError as error:
                supervisor.dismiss(error)
            time.sleep(FAREWELL_SECONDS)

    threading.Thread(target=supervise, name="watchdog", daemon=True).start()
    return supervisor.contact


if __name__ == "__main__":
    run_launched(json.load(sys.stdin))
