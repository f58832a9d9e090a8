import subprocess
import sys

GATHER = """
import os, torch
from descant.cluster.group import Group
from descant.cluster.membership import Membership

torch.set_num_threads(2)
torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
group, value = Group(Membership("the caller", 0, 1)), bytes(2**22)
torch.ones(2**22).sum()
before = os.listdir("/proc/self/task")
assert group.gather(value) == [value] and group.from_leader(lambda: value) == value
print(len(set(os.listdir("/proc/self/task")) - set(before)))
"""


def test_a_single_rank_gathers_a_large_value_without_new_threads_that_would_slow_its_steps():
    done = subprocess.run([sys.executable, "-c", GATHER], capture_output=True, text=True, timeout=120, check=False)
    assert done.stdout == "0\n", done.stderr
