"""A small SQLite file that every Pitstop process on one machine shares. Losing it costs nothing."""

import logging
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

log = logging.getLogger(__name__)

_SETUP = """
PRAGMA synchronous = OFF;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS calls (key TEXT, at REAL);
CREATE TABLE IF NOT EXISTS copies (key TEXT PRIMARY KEY, value TEXT);
"""


@dataclass(frozen=True)
class Scratch:
    """A file that cannot be used holds up no work: calls then go uncounted, and no copy is kept."""

    path: Path

    def count_call(self, per_minute: Mapping[str, float]) -> bool:
        """Count one call under each key, unless the last sixty seconds have had that many under any."""
        try:
            with self._transaction() as db:
                now = time.time()
                db.execute("DELETE FROM calls WHERE at NOT BETWEEN ? AND ?", (now - 60, now))
                made = dict(db.execute("SELECT key, count(*) FROM calls GROUP BY key").fetchall())
                if any(made.get(key, 0) >= limit for key, limit in per_minute.items()):
                    return False
                db.executemany("INSERT INTO calls VALUES (?, ?)", [(key, now) for key in per_minute])
        except sqlite3.Error as error:
            log.warning("Calls to Google Cloud go uncounted, as %s cannot be used: %s", self.path, error)
        return True

    def copy(self, key: str, value: str | None) -> str | None:
        """The last value that was given for this key."""
        try:
            with self._transaction() as db:
                if value is not None:
                    db.execute("INSERT OR REPLACE INTO copies VALUES (?, ?)", (key, value))
                found = db.execute("SELECT value FROM copies WHERE key = ?", (key,)).fetchone()
        except sqlite3.Error:
            return value
        return found[0] if found else None

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self.path, timeout=10, isolation_level=None)) as db:
            db.executescript(_SETUP)
            yield db
            db.execute("COMMIT")
