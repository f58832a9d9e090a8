"""Train a preset on AN4 with the real command, and score it on the test set.

    python benchmarks/train_and_score.py PRESET [key=value ...] [--max-wer 10] [--device cpu]

The status is 1 if a command fails. On a GPU it is also 1 if a kernel fell back, a graph is missing, or the WER is too
high.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from an4_runs import add_options, descant, evaluate, scored_part, use_one
from fast_path import require_fast_run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="+", metavar="PRESET | key=value")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--max-wer", type=float, help="in percent")
    parser.add_argument("--no-kernels", action="store_true", help="the preset has no fused kernels to require")
    add_options(parser)
    arguments = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as name:
        folder, corpus, device = Path(name), arguments.corpus, arguments.device
        dev, test = (scored_part(corpus / f"{part}.jsonl", arguments.scored, folder) for part in ("dev", "test"))
        data = ["--train", corpus / "train.jsonl", "--dev", dev]
        descant("train", *arguments.words, *data, "--out", folder / "run", *use_one(device))
        figures = evaluate(folder / "run", test, device)
        print(f"Test set: {json.dumps(figures)}", flush=True)
        require_fast_run(folder / "run", device, has_kernels=not arguments.no_kernels)
    if arguments.max_wer is not None:
        print(f"Test WER {figures['wer']:.1f}% (target on a GPU: at most {arguments.max_wer:g}%)")
        if device == "cuda" and not figures["wer"] <= arguments.max_wer:
            sys.exit("The target was missed.")


if __name__ == "__main__":
    main()
