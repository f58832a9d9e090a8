"""`descant replay`: the micro-batch that stopped a run, again in this process, where a debugger can reach it."""

from pathlib import Path

from descant.api.trained import choose_device
from descant.training.nonfinite.failure import describe
from descant.training.replay import replay


def replay_failure(run: Path, device: str | None, trust_task: bool) -> tuple[bool, str]:
    """Whether the fault came back, and an account of it."""
    result = replay(run, choose_device(device), trust_task)
    heading = f"micro-batch {result.micro_batch} of step {result.step}"
    if result.finding is None:
        return False, (
            f"Not reproduced: {heading} is finite here. Either the fault has been fixed, or it depends on the run's "
            "device. Another kind of device also draws other random numbers."
        )
    in_fp32 = "" if result.finding.fp32_loss is None else "\nIt is finite in fp32."
    return True, f"Reproduced with {heading}.\n{describe(result.finding)}{in_fp32}"
