"""N-gram models in dictionaries, written from the definition of the ARPA format."""

import math
import random
from itertools import product

from descant.search.ngram import NGram
from descant.text.arpa import read_arpa


def random_entries(symbols, order, seed, kept=0.4):
    """Pruned at random, so that some n-grams lack their history or their suffix. They need not sum to 1."""
    rng, every = random.Random(seed), [*symbols, "<s>", "</s>", "<unk>"]
    grams = [
        gram
        for n in range(1, order + 1)
        for gram in product(every, repeat=n)
        if n == 1 or rng.random() < kept ** (n - 1)
    ]
    rng.shuffle(grams)
    return {gram: (round(-2 * rng.random(), 4), round(rng.uniform(-1, 0.3), 4) * (len(gram) < order)) for gram in grams}


def arpa_text(entries):
    orders = [[gram for gram in entries if len(gram) == n] for n in range(1, max(map(len, entries)) + 1)]
    lines = ["", "\\data\\", *(f"ngram {n}={len(grams)}" for n, grams in enumerate(orders, 1))]
    for n, grams in enumerate(orders, 1):
        lines += ["", f"\\{n}-grams:"]
        lines += [
            f"{entries[gram][0]}\t{' '.join(gram)}" + f"\t{entries[gram][1]}" * bool(entries[gram][1]) for gram in grams
        ]
    return "\n".join([*lines, "", "\\end\\", ""])


def stored(path, entries):
    path.write_text(arpa_text(entries), encoding="utf-8")
    return path


def ngram_of(path):
    return NGram.of(read_arpa(path))


def entries_of(path):
    rows = [line.split("\t") for line in path.read_text(encoding="utf-8").split("\n") if "\t" in line]
    return {tuple(row[1].split(" ")): (float(row[0]), float(row[2]) if len(row) > 2 else 0.0) for row in rows}


def log10_of(entries, history, symbol):
    if (*history, symbol) in entries:
        return entries[*history, symbol][0]
    return entries.get(history, (0, 0))[1] + log10_of(entries, history[1:], symbol)


def sentence_log10(entries, sentence):
    known = ["<s>", *(symbol if (symbol,) in entries else "<unk>" for symbol in sentence), "</s>"]
    return math.fsum(log10_of(entries, tuple(known[:place]), known[place]) for place in range(1, len(known)))
