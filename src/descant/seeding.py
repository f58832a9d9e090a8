"""Randomness that depends on what is being drawn, never on who draws it or on what was drawn before."""

import hashlib

import numpy as np


def derive_seed(*key: int | str) -> int:
    """A 63-bit seed for a key such as (seed, "noise", epoch, utterance).

    Every bit depends on the whole key, which matters because torch's CPU generator keeps only the low 32.
    """
    text = "\0".join(map(str, key))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little") >> 1


def generator(*key: int | str) -> np.random.Generator:
    """A fresh generator for this key."""
    return np.random.default_rng(derive_seed(*key))
