"""How the ranks find each other: rank 0 calls the roll at the meeting point, and then answers each rank.

The meeting point may outlive the ranks, as torchrun's does, and its agents do not count their restarts alike. So each
call and each rank has a random name, and nothing that earlier ranks left there is taken for news.
"""

import json
import logging
import math
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import Any

import torch.distributed as dist

from descant.cluster.interfaces import (
    INTERFACE_VARIABLE,
    check_given_interfaces,
    outer_address,
    own_address_towards,
    use_interface_with,
)
from descant.cluster.membership import Membership
from descant.cluster.wire import Message, listen, pack_error, unpack_error
from descant.errors import DescantError, RunFailure
from descant.messages import list_some

logger = logging.getLogger(__name__)

ARRIVAL_SECONDS = 300.0
TELLING_SECONDS = 60.0
"""How long a failure waits for the ranks that have yet to hear of it."""
FIRST_NOTICE_SECONDS, NOTICE_SECONDS = 10.0, 60.0
REPLY_SECONDS = 3.0
CALL_KEY = "call"
INTERFACE_REMEDY = (
    f"Set {INTERFACE_VARIABLE} on each machine to an interface that the others can reach on any port; "
    "`ip address` lists them."
)

_served: dict[int, dist.Store] = {}
"""This process's meeting points, by port. They stay open, since the others may be first to come for another job."""


def meet(membership: Membership) -> None:
    """Wait for all ranks, choose gloo's interface, and start the default group unless the caller has one."""
    try:
        check_given_interfaces()
    except DescantError as error:
        tell_of_failure(membership, error)
        raise
    store = _Meeting(membership).attend()
    if membership.starter != "the caller":
        with connecting():
            limit = timedelta(seconds=ARRIVAL_SECONDS)
            dist.init_process_group(
                "gloo", store=store, rank=membership.rank, world_size=membership.size, timeout=limit
            )


def tell_of_failure(membership: Membership, error: DescantError) -> None:
    """Go to the meeting only to end the other ranks' wait."""
    with suppress(DescantError):
        _Meeting(membership, error).attend()


@contextmanager
def connecting() -> Iterator[None]:
    """Around making a gloo group, which waits in silence where a firewall drops its packets."""
    where = f"{socket.gethostname()}, over {os.environ.get(INTERFACE_VARIABLE) or 'the address of its name'}"
    words = f"The ranks have met, but gloo is still waiting to connect them on {where}. {INTERFACE_REMEDY}"
    try:
        with _saying_if_slow(words):
            yield
    except RuntimeError as error:
        raise RunFailure(
            f"The ranks have met, but gloo cannot connect them on {where}: {_first_line(error)}", INTERFACE_REMEDY
        ) from None


@contextmanager
def _saying_if_slow(words: str) -> Iterator[None]:
    notice = threading.Timer(FIRST_NOTICE_SECONDS, logger.warning, ["%s", words])
    notice.start()
    try:
        yield
    finally:
        notice.cancel()


