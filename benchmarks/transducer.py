"""Time and peak memory of the transducer losses, forward and backward, beside their targets and any peers installed.

    python benchmarks/transducer.py [--device cuda] [--lengths librispeech.npz]

Utterances of at most 20 s go into 30 buckets of equal total duration. A batch takes utterances from one bucket up to
the stated padded seconds, and batches from across the buckets are timed in turn. Values are random.
"""

import argparse
import contextlib
import importlib
import os
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from descant import rnnt
from descant.kernels.backend import backend_for, use_backend

FRAMES_PER_SECOND, BUCKETS, JOINER_WIDTH, PRUNE_RANGE = 25, 30, 512, 5
Step = Callable[[], object]


@dataclass
class Batch:
    am: Tensor
    lm: Tensor
    joiner: tuple[Tensor, Tensor, Tensor, Tensor]
    """The two projections, and the output layer's weight and bias."""
    symbols: Tensor
    boundary: Tensor


def load_lengths(path: Path) -> np.ndarray:
    """(N, 2): each utterance's tokens and frames, sorted by frames."""
    if path.is_file():
        stored = np.load(path)
        tokens, frames = stored["tokens"], stored["frames"]
    else:
        print(f"No {path}; using synthetic lengths, so the figures are not comparable with the targets.")
        generator = np.random.default_rng(0)
        frames = generator.triangular(35, 380, 450, 50_000)
        tokens = frames * generator.normal(0.2, 0.03, len(frames))
    lengths = np.stack([tokens, frames], axis=1).astype(np.int64)[frames <= 20 * FRAMES_PER_SECOND]
    return lengths[np.argsort(lengths[:, 1], kind="stable")]


