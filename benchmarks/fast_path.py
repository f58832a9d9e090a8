"""Whether work on a GPU had all its kernels and graphs. descant goes on without them, but a check must not."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path


def require_fast_path(
    backends: Mapping[str, str], counts: Mapping, shapes: int, device: str, has_kernels: bool = True
) -> None:
    """The CPU has neither, so there it only says what is missing."""
    faults = [f"{name} ran on {backend}" for name, backend in backends.items() if backend != "triton"]
    if has_kernels and not backends:
        faults.append("no kernel was recorded")
    if counts["graphs"] < shapes:
        faults.append(f"{counts['graphs']} of {shapes} graphs were captured")
    if not counts["optimiser_graphs"]:
        faults.append("the optimiser's graph was not captured")
    if faults and device == "cuda":
        sys.exit(f"Not the fast path: {'; '.join(faults)}.")
    print(f"On a GPU this would fail: {'; '.join(faults)}." if faults else "On the fast path.", flush=True)


def require_fast_run(run: Path, device: str, has_kernels: bool = True) -> None:
    record = json.loads((run / "run.json").read_text())
    start = record["starts"][-1]
    require_fast_path(start["kernels"], start, record["plan"]["shapes"], device, has_kernels)
