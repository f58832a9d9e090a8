"""What hot words mend, and what hot words and a large n-gram cost.

    python benchmarks/decoding.py hot_words MODEL MANIFEST --others TEXT [search.KEY=VALUE ...]
    python benchmarks/decoding.py speed MANIFEST

`hot_words` lists the words that the model misses, and 100 words of TEXT that nobody says, and decodes again.
`speed` decodes with preset M, with random weights, on one thread. Its n-grams come from random text.
"""

import argparse
import itertools
import logging
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from cpu import RATE, write_random_model
from rapidfuzz.distance import Levenshtein

import descant
from descant.data.audio import read_audio
from descant.data.index import Index
from descant.data.sentences import read_sentences
from descant.inference.guidance.tuning import encoding_once
from descant.scoring.texts import comparable_texts

OTHER_WORDS, LONG_LIST, ENTRIES, VOCABULARY, PASSES = 100, 1000, 5_000_000, 200_000, 5
# In a new process, whose peak memory is then that of loading alone.
LOADING = r"""
import re, sys, time, descant
model = descant.load(sys.argv[1], device="cpu")
def gigabytes(name):
    return int(re.search(name + r":\s*(\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e9
before, began = gigabytes("VmRSS"), time.process_time()
model.with_search(lm=sys.argv[2])
print(f"{time.process_time() - began:.1f} CPU s, at most {gigabytes('VmHWM') - before:.2f} GB on top of {before:.2f}")
"""


def errors(model, utterances) -> tuple[dict[tuple[int, int], str], Counter[str]]:
    """The missed words by utterance and place, and the inserted ones."""
    texts = [each.text for each in model.predict_all(utterances, "the manifest")]
    missed, inserted = {}, Counter[str]()
    for row, pair in enumerate(comparable_texts(utterances, texts, model.task.tokenizer)):
        reference, hypothesis = map(str.split, pair)
        for kind, place, written in Levenshtein.editops(reference, hypothesis):
            if kind == "insert":
                inserted[hypothesis[written]] += 1
            else:
                missed[row, place] = reference[place]
    return missed, inserted


def hot_words(arguments: argparse.Namespace, folder: Path) -> None:
    model = encoding_once(descant.load(arguments.model, arguments.settings))
    utterances = list(Index.open(arguments.manifest))
    said = Counter(word for each in utterances for word in model.task.tokenizer.clean(each.text).split())
    texts = map(model.vocabulary.as_transcript, itertools.chain.from_iterable(read_sentences(arguments.others)))
    unsaid = sorted({word for text in texts for word in text.split() if word.isalpha()} - said.keys())
    before = errors(model, utterances)
    listed = set(before[0].values())
    after = errors(model.with_search(hot_words=[*listed, *random.Random(0).sample(unsaid, OTHER_WORDS)]), utterances)
    mended = len(before[0].keys() - after[0].keys())
    print(f"{len(listed)} listed words; {mended} of {len(before[0])} misses mended: {mended / len(before[0]):.0%}")
    for name, (missed, inserted) in ("without", before), ("with", after):
        wrong = Counter(missed.values()) + inserted
        on_list = sum(wrong[word] for word in listed)
        rate = 100 * wrong.total() / said.total()
        print(f"{name:8}WER {rate:.2f}, errors on listed words {on_list}, on the others {wrong.total() - on_list}")


def write_ngram(model: Path, words: list[str], units: str, order: int, sentences: int, out: Path) -> None:
    """From words that follow Zipf's law."""
    rng, shares = np.random.default_rng(0), 1 / np.arange(1, len(words) + 1)
    rows = rng.choice(len(words), (sentences, 12), p=shares / shares.sum()).tolist()
    out.with_suffix(".txt").write_text("".join(" ".join(words[each] for each in row) + "\n" for row in rows), "utf-8")
    counts = descant.estimate_lm(model, out.with_suffix(".txt"), out=out, units=units, order=order).counts
    assert sum(counts) >= ENTRIES, counts
    for when in "first", "second":
        loaded = subprocess.run([sys.executable, "-c", LOADING, model, out], capture_output=True, text=True, check=True)
        print(f"{order}-gram of {sum(counts):,} entries over {units}, {when} load: {loaded.stdout}", end="", flush=True)


def speed(arguments: argparse.Namespace, folder: Path) -> None:
    torch.set_num_threads(1)
    os.environ["DESCANT_CACHE"] = str(folder / "cache")
    index = Index.open(arguments.manifest)
    utterances = list(itertools.islice(index, int(np.searchsorted(index.durations.cumsum(), arguments.seconds)) + 1))
    stored = write_random_model(folder / "model", read_audio(utterances[0], RATE))
    model, rng = descant.load(stored, ["search.method=beam"], device="cpu"), random.Random(0)
    letters = [text for text in model.vocabulary.texts[3:] if text.strip()]
    words = ["".join(rng.choices(letters, k=rng.randint(1, 4))) for _ in range(VOCABULARY)]
    write_ngram(stored, words, "words", 3, 290_000, folder / "words.arpa")
    write_ngram(stored, words, "tokens", 5, 140_000, folder / "tokens.arpa")
    ways = {
        "beam search alone": model,
        f"{LONG_LIST:,} hot words": model.with_search(hot_words=words[:LONG_LIST]),
        "n-gram over words": model.with_search(lm=folder / "words.arpa"),
        "n-gram over tokens": model.with_search(lm=folder / "tokens.arpa"),
    }
    used = {name: [] for name in ways}
    for _, (name, each) in itertools.product(range(PASSES), ways.items()):
        began = time.process_time()
        each.predict_all(utterances, arguments.manifest)
        used[name].append(time.process_time() - began)
    alone = statistics.median(used["beam search alone"])
    for name, seconds in used.items():
        print(f"{name:20}{statistics.median(seconds):6.2f} CPU s, {statistics.median(seconds) / alone - 1:+.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    mending, timing = (commands.add_parser(each.__name__) for each in (hot_words, speed))
    mending.set_defaults(run=hot_words)
    mending.add_argument("model")
    mending.add_argument("manifest", type=Path)
    mending.add_argument("settings", nargs="*")
    mending.add_argument("--others", type=Path, required=True)
    timing.set_defaults(run=speed)
    timing.add_argument("manifest", type=Path)
    timing.add_argument("--seconds", type=float, default=200)
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        arguments.run(arguments, Path(folder))


if __name__ == "__main__":
    main()
