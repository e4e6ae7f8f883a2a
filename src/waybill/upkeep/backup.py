"""What goes into a backup, in an order that keeps it consistent while every role runs."""

import sqlite3
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

from waybill.errors import WaybillError
from waybill.upkeep.archive import Member
from waybill.upkeep.folder import IMPORTS, LOG, TOKENS
from waybill.upkeep.snapshot import snapshot


class StoredFile(NamedTuple):
    """An upload, or a segment of the content store."""

    sha256: str
    at: int
    data: bytes


async def members(data_dir: Path, stores: Mapping[str, AsyncIterator[StoredFile]]) -> AsyncIterator[Member]:
    """A row is noted as imported after the log has it, so those notes come before the log. The log names an
    upload, or drops a form's words, only after a store has them, so the stores come after it."""
    for ledger in sorted((data_dir / IMPORTS).glob("*.sqlite")):
        yield Member(f"{IMPORTS}/{ledger.name}", _database(ledger))
    with snapshot(data_dir / LOG) as files:
        for held in files:
            yield Member(held.path.relative_to(data_dir).as_posix(), held.chunks())
    for folder, store in stores.items():
        async for sha256, at, data in store:
            yield Member(f"{folder}/{sha256[:2]}/{sha256}", [data], at // 1_000)
    for name in TOKENS:
        if (data_dir / name).exists():
            yield Member(name, [(data_dir / name).read_bytes()])


def _database(path: Path) -> Iterator[bytes]:
    with NamedTemporaryFile() as copy:
        try:
            with (
                closing(sqlite3.connect(path, timeout=30)) as source,
                closing(sqlite3.connect(copy.name)) as target,
            ):
                source.backup(target)
        except sqlite3.Error as error:
            raise WaybillError(f"Cannot read {path}, the record of imported rows: {error}.") from None
        yield from iter(partial(copy.read, 1024 * 1024), b"")
