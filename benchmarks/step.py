"""Time, kernels and memory of a training step, from the waveform to the optimiser's end, beside icefall's.

    python benchmarks/step.py [PRESET] [key=value ...] [--device cpu] [--eager | --plain] [--json]

LibriSpeech lengths of at most 20 s go into 30 buckets of equal total duration. A batch takes utterances from one bucket
up to `batch.seconds` of padded audio, and batches from across the buckets are timed in turn. Values are random, and
all regularisers run at their late rates. The status is 1 if preset M misses a target on an H100 or H200.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from torch.profiler import DeviceType, profile

from descant import recipes
from descant.data.batch import Batch, pad_batch
from descant.data.plan import MicroBatch, Shape, Step
from descant.messages import show_messages
from descant.tasks.task import Progress, Task
from descant.text.tokenizer import TextSettings, build_tokenizer
from descant.training.capture import speed_up
from descant.training.micro_batch import Forward
from descant.training.numerics import configure_numerics
from descant.training.recipe import Recipe
from descant.training.step import Learner, Votes

SHARED = Path(os.environ.get("DESCANT_SHARED", Path(__file__).parents[2] / "shared"))
LENGTHS = SHARED / "reference/shapes/librispeech.npz"
FRAMES_PER_SECOND, MAX_SECONDS, BUCKETS, GIB = 25, 20, 30, 2**30
SPECIAL_TOKENS, LETTERS = 4, 26
WORKLOAD = ["batch.per_step=1", "clock.start=50000", "clock.rate=0", "augment.masks_after=0"]
PLAIN = ["train.graphs=false", "speed.fused=false"]
# Preset M at 1000 s in bf16 on an H200: (icefall, target).
PEERS = {"step_ms": (628, 125), "audio_seconds_per_second": (1500, 7700), "kernels": (14300, None)}
PEERS |= {"peak_gib": (15.7, 15.7)}
TIME_ALLOWANCES = {"H200": 1.0, "H100": 1.3}


def read_lengths(path: Path) -> np.ndarray:
    """(utterances, 2): frames and tokens, from the shortest up."""
    if not path.is_file():
        sys.exit(f"{path} does not exist. Give --lengths, or set DESCANT_SHARED.")
    stored = np.load(path)
    lengths = np.stack([stored["frames"], stored["tokens"]], axis=1).astype(np.int64)
    lengths = lengths[lengths[:, 0] <= MAX_SECONDS * FRAMES_PER_SECOND]
    return lengths[np.argsort(lengths[:, 0], kind="stable")]


def alphabet(text: TextSettings) -> str:
    """Characters that, as tokens, make a vocabulary of the recipe's size."""
    count = text.vocab_size - SPECIAL_TOKENS if text.units == "subword" else LETTERS
    return "".join(chr(0x4E00 + number) for number in range(count))


