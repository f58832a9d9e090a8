"""CPU time of transcribing arrays one by one and as a list, and of refusing a bad setting.

python benchmarks/python_calls.py MODEL MANIFEST
"""

import argparse
import resource
import subprocess
import sys
import time
from pathlib import Path

import descant
from descant.data.audio import read_audio
from descant.data.index import Index

REFUSAL = """
import time, descant{more}
began = {began}
try:
    descant.train("zipformer-tiny", {setting!r}, train={manifest!r}, out="never-written", cpu_procs=1)
except descant.DescantError as error:
    print(f"{{time.process_time() - began:.2f}} s:", error.problem.splitlines()[-1])
"""


def compare_batching(model: descant.TrainedModel, manifest: Path) -> None:
    clips = [read_audio(each, model.sample_rate) for each in Index.open(manifest)]
    model.transcribe(clips[:2])
    began = time.process_time()
    alone = [model.transcribe(clip).text for clip in clips]
    middle = time.process_time()
    together = [each.text for each in model.transcribe(clips)]
    print(f"{len(clips)} arrays: {middle - began:.2f} s one by one, {time.process_time() - middle:.2f} s as a list")
    print(f"{sum(map(str.__eq__, alone, together))} texts are the same")


def time_refusals(manifest: Path) -> None:
    for case, setting, has_torch in (
        ("new process, from its start", "train.epochs=0", False),
        ("torch already imported", "train.epochs=0", True),
        ("torch already imported, settings in conflict", "model.layers=1,1,1,1,1,1,1,1,1", True),
    ):
        more, began = (", torch", "time.process_time()") if has_torch else ("", "0")
        code = REFUSAL.format(more=more, began=began, setting=setting, manifest=str(manifest))
        print(case, subprocess.check_output([sys.executable, "-c", code], text=True), end="")
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = ["train", "zipformer-tiny", "train.epochs=0", "--train", str(manifest), "--out", "never-written"]
    status = subprocess.run([sys.executable, "-m", "descant", *command], capture_output=True).returncode
    print(f"command line {sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before:.2f} s: status {status}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("manifest", type=Path)
    arguments = parser.parse_args()
    time_refusals(arguments.manifest)
    compare_batching(descant.load(arguments.model, device="cpu"), arguments.manifest)