def make_batches(lengths: np.ndarray, seconds: int, classes: int, count: int, device: torch.device) -> list[Batch]:
    """`count` batches, in bf16 on a GPU and in float32 on the CPU."""
    generator, total = np.random.default_rng(0), lengths[:, 1].cumsum()
    buckets = np.split(lengths, np.searchsorted(total, total[-1] * np.arange(1, BUCKETS) / BUCKETS))
    torch.manual_seed(0)
    layer = torch.nn.Linear(JOINER_WIDTH, classes, device=device)
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
    random = partial(torch.randn, device=device, dtype=dtype, requires_grad=True)
    batches = []
    for index in range(count):
        pool = generator.permutation(buckets[(2 * index + 1) * BUCKETS // (2 * count)])
        padded_frames = np.maximum.accumulate(pool[:, 1]) * np.arange(1, len(pool) + 1)
        chosen = pool[padded_frames <= seconds * FRAMES_PER_SECOND]
        size, (tokens, frames) = len(chosen), chosen.max(axis=0).tolist()
        joiner = random(size, frames, JOINER_WIDTH), random(size, tokens + 1, JOINER_WIDTH), layer.weight, layer.bias
        symbols = torch.randint(1, classes, (size, tokens), device=device)
        boundary = torch.tensor(np.pad(chosen, ((0, 0), (2, 0))), device=device)
        batches.append(
            Batch(random(size, frames, classes), random(size, tokens + 1, classes), joiner, symbols, boundary)
        )
    return batches


def autocast(batch: Batch, dtype: torch.dtype = torch.bfloat16) -> torch.autocast:
    return torch.autocast(batch.am.device.type, dtype, enabled=batch.am.is_cuda, cache_enabled=False)


def smoothed_and_ranges(batch: Batch) -> tuple[Tensor, Tensor]:
    loss, grads = rnnt.rnnt_loss_smoothed(
        batch.lm, batch.am, batch.symbols, 0, 0.25, 0.0, batch.boundary, return_grad=True
    )
    return loss, rnnt.get_rnnt_prune_ranges(*grads, batch.boundary, PRUNE_RANGE, widen=False)


def fused_pruned(batch: Batch, ranges: Tensor) -> Tensor:
    with autocast(batch):
        return rnnt.fused_pruned_loss(*batch.joiner, batch.symbols, ranges, 0, batch.boundary)


def fused_step(batch: Batch) -> object:
    smoothed, ranges = smoothed_and_ranges(batch)
    return torch.autograd.grad(smoothed + fused_pruned(batch, ranges), (batch.am, batch.lm, *batch.joiner))


def plain_step(batch: Batch) -> object:
    with use_backend("torch"):
        return fused_step(batch)


def four_calls(library, batch: Batch) -> object:
    """The step as icefall writes it. Only descant takes half-precision inputs, so the others get float32."""
    widen = (lambda tensor: tensor) if library is rnnt else Tensor.float
    symbols, boundary = batch.symbols, batch.boundary
    smoothed, grads = library.rnnt_loss_smoothed(
        widen(batch.lm), widen(batch.am), symbols, 0, 0.25, 0.0, boundary, return_grad=True
    )
    ranges = library.get_rnnt_prune_ranges(*grads, boundary, PRUNE_RANGE)
    am, lm = library.do_rnnt_pruning(*batch.joiner[:2], ranges)
    with autocast(batch):
        logits = torch.nn.functional.linear(torch.tanh(am + lm), *batch.joiner[2:])
    pruned = library.rnnt_loss_pruned(widen(logits), symbols, ranges, 0, boundary)
    return torch.autograd.grad(smoothed + pruned, (batch.am, batch.lm, *batch.joiner))


def fused_exact(batch: Batch) -> object:
    with autocast(batch):
        loss = rnnt.fused_exact_loss(*batch.joiner, batch.symbols, 0, batch.boundary)
    return torch.autograd.grad(loss, batch.joiner)


def joined_exact(library, batch: Batch) -> object:
    am, lm, weight, bias = batch.joiner
    with autocast(batch, torch.float16):
        logits = torch.nn.functional.linear(torch.tanh(am[:, :, None] + lm[:, None]), weight, bias)
    indices = batch.symbols.int(), batch.boundary[:, 3].int(), batch.boundary[:, 2].int()
    return torch.autograd.grad(library.rnnt_loss(logits, *indices, blank=0), batch.joiner)


def peers(step: Callable, *names: str) -> dict[str, Callable]:
    found = {}
    for name in names:
        with contextlib.suppress(ImportError, OSError):
            module = importlib.import_module(name)
            if module.rnnt_loss_pruned is not rnnt.rnnt_loss_pruned:  # The k2 of packages/ is no peer.
                found[name] = partial(step, module)
    return found


def replayed(step: Step) -> Step:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def milliseconds(contenders: dict[str, list[Step]], device: torch.device, passes: int) -> dict[str, float]:
    """Each contender's median time a batch. They take turns, so that a change of load falls on all alike."""
    # One thread's CPU time leaves out what other processes take.
    clock = time.process_time if device.type == "cpu" and torch.get_num_threads() == 1 else time.perf_counter
    wait = torch.get_device_module(device).synchronize
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + passes):
        for name, steps in contenders.items():
            wait()
            start = clock()
            for step in steps:
                step()
            wait()
            times[name].append(1000 * (clock() - start) / len(steps))
    return {name: statistics.median(values[1:]) for name, values in times.items()}


def extra_mebibytes(steps: list[Step]) -> float:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    for step in steps:
        step()
    return (torch.cuda.max_memory_allocated() - before) / 2**20


def run_on_gpu(lengths: np.ndarray, device: torch.device, count: int, passes: int) -> None:
    if backend_for(device) != "triton":
        sys.exit("Triton cannot run here, so only the plain versions would be timed.")
    print(
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}. Targets are for an H200; allow an H100 1.3 times."
    )
    others = {"plain torch": plain_step, **peers(four_calls, "k2", "fast_rnnt")}
    ours = {"fused pruned": fused_step, "k2's four calls": partial(four_calls, rnnt)}
    exact = {"fused exact": fused_exact, **peers(joined_exact, "descant.rnnt.functional", "torchaudio.functional")}
    workloads = [
        (500, 1000, ours | others, {"fused pruned": "3.3 ms, 850 MiB; 1.3 ms replayed", "k2's four calls": "6.5 ms"}),
        (5000, 1000, ours | others, {"fused pruned": "10 ms, 2500 MiB"}),
        (500, 400, exact, {"fused exact": "12 ms, 1000 MiB"}),
    ]
    for classes, seconds, contenders, targets in workloads:
        print(f"\nV = {classes}, {seconds} s")
        batches = make_batches(lengths, seconds, classes, count, device)
        for name, step in contenders.items():
            steps = [partial(step, batch) for batch in batches]
            try:
                line = f"{milliseconds({name: steps}, device, passes)[name]:8.2f} ms {extra_mebibytes(steps):7.0f} MiB"
                if name.startswith("fused"):
                    graphs = {name: [replayed(step) for step in steps]}
                    line += f" {milliseconds(graphs, device, passes)[name]:6.2f} ms replayed"
            except torch.OutOfMemoryError:
                line = "out of memory"
            print(f"  {name:24}{line:44}" + (f"target {targets[name]}" if name in targets else ""))


