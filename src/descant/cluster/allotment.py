"""Which card each rank takes where another program started the ranks."""

import logging
from collections import defaultdict
from collections.abc import Sequence

from descant.cluster.devices import Card
from descant.cluster.membership import Starter
from descant.errors import DescantError
from descant.messages import counted

logger = logging.getLogger(__name__)

RANKS_PER_MACHINE: dict[Starter, str] = {
    "torchrun": "give torchrun --nproc-per-node {}",
    "Slurm": "give srun or sbatch --ntasks-per-node {}",
    "mpirun": "give mpirun -N {0} (Open MPI) or -ppn {0} (MPICH)",
}
OTHERWISE = "run the command under `torchrun --nproc-per-node {}`"


def card_of_rank(
    cards: list[Card], local_rank: int, local_size: int, uuids_in_use: list[str], starter: Starter
) -> Card:
    """`uuids_in_use` holds every rank's first card: a scheduler may show each rank only the one that is its own."""
    if len(cards) == 1 and uuids_in_use.count(cards[0].uuid) == 1:
        return cards[0]
    if local_size > len(cards):
        raise DescantError(
            f"{local_size} ranks were started on a machine where only {counted(len(cards), 'GPU is', 'GPUs are')} to "
            "be used.",
            _one_rank_a_card(starter, len(cards)),
        )
    return cards[local_rank]


def warn_of_idle_cards(hosts: Sequence[str], offered: Sequence[Sequence[str]], starter: Starter) -> None:
    """`offered` holds, for each rank, the UUIDs of the cards that it could have taken."""
    cards: defaultdict[str, set[str]] = defaultdict(set)
    for host, uuids in zip(hosts, offered, strict=True):
        cards[host].update(uuids)
    counts = [len(uuids) for uuids in cards.values()]
    if (idle := sum(counts) - len(hosts)) > 0:
        logger.warning(
            "%d of the %d GPUs are idle, because a rank uses only one. %s",
            idle,
            sum(counts),
            _one_rank_a_card(starter, max(counts)),
        )


def _one_rank_a_card(starter: Starter, cards: int) -> str:
    return f"Start one rank for each card: {RANKS_PER_MACHINE.get(starter, OTHERWISE).format(cards)}."
