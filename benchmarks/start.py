"""Time and memory from `descant train` to step 1, on a second start, for a small and a huge manifest.

    python benchmarks/start.py [--lines 3000000]

Linux only. All lines point at one file, since only the manifest's size is at issue.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

SMALL = 1000


def write_manifest(folder: Path, lines: int) -> Path:
    durations = np.random.default_rng(0).uniform(1, 4, lines).round(2)
    path = folder / f"{lines}.jsonl"
    with path.open("w") as file:
        template = '{"id": "u%d", "audio_filepath": "a.wav", "duration": %s, "text": "say the number %d"}\n'
        file.writelines(template % (row, seconds, row % 1000) for row, seconds in enumerate(durations.tolist()))
    return path


def start(manifest: Path, out: Path) -> tuple[float, float]:
    """Seconds until step 1 is logged, and the largest peak of resident memory among the ranks, in MB."""
    command = [sys.executable, "-m", "descant", "train", "zipformer-tiny", "--train", str(manifest), "--out", str(out)]
    began = time.monotonic()
    with subprocess.Popen([*command, "--cpu-procs", "2"], stderr=subprocess.PIPE, text=True) as process:
        told = []
        for line in process.stderr or ():
            told.append(line)
            if line.startswith("step 1/"):
                seconds = time.monotonic() - began
                ranks = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
                statuses = "".join(Path(f"/proc/{rank}/status").read_text() for rank in ranks)
                process.kill()
                return seconds, max(map(int, re.findall(r"VmHWM:\s+(\d+)", statuses))) * 1024 / 1e6
    sys.exit("".join(told))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=3_000_000)
    lines = parser.parse_args().lines
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["DESCANT_CACHE"] = str(folder / "cache")
        soundfile.write(folder / "a.wav", np.random.default_rng(0).normal(0, 0.1, 4 * 16000), 16000)
        for count in (SMALL, lines):
            manifest = write_manifest(folder, count)
            for which in ("first", "second"):
                seconds, megabytes = start(manifest, folder / f"run-{count}-{which}")
                print(f"{count:>10,} lines, {which:>6} start: {seconds:5.1f} s, {megabytes:4.0f} MB a rank", flush=True)


if __name__ == "__main__":
    main()
