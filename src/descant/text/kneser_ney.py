"""Estimating an n-gram with interpolated, modified Kneser-Ney smoothing (Chen and Goodman, 1998)."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from descant.text.arpa import END, NEVER, START, UNKNOWN, Arpa, Entries

SPECIAL_SYMBOLS = (START, END, UNKNOWN)
START_ID, END_ID, UNKNOWN_ID = range(3)
# For text that is too short, or too regular, for the discounts to be estimated.
FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)


class _Counts(NamedTuple):
    """The different n-grams of one order. `prefixes` and `suffixes` are their places in the order below."""

    prefixes: np.ndarray
    suffixes: np.ndarray
    last: np.ndarray
    counts: np.ndarray


def estimate(text: np.ndarray, vocabulary: pa.Array, order: int, min_count: int, is_closed: bool) -> Arpa:
    """`text` holds all sentences, each from START_ID to END_ID. The vocabulary begins with SPECIAL_SYMBOLS.

    Unless the vocabulary `is_closed`, <unk> is as likely as all the words that occur once, by Good and Turing's rule.
    Longer n-grams that occur under `min_count` times are left out.
    """
    size = len(vocabulary)
    levels = _count(text, size, order)
    lower = np.full(size, 1 / (size - 1))
    orders: list[Entries] = []
    symbols, kept_below = np.empty((1, 0), np.int32), np.ones(1, bool)
    for n, level in enumerate(levels, 1):
        symbols = np.column_stack([symbols[level.prefixes], level.last.astype(np.int32)])
        counts = level.counts
        if n < len(levels):
            # Below the top, what counts is how many different symbols precede. Nothing precedes <s>.
            continuations = np.bincount(levels[n].suffixes, minlength=len(counts))
            counts = np.where(symbols[:, 0] == START_ID, counts, continuations)
        counts = np.where(level.last == START_ID, 0, counts)
        if n == 1 and not is_closed:
            counts[UNKNOWN_ID] += 1 + np.count_nonzero(level.counts == 1)
        kept = (level.counts >= min_count) | (n == 1)
        totals = np.bincount(level.prefixes, counts, len(kept_below))
        own = kept * (counts - _discounts(counts)[counts.clip(max=3)]) / totals[level.prefixes]
        left_over = 1 - np.bincount(level.prefixes, own, len(kept_below))
        lower = own + left_over[level.prefixes] * lower[level.suffixes]
        if orders:
            orders[-1].backoffs[:] = np.log10(left_over[kept_below])
        log_probs = np.where(level.last == START_ID, NEVER, np.log10(lower.clip(min=10**NEVER)))
        orders.append(Entries(symbols[kept], log_probs[kept], np.zeros(kept.sum())))
        kept_below = kept
    return Arpa(vocabulary, [entries for entries in orders if len(entries.log_probs)])


def _count(text: np.ndarray, size: int, order: int) -> list[_Counts]:
    every = np.arange(size)
    levels = [_Counts(np.zeros_like(every), every, every, np.bincount(text, minlength=size))]
    # The n-gram that ends at each place, or -1 where the sentence has fewer symbols so far.
    ending_at = text
    for _ in range(1, order):
        fits = np.r_[False, (ending_at[:-1] >= 0) & (text[1:] != START_ID)]
        if not fits.any():
            break
        keys = ending_at[:-1][fits[1:]].astype(np.int64) * size + text[fits]
        keys, which, counts = np.unique(keys, return_inverse=True, return_counts=True)
        suffixes = np.empty(len(keys), np.int32)
        suffixes[which] = ending_at[fits]
        levels.append(_Counts(keys // size, suffixes, keys % size, counts))
        ending_at = np.full(len(text), -1, np.int32)
        ending_at[fits] = which
    return levels


def _discounts(counts: np.ndarray) -> np.ndarray:
    """For counts of 0, 1, 2, and 3 or more."""
    seen, times = np.bincount(counts.clip(max=5), minlength=6)[1:5], np.arange(1, 4)
    if seen.all():
        found = times - (times + 1) * seen[0] / (seen[0] + 2 * seen[1]) * seen[1:] / seen[:-1]
        if (found > 0).all():
            return np.r_[0, found]
    return np.r_[0, FALLBACK_DISCOUNTS]
