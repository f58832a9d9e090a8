"""How fast batches are planned and loaded on one core, and how much they are padded.

python benchmarks/plan.py shapes LENGTHS.npz     `frames` (25 a second) and `tokens`, repeated to 281,000 utterances
python benchmarks/plan.py load MANIFEST          the loader, on real audio
"""

import argparse
import time
from pathlib import Path

import numpy as np

from descant.data.index import Index
from descant.data.loader import Loader, LoaderSettings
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


def load(arguments: argparse.Namespace) -> None:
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
    parsers = {run: commands.add_parser(run.__name__) for run in (shapes, load)}
    for run, command in parsers.items():
        command.set_defaults(run=run)
    parsers[shapes].add_argument("lengths", type=Path)
    parsers[load].add_argument("manifest", type=Path)
    parsers[load].add_argument("--seconds", type=float, default=20)
    parsers[load].add_argument("--workers", type=int, default=1)
    parsers[load].add_argument("--cache-mb", type=int, default=0)
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
