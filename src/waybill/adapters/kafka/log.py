"""The `Log` port."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import structlog
from kafka.errors import CoordinatorNotAvailableError, GroupAuthorizationFailedError, NotCoordinatorError

from waybill.adapters.kafka import layout
from waybill.adapters.kafka.appender import Appender
from waybill.adapters.kafka.connection import Connection
from waybill.adapters.kafka.group import KafkaMembership
from waybill.adapters.kafka.reader import KafkaReader
from waybill.adapters.kafka.rights import Right, needing
from waybill.adapters.kafka.session import Session
from waybill.adapters.kafka.topic_settings import Shape
from waybill.adapters.kafka.transactor import KafkaTransactor
from waybill.config.kafka import KafkaSettings
from waybill.errors import UnavailableError
from waybill.ports import Bounds, Place, Write

_DEADLINE_S = 4
_EARLIEST, _LATEST = -2, -1

logger = structlog.get_logger()


class KafkaLog:
    """Connects at first use, and again after any outage. It belongs to one event loop."""

    def __init__(self, settings: KafkaSettings, data_dir: Path) -> None:
        self._connection = connection = Connection(settings, data_dir)
        self._appender = Appender(connection)
        self._admin = Session(connection.admin, lambda admin: admin.close(), connection, Right.DESCRIBE)
        self.shape = Shape(0, 0)
        self.doubts: set[str] = set()

    @property
    def shards(self) -> int:
        return self.shape.partitions

    async def prepare(self, topics: Iterable[str]) -> None:
        self.shape, doubts = await self._admin.call(
            partial(layout.prepare, self._connection, list(topics)), 60
        )
        for doubt in sorted(doubts - self.doubts):
            logger.warning("topics_in_doubt", cause=doubt)
        self.doubts |= doubts

    async def append(self, writes: Sequence[Write]) -> list[int]:
        return await self._appender.append(writes)

    def reader(self, *, follow: bool = False) -> KafkaReader:
        return KafkaReader(self._connection, follow=follow)

    async def bounds(self, places: Collection[Place]) -> dict[Place, Bounds]:
        starts, ends = await self._offsets(places, _EARLIEST), await self._offsets(places, _LATEST)
        return {place: Bounds(starts[place], ends[place]) for place in places}

    async def offset_at(self, place: Place, at: int) -> int:
        end = (await self._offsets([place], _LATEST))[place]
        found = (await self._offsets([place], max(at, 0)))[place]
        return end if found < 0 else found

    async def trim(self, before: Mapping[Place, int]) -> None:
        offsets = {self._connection.partition(place): offset for place, offset in before.items()}

        def delete(admin: Any) -> None:
            with needing(admin, Right.DELETE, offsets):
                admin.delete_records(offsets)

        if offsets:
            await self._admin.call(delete, 15)

    async def owners(self) -> dict[int, str]:
        group = self._connection.group

        def describe(admin: Any) -> Any:
            try:
                found = admin.describe_groups([group])[group]
            except CoordinatorNotAvailableError:
                if not self._connection.embedded:
                    raise
                return {"group_state": "Dead", "members": []}  # a lone broker has none until the first group
            if "GroupAuthorizationFailed" in str(found["error"]):
                raise GroupAuthorizationFailedError
            if found["error"] and "GroupIdNotFound" not in str(found["error"]):
                raise NotCoordinatorError  # the client never looks for another, so it must be dropped
            return found

        described = await self._admin.call(describe, _DEADLINE_S)
        if described["group_state"] not in ("Stable", "Empty", "Dead"):
            raise UnavailableError("The workers are sharing out the shards. Try again in a moment.")
        return {
            shard: member["client_id"]
            for member in described["members"]
            if member["member_assignment"]
            for topic in member["member_assignment"]["assigned_partitions"]
            for shard in topic["partitions"]
        }

    async def join(self, worker: str, assign: Callable[[frozenset[int]], Awaitable[None]]) -> KafkaMembership:
        return KafkaMembership(self._connection, worker, assign)

    async def transactor(self, name: str) -> KafkaTransactor:
        """For a lone writer that is in no group. In its writes, a shard of -1 means "by the key"."""
        return await KafkaTransactor.fenced(self._connection, name)

    async def aclose(self) -> None:
        await self._appender.aclose()
        await self._admin.aclose()

    async def _offsets(self, places: Collection[Place], when: int) -> dict[Place, int]:
        partitions = {place: self._connection.partition(place) for place in places}

        def ask(admin: Any) -> Any:
            wanted = dict.fromkeys(partitions.values(), when)
            with needing(admin, Right.DESCRIBE, wanted):
                return admin.list_partition_offsets(wanted, "read_committed", timeout_ms=_DEADLINE_S * 1_000)

        found = await self._admin.call(ask, _DEADLINE_S)
        return {place: found[partition].offset for place, partition in partitions.items()}
