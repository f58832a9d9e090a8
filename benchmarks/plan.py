"""How fast batches are planned and loaded on one core, and how much they are padded.

python benchmarks/plan.py shapes LENGTHS.npz     `frames` (25 a second) and `tokens`, repeated to 281,000 utterances
python benchmarks/plan.py start [--lines N]      a first and a second start on a synthetic manifest
python benchmarks/plan.py load MANIFEST          the loader, on real audio
"""

import argparse
import json
import multiprocessing
import os
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

from descant.data.index import Index
from descant.data.plan import BatchSettings, Planner

SPEED_SETS = ((1.0,), (0.9, 1.0, 1.1))


def fits(samples: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return samples // 640 * 4 >= sizes[:, 0]


def plan(durations: np.ndarray, sizes: np.ndarray, speeds: tuple[float, ...], settings: BatchSettings) -> Planner:
    return Planner(durations, sizes, settings, sample_rate=16000, speeds=speeds, seed=0, fits=fits)


def character_counts(index: Index) -> np.ndarray:
    def count() -> np.ndarray:
        return np.concatenate([np.fromiter(map(len, texts), np.int32) for texts in index.texts()])[:, None]

    return index.derived("characters", count)


def shapes(arguments: argparse.Namespace) -> None:
    lengths = np.load(arguments.lengths)
    durations = np.resize(lengths["frames"] / 25, 281_000)
    sizes = np.resize(lengths["tokens"], (281_000, 1)).astype(np.int32)
    for speeds in SPEED_SETS:
        for max_shapes in (8, 16, 24):
            began = time.perf_counter()
            planner = plan(durations, sizes, speeds, BatchSettings(max_shapes=max_shapes, max_duration=30))
            built = time.perf_counter()
            for number in range(planner.steps_per_epoch):
                planner.step(number)
            print(
                f"speeds {speeds}: {len(planner.shapes)} shapes, {planner.padding_percent:.2f}% padding, "
                f"{len(planner.excluded)} excluded, {planner.steps_per_epoch} steps; built in {built - began:.2f} s, "
                f"a whole epoch in {time.perf_counter() - built:.2f} s"
            )


def start(arguments: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DESCANT_CACHE"] = folder
        manifest = Path(folder, "train.jsonl")
        rng = np.random.default_rng(0)
        with manifest.open("w") as file:
            for row in range(arguments.lines):
                duration = round(rng.uniform(1, 20), 3)
                line = {"id": f"u{row}", "audio_filepath": f"audio/{row}.flac", "duration": duration}
                print(json.dumps(line | {"text": "a word " * int(duration)}), file=file)
        for name in ("first", "second"):
            process = multiprocessing.get_context("spawn").Process(target=start_once, args=(name, manifest))
            process.start()
            process.join()


def start_once(name: str, manifest: Path) -> None:
    before_kib, began, cpu_began = peak_kib(), time.perf_counter(), time.process_time()
    index = Index.open(manifest)
    opened_kib = peak_kib()
    planner = plan(index.durations, character_counts(index), SPEED_SETS[1], BatchSettings())
    planner.step(0)
    seconds, cpu_seconds = time.perf_counter() - began, time.process_time() - cpu_began
    rows = [row for number in range(20) for micro in planner.step(number).micro_batches for row in micro.utterances]
    began = time.perf_counter()
    for row in rows:
        index[row]
    print(
        f"{name} start, {len(index):,} lines: step 1 in {seconds:.2f} s ({cpu_seconds:.2f} s of CPU); peak memory "
        f"+{(opened_kib - before_kib) / 1024:.0f} MiB with the index, +{(peak_kib() - before_kib) / 1024:.0f} MiB "
        f"after 20 steps; {1e6 * (time.perf_counter() - began) / len(rows):.0f} µs a row"
    )


def peak_kib() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def load(arguments: argparse.Namespace) -> None:
    from descant.data.loader import Loader, LoaderSettings  # Here, so that torch stays out of the memory figures.

    index = Index.open(arguments.manifest)
    sizes = character_counts(index)
    for speeds in SPEED_SETS:
        planner = plan(index.durations, sizes, speeds, BatchSettings(seconds=arguments.seconds, per_step=2))
        loader = Loader(
            index,
            planner,
            LoaderSettings(workers=arguments.workers, cache_mb=arguments.cache_mb),
            sample_rate=16000,
            seed=0,
            targets=lambda utterance: list(map(ord, utterance.text)),
            fits=fits,
            sizes=sizes,
        )
        for epoch in range(2):
            began, cpu_began = time.perf_counter(), time.process_time()
            steps = loader.steps(epoch * planner.steps_per_epoch, (epoch + 1) * planner.steps_per_epoch, [0, 1])
            seconds = sum(loaded.batch.seconds for _, _, step in steps for loaded in step if loaded.batch)
            print(
                f"speeds {speeds}, epoch {epoch}: {planner.steps_per_epoch} steps, {planner.padding_percent:.1f}% "
                f"padding; {seconds / (time.perf_counter() - began):,.0f} audio seconds a second, "
                f"{seconds / (time.process_time() - cpu_began):,.0f} a CPU second"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    parsers = {run: commands.add_parser(run.__name__) for run in (shapes, start, load)}
    for run, command in parsers.items():
        command.set_defaults(run=run)
    parsers[shapes].add_argument("lengths", type=Path)
    parsers[start].add_argument("--lines", type=int, default=3_000_000)
    parsers[load].add_argument("manifest", type=Path)
    parsers[load].add_argument("--seconds", type=float, default=20)
    parsers[load].add_argument("--workers", type=int, default=1)
    parsers[load].add_argument("--cache-mb", type=int, default=0)
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
