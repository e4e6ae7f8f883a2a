"""A shard's local SQLite index of repeats and cases. It can be lost at any time, and built again from Kafka."""

import sqlite3
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import structlog
from filelock import FileLock, Timeout

from waybill.errors import UnavailableError
from waybill.ports import Sighting

_BUFFERED = {"repeats": 40_000, "cases": 2_000}
"""A repeat's key is random, so a small write touches as many pages as a large one. A lost buffer is read again."""
_MOST_TO_READ_AGAIN = 5_000
_KEYS_PER_QUERY = 10_000

logger = structlog.get_logger()

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA secure_delete = ON;
PRAGMA cache_size = -8192;
CREATE TABLE IF NOT EXISTS sightings (
    key BLOB PRIMARY KEY, delivery_id TEXT, digest BLOB, at INTEGER
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS progress (lineage TEXT PRIMARY KEY, covered INTEGER);
"""


class IndexFolder:
    """The first folder that no other worker has. One that is frozen then holds no lock that another needs."""

    def __init__(self, parent: Path) -> None:
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        for slot in count():
            self._path = parent / str(slot)
            self._path.mkdir(mode=0o700, exist_ok=True)
            self._lock = FileLock(self._path / "lock")
            with suppress(Timeout):
                self._lock.acquire(blocking=False)
                return

    def open(self, shard: int, lineage: str, name: str = "repeats") -> "SqliteIndex":
        file = f"shard-{shard}.sqlite" if name == "repeats" else f"{name}-{shard}.sqlite"
        return SqliteIndex(self._path / file, lineage, _BUFFERED[name])

    def close(self) -> None:
        self._lock.release()


class SqliteIndex:
    def __init__(self, path: Path, lineage: str, buffered: int = _BUFFERED["repeats"]) -> None:
        self._path = path
        self._buffered = buffered
        self._lineage = lineage
        self._buffer: dict[bytes, Sighting] = {}
        with self._guarded():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._db = sqlite3.connect(path)
            self._db.executescript(_SCHEMA)
            row = self._db.execute("SELECT covered FROM progress WHERE lineage = ?", (lineage,)).fetchone()
            if row is None:
                self._db.executescript("DELETE FROM sightings; DELETE FROM progress;")
        self.covered: int = row[0] if row else 0
        self._flushed_to = self.covered

    def find(self, keys: Collection[bytes]) -> dict[bytes, Sighting]:
        wanted, stored = [*keys], dict[bytes, Sighting]()
        with self._guarded():
            for start in range(0, len(wanted), _KEYS_PER_QUERY):
                some = wanted[start : start + _KEYS_PER_QUERY]
                query = f"SELECT * FROM sightings WHERE key IN ({','.join('?' * len(some))})"
                stored |= {row[0]: Sighting(*row[1:]) for row in self._db.execute(query, some)}
        return stored | {key: self._buffer[key] for key in self._buffer.keys() & keys}

    def add(self, sightings: Mapping[bytes, Sighting], covered: int) -> None:
        self._buffer |= sightings
        self.covered = covered
        if len(self._buffer) >= self._buffered or covered - self._flushed_to >= _MOST_TO_READ_AGAIN:
            self._flush()

    def forget(self, before: int) -> None:
        self._flush()
        with self._guarded(), self._db:
            self._db.execute("DELETE FROM sightings WHERE at < ?", (before,))

    def close(self) -> None:
        try:
            self._flush()
        except UnavailableError as error:
            logger.warning("index_not_saved", cause=str(error))
        self._db.close()

    def _flush(self) -> None:
        with self._guarded(), self._db:
            rows = [(key, *self._buffer[key]) for key in sorted(self._buffer)]
            self._db.executemany("INSERT OR REPLACE INTO sightings VALUES (?, ?, ?, ?)", rows)
            self._db.execute("INSERT OR REPLACE INTO progress VALUES (?, ?)", (self._lineage, self.covered))
        self._buffer, self._flushed_to = {}, self.covered

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Whatever is wrong with the file, the cure is to build it again."""
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            with suppress(OSError):
                for part in self._path.parent.glob(f"{self._path.name}*"):
                    part.unlink()
            raise UnavailableError(f"The index {self._path} failed ({error}), and will be rebuilt.") from None