class Workload:
    """The timed batches, which are also those that the graphs are checked on."""

    progress, last_step = Progress(0, 10**6, 0.0), Progress(10**6, 10**6, 0.0)
    per_step = 1

    def __init__(self, lengths: np.ndarray, recipe: Recipe, count: int, pin_memory: bool) -> None:
        rng, total = np.random.default_rng(0), lengths[:, 0].cumsum()
        buckets = np.split(lengths, np.searchsorted(total, total[-1] * np.arange(1, BUCKETS) / BUCKETS))
        rate, letters = recipe.task.features.sample_rate, len(alphabet(recipe.task.text))
        noise = rng.normal(0, 0.05, 2 * MAX_SECONDS * rate).astype(np.float32)
        self.batches: dict[Shape, Batch] = {}
        for number in range(count):
            pool = rng.permutation(buckets[(2 * number + 1) * BUCKETS // (2 * count)])
            padded_frames = np.maximum.accumulate(pool[:, 0]) * np.arange(1, len(pool) + 1)
            chosen = pool[: max(1, (padded_frames <= recipe.trainer.batch.seconds * FRAMES_PER_SECOND).sum())]
            audio = [noise[rng.integers(MAX_SECONDS * rate) :][: n * rate // FRAMES_PER_SECOND] for n in chosen[:, 0]]
            tokens = [(SPECIAL_TOKENS + rng.integers(letters, size=n)).tolist() for n in chosen[:, 1]]
            batch = pad_batch(audio, tokens, sample_rate=rate, packed=True)
            shape = Shape(*batch.audio.shape, batch.tokens.shape[1])
            self.batches[shape] = batch.pin_memory() if pin_memory else batch

    @property
    def step_seconds(self) -> float:
        """The audio in a mean step."""
        return self.per_step * statistics.mean(batch.seconds for batch in self.batches.values())

    def made_up(self, shape: Shape) -> Batch:
        return self.batches[shape]

    def run(self, learner: Learner, number: int) -> float:
        """One step on each batch. Returns the mean seconds of a step."""
        began, batches = time.perf_counter(), list(self.batches.values())
        for position, (shape, batch) in enumerate(self.batches.items()):
            planned = Step(0, shape, (MicroBatch(np.arange(shape.rows), np.ones(shape.rows)),) * self.per_step)
            progress = Progress(10_000 + number * len(batches) + position, self.last_step.total_steps, 0.0)
            upcoming = batches[(position + 1) % len(batches)]
            if not learner.step(planned, [batch] * self.per_step, progress, 0.001, Votes(), upcoming).finite:
                sys.exit("A step was rejected for non-finite values, so its time would mislead.")
        return (time.perf_counter() - began) / len(batches)


def build_task(recipe: Recipe, prepare: Callable[[Path], None], device: torch.device) -> Task:
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder))
        torch.manual_seed(0)
        task = recipe.task_type(recipe.task, Path(folder))
    task.move_to(device)
    return task


def profile_steps(workload: Workload, learner: Learner, device: torch.device) -> tuple[float, Counter[str]]:
    """For a mean step: the number of kernels (on a CPU, of operations), and the milliseconds of each kind."""
    with profile() as profiler:
        workload.run(learner, 0)
    on_gpu, steps, milliseconds = device.type == "cuda", len(workload.batches), Counter[str]()
    events = [event for event in profiler.events() if (event.device_type == DeviceType.CUDA) == on_gpu]
    for event in events:
        milliseconds[event.name] += (event.device_time_total if on_gpu else event.self_cpu_time_total) / 1000 / steps
    return len(events) / steps, milliseconds


def measure(recipe: Recipe, prepare: Callable[[Path], None], workload: Workload, arguments: argparse.Namespace) -> dict:
    """`prepare` writes the task's files into a folder."""
    began, on_gpu = time.perf_counter(), arguments.device.type == "cuda"
    device = torch.device("cuda", arguments.device.index or 0) if on_gpu else arguments.device
    if on_gpu:
        torch.cuda.set_device(device)
    card = torch.cuda.get_device_name(device) if on_gpu else None
    alone = SimpleNamespace(rank=0, size=1, hosts=["here"], device=device, card=card, gather=lambda value: [value])
    precision = configure_numerics(recipe.trainer.train, alone)
    forward = Forward(build_task(recipe, prepare, device), recipe.task.augment, 0, device, precision)
    learner = Learner(forward, recipe.trainer, alone)
    speed_up(learner, workload, list(workload.batches), recipe.trainer.train, alone)
    workload.run(learner, 0)
    start_up_seconds = time.perf_counter() - began
    seconds = statistics.median(workload.run(learner, number + 1) for number in range(arguments.passes))
    kernels, milliseconds = profile_steps(workload, learner, device)
    # A replay allocates nothing, so the peak is that of start-up, where the graphs were recorded.
    memory = {"peak_gib": torch.cuda.max_memory_allocated, "reserved_gib": torch.cuda.memory_reserved}
    return {
        "device": card or f"CPU, {torch.get_num_threads()} threads",
        "precision": precision,
        "graphs": len(learner.graphs),
        "start_up_seconds": start_up_seconds,
        "step_ms": 1000 * seconds,
        "audio_seconds_per_second": workload.step_seconds / seconds,
        "kernels" if on_gpu else "operations": kernels,
        "busy_ms": milliseconds.total(),
        **{name: read(device) / GIB for name, read in memory.items() if on_gpu},
        "profile_ms": dict(milliseconds.most_common(arguments.top)),
    }


def missed_targets(figures: dict) -> list[str]:
    """None unless the card is one that the targets were set for."""
    for card, allowance in TIME_ALLOWANCES.items():
        if card in figures["device"]:
            met = {
                "step_ms": figures["step_ms"] <= PEERS["step_ms"][1] * allowance,
                "peak_gib": figures["peak_gib"] <= PEERS["peak_gib"][1],
                "graphs": figures["graphs"] > 0,
            }
            return [name for name, is_met in met.items() if not is_met]
    return []


def show(figures: dict) -> None:
    print(f"{figures['device']}, {figures['precision']}. The last two columns: preset M, 1000 s, bf16, on an H200.")
    print(f"{'':26}{'descant':>10}{'icefall':>10}{'target':>10}")
    for name, value in figures.items():
        if isinstance(value, int | float):
            print(f"{name:26}{value:>10,.1f}" + "".join(f"{peer or '':>10}" for peer in PEERS.get(name, ())))
    for name, milliseconds in figures["profile_ms"].items():
        print(f"{milliseconds:9.2f} ms  {name[:100]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="PRESET | key=value")
    parser.add_argument("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--eager", action="store_true", help="without CUDA graphs")
    parser.add_argument("--plain", action="store_true", help="also without the model's fused kernels")
    parser.add_argument("--lengths", type=Path, default=LENGTHS)
    parser.add_argument("--batches", type=int, default=6)
    parser.add_argument("--passes", type=int, default=5)
    parser.add_argument("--top", type=int, default=20, help="lines of the profile")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_intermixed_args()
    show_messages()
    preset = next((word for word in arguments.words if "=" not in word), "zipformer-m")
    changes = [word for word in arguments.words if "=" in word]
    changes += PLAIN if arguments.plain else PLAIN[:1] if arguments.eager else []
    recipe = Recipe.check(recipes.resolve(preset, WORKLOAD + changes), preset)
    workload = Workload(read_lengths(arguments.lengths), recipe, arguments.batches, arguments.device.type == "cuda")
    tokenizer = build_tokenizer(TextSettings(units="char"), lambda: [[alphabet(recipe.task.text)]])
    figures = measure(recipe, tokenizer.save, workload, arguments)
    if arguments.json:
        print(json.dumps(figures))
        return
    show(figures)
    if preset == "zipformer-m" and not changes and (missed := missed_targets(figures)):
        sys.exit(f"Missed: {', '.join(missed)}.")


if __name__ == "__main__":
    main()
