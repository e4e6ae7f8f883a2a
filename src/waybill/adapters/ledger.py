"""Which rows this machine has imported, in SQLite. It holds hashes and times, and no content."""

import sqlite3
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from waybill.errors import UnavailableError

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA cache_size = -32000;
PRAGMA wal_autocheckpoint = 16000;
CREATE TABLE IF NOT EXISTS batches (id INTEGER PRIMARY KEY, at INTEGER NOT NULL, confirmed INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS rows (key BLOB PRIMARY KEY, batch INTEGER NOT NULL) WITHOUT ROWID;
"""


class SqliteLedger:
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._unavailable():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._db = sqlite3.connect(path, timeout=30)
            self._db.executescript(_SCHEMA)

    def find(self, keys: Collection[bytes]) -> dict[bytes, tuple[int, bool]]:
        marks = ",".join("?" * len(keys))
        query = f"SELECT key, at, confirmed FROM rows JOIN batches ON batch = id WHERE key IN ({marks})"
        with self._unavailable():
            return {key: (at, bool(confirmed)) for key, at, confirmed in self._db.execute(query, [*keys])}

    def begin(self, keys: Collection[bytes], at: int) -> int:
        with self._unavailable(), self._db:
            batch = self._db.execute("INSERT INTO batches VALUES (NULL, ?, 0)", [at]).lastrowid or 0
            self._db.executemany(
                "INSERT OR IGNORE INTO rows VALUES (?, ?)", [(k, batch) for k in sorted(keys)]
            )
        return batch

    def confirm(self, batch: int, retried: Collection[bytes]) -> None:
        with self._unavailable(), self._db:
            self._db.execute("UPDATE batches SET confirmed = TRUE WHERE id = ?", [batch])
            self._db.executemany("UPDATE rows SET batch = ? WHERE key = ?", [(batch, key) for key in retried])

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def _unavailable(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise UnavailableError(
                f"Cannot use {self._path}, the record of imported rows: {error}."
            ) from None