class _Meeting:
    def __init__(self, membership: Membership, failure: DescantError | None = None) -> None:
        self._membership = membership
        self._name, self._host = secrets.token_hex(8), socket.gethostname()
        self._who = f"Rank {membership.rank} on {self._host}"
        self._began, self._notice_after = time.monotonic(), FIRST_NOTICE_SECONDS
        # A program that has its own group may keep a rank busy for as long as it likes.
        borrowed = membership.starter == "the caller"
        self._limit = math.inf if borrowed else ARRIVAL_SECONDS
        self._place = "the caller's process group" if borrowed else f"{membership.address}:{membership.port}"
        self._failure: DescantError | None = None
        if failure:
            problem = f"{self._who} failed before the ranks met: {failure.problem}"
            self._note(unpack_error(pack_error(failure) | {"problem": problem}))

    def attend(self) -> dist.Store:
        """A part of the meeting point that only these ranks have used."""
        try:
            whole, address = self._arrive()
            store = dist.PrefixStore("descant", whole)
            failure = pack_error(self._failure) if self._failure else None
            own = {"name": self._name, "host": self._host, "address": address, "error": failure}
            verdict = self._lead(store, own) if self._membership.rank == 0 else self._follow(store, own)
        except RuntimeError as error:
            raise self._not_met(f"{self._who} lost its connection to rank 0: {_first_line(error)}") from None
        if outer_address([address]):
            use_interface_with(address)
        elif verdict["outer_address"]:  # The meeting point is on this machine, and so says nothing of the network.
            use_interface_with(own_address_towards(verdict["outer_address"]))
        elif verdict["hosts"] == 1:
            use_interface_with("127.0.0.1")
        return dist.PrefixStore(verdict["prefix"], store)

    def _arrive(self) -> tuple[dist.Store, str | None]:
        """The meeting point, and the address from which this rank reaches it."""
        membership = self._membership
        if membership.starter == "the caller":
            return dist.group.WORLD.get_group_store(), own_address_towards(membership.address)  # type: ignore[union-attr]
        if membership.port in _served:
            return _served[membership.port], self._knock()
        listener = membership.listener
        if membership.hosts_store and listener is None:
            # Rank 0 may know itself as localhost, while the others come from outside.
            listener = listen(membership.address if membership.on_one_machine else "", membership.port).detach()
        address = self._knock()
        limit = timedelta(seconds=ARRIVAL_SECONDS)
        options: dict[str, Any] = {"timeout": limit, "wait_for_workers": False, "master_listen_fd": listener}
        options["multi_tenant"] = True  # A group that the program starts later may have the same MASTER_PORT.
        with _saying_if_slow(
            f"{self._who} is waiting at {self._place} for a reply. Another program may have that port."
        ):
            store = dist.TCPStore(membership.address, membership.port, is_master=membership.hosts_store, **options)
        if membership.hosts_store:
            _served[membership.port] = store
        return store, address

    def _knock(self) -> str:
        while True:
            try:
                with socket.create_connection((self._membership.address, self._membership.port), REPLY_SECONDS) as door:
                    return door.getsockname()[0]
            except (OSError, UnicodeError) as error:
                self._wait(partial("rank 0 to open that address ({})".format, error))

    def _lead(self, store: dist.Store, own: Message) -> Message:
        answers = {0: own}
        try:
            # An early answer may come from a rank that has since been replaced. The second call is answered at once.
            for _ in range(2):
                answers = {0: own}
                self._call(store, answers)
                if self._failure:
                    raise self._failure
        except DescantError as error:
            names = self._reply(store, answers, {"error": pack_error(error)})
            # The meeting point may end with this process.
            deadline = time.monotonic() + REPLY_SECONDS
            while not all(store.check([f"{name}/heard"]) for name in names) and time.monotonic() < deadline:
                time.sleep(0.01)
            raise
        verdict = {
            "prefix": self._name,
            "outer_address": outer_address([answer["address"] for answer in answers.values()]),
            "hosts": len({answer["host"] for answer in answers.values()}),
        }
        self._reply(store, answers, verdict)
        return verdict

    def _call(self, store: dist.Store, answers: dict[int, Message]) -> None:
        """Fill `answers`, by rank."""
        call, absent = secrets.token_hex(8), list(range(1, self._membership.size))
        store.set(CALL_KEY, call)
        while True:
            for rank in [rank for rank in absent if store.check([f"{call}/{rank}"])]:
                absent.remove(rank)
                answers[rank] = json.loads(store.get(f"{call}/{rank}"))
                if answers[rank]["error"]:
                    self._note(unpack_error(answers[rank]["error"]))
            if not absent:
                return
            self._wait(lambda: _ranks(absent))

    def _reply(self, store: dist.Store, answers: dict[int, Message], verdict: Message) -> list[str]:
        names = [answer["name"] for rank, answer in answers.items() if rank]
        for name in names:
            store.set(name, json.dumps(verdict))
        return names

    def _follow(self, store: dist.Store, own: Message) -> Message:
        answered = None

        def absent() -> str:
            others = range(1, self._membership.size) if answered else range(0)
            return _ranks([rank for rank in others if not store.check([f"{answered}/{rank}"])] or [0])

        while not store.check([self._name]):
            if store.check([CALL_KEY]) and (call := store.get(CALL_KEY).decode()) != answered:
                store.set(f"{call}/{self._membership.rank}", json.dumps(own))
                answered = call
            self._wait(absent)
        verdict = json.loads(store.get(self._name))
        if "error" in verdict:
            with suppress(RuntimeError):
                store.set(f"{self._name}/heard", "")
            raise unpack_error(verdict["error"])
        return verdict

    def _note(self, failure: DescantError) -> None:
        self._failure = self._failure or failure
        self._limit = min(self._limit, time.monotonic() - self._began + TELLING_SECONDS)

    def _wait(self, awaited: Callable[[], str]) -> None:
        """One pause between two looks at the meeting point."""
        waited = time.monotonic() - self._began
        if self._membership.parent not in (None, os.getppid()):
            raise RunFailure(f"The process that started rank {self._membership.rank} is gone.", "Repeat the command.")
        if waited > self._limit:
            raise self._failure or self._not_met(f"{self._who} waited {waited:.0f} s for {awaited()}.")
        if waited > self._notice_after:
            self._notice_after += NOTICE_SECONDS
            count = f"{self._membership.size} ranks were announced by {self._membership.starter}."
            why = f"This rank has also failed: {self._failure.problem}" if self._failure else count
            logger.warning("%s is waiting at %s for %s. %s", self._who, self._place, awaited(), why)
        time.sleep(min(0.005 + waited / 20, 0.25))

    def _not_met(self, cause: str) -> RunFailure:
        return RunFailure(
            f"The {self._membership.size} ranks that {self._membership.starter} announced did not all meet at "
            f"{self._place}. {cause}",
            "Check that every rank was started, has not failed, and can reach that address. MASTER_ADDR names another.",
        )


def _ranks(numbers: Sequence[int]) -> str:
    return f"rank{'s' * (len(numbers) > 1)} {list_some(list(map(str, numbers)))}"


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
