"""CPU time to read a random 3 s crop, and to index a corpus. Works on synthetic files in a scratch folder.

python benchmarks/reading.py [--minutes 60] [--rows 200000]
"""

import argparse
import dataclasses
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import av
import numpy as np

from descant.data.audio import read_audio, whole_file
from descant.data.index import Index

RATE = 16000
CLIP_SECONDS = 8
CROPS = 40
CODECS = {"m4a": "aac", "mp3": "libmp3lame", "opus": "libopus", "webm": "libopus"}


def cpu_seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def write_noise(path: Path, codec: str, clips: int) -> None:
    """One clip is encoded, and its packets are repeated."""
    noise = np.random.default_rng(0).uniform(-0.1, 0.1, (1, CLIP_SECONDS * RATE)).astype(np.float32)
    frame = av.AudioFrame.from_ndarray(noise, "fltp", "mono")
    frame.rate, frame.pts = RATE, 0
    with av.open(str(path), "w") as container:
        track = container.add_stream(codec, RATE, layout="mono")
        track.bit_rate = 32000
        packets = track.encode(frame)
        for number, original in enumerate(packets * clips):
            packet = av.Packet(bytes(original))
            packet.stream, packet.time_base, packet.duration = track, original.time_base, original.duration
            packet.pts = packet.dts = packets[0].pts + number * original.duration
            container.mux(packet)


def time_crops(path: Path) -> str:
    opening = cpu_seconds(whole_file, path)
    whole = whole_file(path)
    offsets = [whole.duration - 3.1, *np.random.default_rng(0).uniform(0, whole.duration - 3, CROPS)]
    first, *later = (cpu_seconds(read_audio, dataclasses.replace(whole, offset=at, duration=3), RATE) for at in offsets)
    return f"length {1e3 * opening:.0f} ms, first crop {1e3 * first:.0f} ms, later crops {1e3 * np.mean(later):.1f} ms"


def time_index(folder: Path, rows: int) -> str:
    table = folder / "table.csv"
    lines = (f"speech/{row}.wav,4.5,a few words,s{row % 6000}\n" for row in range(rows))
    table.write_text("path,duration,text,speaker\n" + "".join(lines))
    building = cpu_seconds(Index.open, table)
    index = Index.open(table)
    speakers, subset = cpu_seconds(index.speakers), cpu_seconds(index.subset, np.arange(rows)[::-1])
    return f"index {building:.1f} s, speakers {speakers:.2f} s, a subset of all rows {subset:.1f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=60)
    parser.add_argument("--rows", type=int, default=200_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["DESCANT_CACHE"] = scratch
        for suffix, codec in CODECS.items():
            for clips in (1, arguments.minutes * 60 // CLIP_SECONDS):
                write_noise(path := Path(scratch, f"{clips}.{suffix}"), codec, clips)
                print(f"{suffix}, {clips * CLIP_SECONDS} s: {time_crops(path)}", flush=True)
        print(f"CSV, {arguments.rows:,} rows: {time_index(Path(scratch), arguments.rows)}")


if __name__ == "__main__":
    main()