def joiner_products(batch: Batch) -> Step:
    """The output layer's forward product and its two backward ones, into memory that is already there."""
    weight = batch.joiner[2].detach()
    hidden = torch.randn(batch.am.shape[0] * batch.am.shape[1] * PRUNE_RANGE, JOINER_WIDTH)
    logits, hidden_grad, weight_grad = hidden @ weight.T, torch.empty_like(hidden), torch.empty_like(weight)
    return lambda: (
        torch.mm(hidden, weight.T, out=logits),
        torch.mm(logits, weight, out=hidden_grad),
        torch.mm(logits.T, hidden, out=weight_grad),
    )


def run_on_cpu(lengths: np.ndarray, device: torch.device, count: int, passes: int) -> None:
    def pruned_alone(batch: Batch) -> Step:
        ranges = smoothed_and_ranges(batch)[1]
        return lambda: torch.autograd.grad(fused_pruned(batch, ranges), batch.joiner)

    print(f"CPU, threads: {torch.get_num_threads()}, torch {torch.__version__}, float32, V = 500, 100 s")
    batches = make_batches(lengths, 100, 500, count, device)
    whole = {"  with smoothed loss and ranges": fused_step, "k2's four calls": partial(four_calls, rnnt)}
    whole |= {"plain torch": plain_step, **peers(four_calls, "k2", "fast_rnnt")}
    contenders = {
        "the joiner's three products": [joiner_products(batch) for batch in batches],
        "fused pruned loss": [pruned_alone(batch) for batch in batches],
        **{name: [partial(step, batch) for batch in batches] for name, step in whole.items()},
    }
    times = milliseconds(contenders, device, passes)
    for name, value in times.items():
        ratio = value / times["the joiner's three products"]
        print(f"  {name:34}{value:8.1f} ms {ratio:5.2f} ×" + ("   target 1.5 ×" if name == "fused pruned loss" else ""))


def main() -> None:
    shared = Path(os.environ.get("DESCANT_SHARED", Path(__file__).parents[2] / "shared"))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--lengths", type=Path, default=shared / "reference/shapes/librispeech.npz")
    parser.add_argument("--batches", type=int, default=6)
    parser.add_argument("--passes", type=int, default=5)
    options = parser.parse_args()
    lengths = load_lengths(options.lengths)
    if options.device.type == "cuda":
        with torch.cuda.device(options.device):
            run_on_gpu(lengths, options.device, options.batches, options.passes)
    else:
        run_on_cpu(lengths, options.device, options.batches, options.passes)


if __name__ == "__main__":
    main()
