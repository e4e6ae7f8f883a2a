"""Reading many topics through one Kafka client.

The client waits a tenth of a second each time that it meets a new topic, but only once for all that it
meets together.
"""

from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import aclosing, asynccontextmanager
from typing import Any, cast

from waybill.ports import Batch, Log, Place, Reader


class _Lent:
    """A reader that its borrower cannot close."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    async def read(self, positions: Mapping[Place, int]) -> dict[Place, Batch]:
        return await self._reader.read(positions)

    async def aclose(self) -> None:
        pass


class _Lender:
    def __init__(self, log: Log, reader: Reader) -> None:
        self._log = log
        self._reader = reader

    def reader(self) -> Reader:
        return _Lent(self._reader)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._log, name)


@asynccontextmanager
async def with_one_reader(log: Log, places: Collection[Place]) -> AsyncIterator[Log]:
    """The same log, for one task. Every reader that it gives is one that already knows those places."""
    async with aclosing(log.reader()) as reader:
        bounds = await log.bounds(places)
        if ends := {place: end for place, (start, end) in bounds.items() if start < end}:
            await reader.read(ends)
        yield cast(Log, _Lender(log, reader))
