"""Telling which ids have come before."""

import numpy as np


class IdSet:
    """The ids seen so far, as sorted 64-bit hashes: a tenth of the memory of a set of strings."""

    def __init__(self) -> None:
        self._hashes = np.array([np.iinfo(np.int64).max])  # A sentinel, so that every search ends inside the array.

    def add(self, ids: list[str]) -> list[bool]:
        """Add these ids, and say of each whether it came before."""
        hashes, firsts = np.unique(np.fromiter(map(hash, ids), np.int64), return_index=True)
        places = np.searchsorted(self._hashes, hashes)
        is_new = self._hashes[places] != hashes
        self._hashes = np.insert(self._hashes, places[is_new], hashes[is_new])
        is_repeat = np.ones(len(ids), bool)
        is_repeat[firsts[is_new]] = False
        return is_repeat.tolist()

    def add_numbered(self, ids: list[str]) -> list[str]:
        """Add these ids, giving each that came before `#` and its position among all, and return them as added."""
        ids, first_position = list(ids), len(self._hashes)
        rows = list(range(len(ids)))
        while rows := [row for row, repeats in zip(rows, self.add([ids[row] for row in rows]), strict=True) if repeats]:
            for row in rows:
                ids[row] += f"#{first_position + row}"
        return ids
