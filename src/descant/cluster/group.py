"""The process group: everything that ranks do together."""

import copy
import pickle
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar, cast

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from descant import pulse
from descant.cluster.devices import Card
from descant.cluster.meeting import connecting, meet
from descant.cluster.membership import Membership
from descant.cluster.opening import open_card
from descant.cluster.wire import ContactLost
from descant.device_errors import is_cuda_error, is_out_of_memory
from descant.errors import DescantError

T = TypeVar("T")

# Supervision judges waiting by progress, so torch's own fixed limit must never come first.
COLLECTIVE_LIMIT = timedelta(days=7)


class Group:
    """Python objects travel over gloo; tensors over NCCL where each of several ranks has a card of its own."""

    def __init__(self, membership: Membership) -> None:
        self.rank, self.size = membership.rank, membership.size
        self.device = torch.device("cpu")
        self.card: Card | None = None
        self.backend = "gloo" if self.size > 1 else "none"
        self._subgroups: list[Any] = []
        self._borrowed = membership.starter == "the caller"
        with _together("joining the other ranks"):
            meet(membership)
            with connecting():
                self._objects = self._tensors = dist.new_group(backend="gloo", timeout=COLLECTIVE_LIMIT)
        self.hosts = self.gather(socket.gethostname())
        self.local_rank = self.hosts[: self.rank].count(self.hosts[self.rank])
        self.local_size = self.hosts.count(self.hosts[self.rank])

    @property
    def leads(self) -> bool:
        """Rank 0 alone writes files and speaks to the user."""
        return self.rank == 0

    def use(self, card: Card | None, chosen: Sequence[Card] = ()) -> None:
        """Settle on the CPU or on `card`. `chosen` are the cards to confine this process to, unless it already is."""
        cards = self.gather(card)
        if len({other is None for other in cards}) > 1:
            raise DescantError(
                f"Rank {cards.index(None)} on {self.hosts[cards.index(None)]} has no usable GPU, but other ranks do.",
                "Run `descant doctor --gpus 0` on that machine.",
            )
        if card is None:
            return
        self.card, self.device = card, open_card(card, chosen)
        if self.size > 1 and len({other.uuid for other in cards if other}) == self.size:
            self.backend = "nccl"
            with _together("starting NCCL"):
                self._tensors = dist.new_group(backend="nccl", timeout=COLLECTIVE_LIMIT)

    def by_machine(self) -> "tuple[Group, Group] | None":
        """The ranks of this machine, and those in this rank's place on each machine. All ranks must ask together.

        None unless there are several machines, each with the same number of consecutive ranks, and more than one.
        """
        each = self.hosts.count(self.hosts[0])
        firsts = self.hosts[::each]
        if each in (1, self.size) or self.hosts != [host for host in dict.fromkeys(firsts) for _ in range(each)]:
            return None
        ranks = np.arange(self.size).reshape(-1, each)
        return self._among(ranks.tolist()), self._among(ranks.T.tolist())

    def _among(self, sets: list[list[int]]) -> "Group":
        """This rank's set, as a group for tensors only."""
        with _together("grouping the ranks"):
            handle, _ = dist.new_subgroups_by_enumeration(sets, COLLECTIVE_LIMIT, self.backend)
        self._subgroups.append(handle)
        part, members = copy.copy(self), next(each for each in sets if self.rank in each)
        part.rank, part.size, part._tensors = members.index(self.rank), len(members), handle
        return part

    def close(self) -> None:
        for group in {self._tensors, self._objects, *self._subgroups} if self._borrowed else {None}:
            dist.destroy_process_group(group)

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        if self.size == 1:
            # gloo would copy a large value with OpenMP threads of its own. They stay, and with more threads than cores
            # OpenMP sleeps between operations, which costs all later steps on a CPU a third of their speed.
            return [pickle.loads(pickle.dumps(value))]
        values: list[Any] = [None] * self.size
        with _together():
            dist.all_gather_object(values, value, self._objects)
        return values

    def from_leader(self, compute: Callable[[], T]) -> T:
        """Run `compute` on rank 0 while the others wait, and give all of them its result."""
        box: list[Any] = [compute() if self.leads else None]
        with _together("waiting for rank 0"):
            dist.broadcast_object_list(box, 0, self._objects)
        return box[0]

    def one_per_machine_first(self, compute: Callable[[], T]) -> T:
        """Run `compute` everywhere, but first on one rank of each machine, which fills that machine's caches."""
        first = [compute()] if self.local_rank == 0 else []
        self.gather(None)
        return first[0] if first else compute()

    def copy_from_leader(self, tensor: Tensor) -> None:
        if self.size == 1:
            return
        with self._staged(tensor) as staged:
            dist.broadcast(staged, 0, self._tensors)

    def sum(self, tensor: Tensor) -> None:
        if self.size == 1:
            return
        with self._staged(tensor) as staged:
            dist.all_reduce(staged, group=self._tensors)

    def swap_slices(self, received: Tensor, sent: Tensor) -> None:
        """Slice r of `sent` goes to rank r, and slice r of `received` comes from it."""
        if self.size == 1:
            received.copy_(sent)
            return
        with self._staged(received) as staged:
            dist.all_to_all_single(staged, sent.to(staged.device), group=self._tensors)

    def join_slices(self, whole: Tensor, own: Tensor) -> None:
        if self.size == 1:
            whole.copy_(own)
            return
        with self._staged(whole) as staged:
            dist.all_gather(list(staged.chunk(self.size)), own.to(staged.device), self._tensors)

    def relay(self, pieces: Sequence[Tensor], add: Callable[[int], None]) -> None:
        """Each piece passes from rank 0 to the last. Each rank calls `add` with its number.

        A rank hands one piece on while it takes in the next, so the time hardly grows with the number of ranks.
        """
        sending = []
        for number, piece in enumerate(pieces):
            if self.rank:
                with self._staged(piece) as staged:
                    dist.recv(staged, group=self._tensors, group_src=self.rank - 1)
            add(number)
            if self.rank < self.size - 1:
                with _together():
                    sent = piece.cpu() if self.backend == "gloo" else piece
                    sending.append((dist.isend(sent, group=self._tensors, group_dst=self.rank + 1), sent))
        with _together():
            for work, _ in sending:
                cast(dist.Work, work).wait()

    def copy_from_last(self, tensor: Tensor) -> None:
        with self._staged(tensor) as staged:
            dist.broadcast(staged, group=self._tensors, group_src=self.size - 1)

    @contextmanager
    def _staged(self, tensor: Tensor) -> Iterator[Tensor]:
        """gloo has only some collectives for CUDA tensors, so there they pass through the host."""
        with _together():
            staged = tensor.cpu() if self.backend == "gloo" else tensor
            yield staged
        if staged is not tensor:
            tensor.copy_(staged)


@contextmanager
def _together(activity: str = "waiting for the other ranks") -> Iterator[None]:
    try:
        with pulse.waiting(activity):
            yield
    except RuntimeError as error:
        # A collective is often the first call to notice an earlier kernel's fault, which is then the first cause.
        if is_cuda_error(error) or is_out_of_memory(error):
            raise
        raise ContactLost(
            f"Communication failed while {activity}: {str(error).strip().splitlines()[0]}",
            "Check the network between the machines. GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME choose its interface, "
            "and NCCL_DEBUG=INFO shows NCCL's own log.",
        ) from error
