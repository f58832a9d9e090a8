"""Joining files by key without holding them in memory."""

import sqlite3
from collections.abc import Iterator
from pathlib import Path

from descant.data.readers.entries import ManifestError, Place, excerpt


class Lookup:
    """The lines of one file by key, in a temporary database that spills to disk."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("CREATE TABLE lines (key TEXT PRIMARY KEY, line INTEGER, value TEXT)")

    def add(self, key: str, place: Place, value: str) -> Iterator[ManifestError]:
        """Store a line, or yield the reason why not."""
        if not self._database.execute(
            "INSERT OR IGNORE INTO lines VALUES (?, ?, ?)", (key, place.line, value)
        ).rowcount:
            yield ManifestError(place, f"duplicate id {excerpt(key)}: an earlier line has it too", id=key)

    def get(self, key: str) -> tuple[Place, str] | None:
        row = self._database.execute("SELECT line, value FROM lines WHERE key = ?", (key,)).fetchone()
        return None if row is None else (Place(self.file, row[0]), row[1])

    def __len__(self) -> int:
        return self._database.execute("SELECT count(*) FROM lines").fetchone()[0]

    def close(self) -> None:
        self._database.close()
