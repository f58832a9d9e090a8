"""The one place that decides a process's rank and the size of its group."""

import logging
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from descant.cluster.devices import DeviceRequest
from descant.errors import DescantError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Membership:
    starter: Literal["descant", "torchrun", "Slurm", "the environment", "the caller"]
    rank: int
    size: int
    address: str = "127.0.0.1"
    port: int = 0
    hosts_store: bool = False
    """Whether this process serves the meeting point, as rank 0 does unless torchrun's agent has one."""
    attempt: str = "0"
    """Keeps a restarted group from reading what its predecessor left at the meeting point."""
    listener: int | None = None
    """A socket that the launcher has already bound to `port`, so that no other run can take it in between."""


def find_membership(request: DeviceRequest, env: Mapping[str, str]) -> Membership | None:
    """The group that this process was started into, or None if descant is to start the ranks itself."""
    dist = sys.modules.get("torch.distributed")
    if dist is not None and dist.is_available() and dist.is_initialized():
        return Membership("the caller", dist.get_rank(), dist.get_world_size(), env.get("MASTER_ADDR", ""))
    meeting = {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"} <= env.keys()
    if meeting and "TORCHELASTIC_RUN_ID" in env:
        return _from_variables("torchrun", env)
    if _slurm_tasks(env) > 1:
        return _from_slurm(request, env)
    if meeting and not request.explicit and _number(env, "WORLD_SIZE") > 1:
        return _from_variables("the environment", env)
    if stray := [f"{name}={env[name]}" for name in ("RANK", "WORLD_SIZE") if name in env]:
        logger.info("Ignoring %s: neither torchrun nor srun started this process.", " and ".join(stray))
    return None


def _from_variables(starter: Literal["torchrun", "the environment"], env: Mapping[str, str]) -> Membership:
    rank, size = _number(env, "RANK"), _number(env, "WORLD_SIZE")
    if rank >= size:
        raise DescantError(f"RANK={rank} does not fit WORLD_SIZE={size}.", "Number the ranks from 0, or unset both.")
    return Membership(
        starter,
        rank,
        size,
        env["MASTER_ADDR"],
        _number(env, "MASTER_PORT"),
        hosts_store=rank == 0 and env.get("TORCHELASTIC_USE_AGENT_STORE") != "True",
        attempt=env.get("TORCHELASTIC_RESTART_COUNT", "0"),
    )


def _slurm_tasks(env: Mapping[str, str]) -> int:
    if "SLURM_PROCID" not in env:
        return 0
    if "SLURM_STEP_NUM_TASKS" in env:
        return _number(env, "SLURM_STEP_NUM_TASKS")
    # A batch script has the job's task count too, but is a single process until it calls srun.
    return 0 if env.get("ENVIRONMENT") == "BATCH" else _number(env, "SLURM_NTASKS")


def _from_slurm(request: DeviceRequest, env: Mapping[str, str]) -> Membership:
    nodes = env.get("SLURM_STEP_NODELIST") or env.get("SLURM_JOB_NODELIST") or env.get("SLURM_NODELIST", "")
    address = env.get("MASTER_ADDR") or first_host(nodes)
    if not address:
        raise DescantError("Slurm's variables name no node for rank 0.", "Set MASTER_ADDR to that node's name.")
    # All tasks must arrive at one port without talking. It lies below the range that the system hands out.
    of_job = 15_000 + (_number(env, "SLURM_JOB_ID") * 16 + _number(env, "SLURM_STEP_ID")) % 15_000
    port = request.port or _number(env, "MASTER_PORT") or of_job
    rank = _number(env, "SLURM_PROCID")
    return Membership("Slurm", rank, _slurm_tasks(env), address, port, hosts_store=rank == 0)


def first_host(nodes: str) -> str:
    """The first name of a Slurm list such as `gpu[03-05,9],big1`."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodes).split(",")[0]


def _number(env: Mapping[str, str], name: str) -> int:
    value = env.get(name, "0").strip()
    if not value.isdecimal():
        raise DescantError(f"{name}={value!r} is not a whole number.", "Correct the variable or unset it.")
    return int(value)
