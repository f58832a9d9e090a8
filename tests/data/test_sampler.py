import itertools
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from descant.data.sampler import PlannedBatchSampler
from descant.errors import DescantError

DURATIONS = np.random.default_rng(0).uniform(0.5, 12, 101).round(2)


def ranks(world_size, durations=DURATIONS, state=None, **options):
    samplers = [PlannedBatchSampler(durations, 30, rank=r, world_size=world_size, **options) for r in range(world_size)]
    for sampler in samplers if state else ():
        sampler.load_state_dict(json.loads(json.dumps(state)))
    return samplers


def joined(shares):
    return sorted(row for share in shares for batch in share for row in batch)


@given(st.integers(8, 101), st.integers(1, 8), st.none() | st.integers(1, 5), st.booleans(), st.integers(0, 9))
def test_ranks_get_equally_many_batches_and_cover_the_epoch_once(count, world_size, per_step, shuffle, epoch):
    durations = np.resize(DURATIONS, count * 3)
    samplers = ranks(world_size, durations, per_step=per_step, shuffle=shuffle)
    for sampler in samplers:
        sampler.set_epoch(epoch)
    shares = [list(sampler) for sampler in samplers]
    assert joined(shares) == list(range(len(durations)))
    assert {len(share) for share in shares} == {len(sampler) for sampler in samplers} == {len(shares[0])}
    assert all(0 < len(batch) * durations[batch].max() <= 30 for share in shares for batch in share)


def test_batches_are_repeated_only_when_nothing_can_be_split(caplog):
    shares = [list(sampler) for sampler in ranks(3, [20.0] * 4)]
    assert [len(share) for share in shares] == [2, 2, 2]
    assert set(joined(shares)) == {0, 1, 2, 3}
    assert "2 are repeated" in caplog.text


@pytest.mark.parametrize("world_sizes", [(3, 3, 3), (3, 2, 4), (1, 5, 2)])
def test_resuming_on_other_world_sizes_covers_the_epoch_once(world_sizes):
    state, shares = None, []
    for world_size, batches in zip(world_sizes, (3, 2, None), strict=True):
        samplers = ranks(world_size, state=state)
        for sampler in samplers:
            sampler.set_epoch(4)
        shares += [list(itertools.islice(sampler, batches)) for sampler in samplers]
        state = samplers[0].state_dict()
        assert all(sampler.state_dict() == state for sampler in samplers)
    assert joined(shares) == list(range(101))
    assert list(ranks(2, state=state)[0]) == []
    assert joined(samplers) == list(range(101))  # A further pass is a whole epoch again.


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_tracking_leaves_prefetched_batches_to_the_resumed_run():
    (sampler,) = ranks(1)
    expected = list(sampler)
    loader = DataLoader(range(101), batch_sampler=sampler, num_workers=1, prefetch_factor=4)
    done = [batch.tolist() for batch in itertools.islice(sampler.track(loader), 5)]
    (resumed,) = ranks(1, state=sampler.state_dict())
    assert len(resumed) == len(expected) - 5
    assert done + list(resumed) == expected
    resumed.set_epoch(1)
    assert list(resumed) != expected


def test_mistakes_are_explained():
    state = ranks(1)[0].state_dict()
    for attempt, words in [
        (lambda: ranks(1, DURATIONS[1:], state, seed=1), "durations, seed"),
        (lambda: ranks(1, [1, 31]), "position 1"),
        (lambda: ranks(1, [np.nan]), "position 0"),
        (lambda: ranks(1, per_step=0), "per_step"),
        (lambda: PlannedBatchSampler([1], 30, rank=2, world_size=2), "rank=2"),
        (lambda: PlannedBatchSampler([1], 30, world_size=2), "Give both"),
    ]:
        with pytest.raises(DescantError, match=words):
            attempt()


RANK = """
import json, sys
import torch.distributed as dist
from descant.data.sampler import PlannedBatchSampler

rank, store, durations = sys.argv[1:]
dist.init_process_group("gloo", f"file://{store}", rank=int(rank), world_size=3)
epochs = []
for shuffle in (True, False):
    epochs.append([])
    for batch in PlannedBatchSampler(json.loads(durations), 30, shuffle=shuffle):
        dist.barrier()
        epochs[-1].append(batch)
dist.destroy_process_group()
print(json.dumps(epochs))
"""


def test_the_live_group_wins_over_stray_variables(tmp_path):
    environment = os.environ | {"RANK": "0", "WORLD_SIZE": "1", "GLOO_SOCKET_IFNAME": "lo"}
    arguments = [tmp_path / "store", json.dumps(DURATIONS.tolist())]
    processes = [
        subprocess.Popen([sys.executable, "-c", RANK, str(rank), *arguments], env=environment, stdout=subprocess.PIPE)
        for rank in range(3)
    ]
    try:
        outputs = [json.loads(process.communicate(timeout=90)[0].splitlines()[-1]) for process in processes]
    finally:
        for process in processes:
            process.kill()
    for shares in zip(*outputs, strict=True):
        assert joined(shares) == list(range(101))
        assert len({len(share) for share in shares}) == 1
