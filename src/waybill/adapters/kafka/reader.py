"""Reads at the positions that the caller gives."""

from collections.abc import Mapping
from typing import Any

from waybill.adapters.kafka.connection import Connection
from waybill.adapters.kafka.internals import leader_epoch
from waybill.adapters.kafka.rights import Right
from waybill.adapters.kafka.session import Session
from waybill.errors import UnavailableError
from waybill.ports import Fetched, Place, Record

_FOLLOW_MS = 5_000
# A fetch that is parked at the broker holds up the next, so a reader that jumps about parks briefly.
_GLANCE_MS = 10


class KafkaReader:
    def __init__(self, connection: Connection, *, follow: bool) -> None:
        self._connection = connection
        self._wait_ms = _FOLLOW_MS if follow else _GLANCE_MS
        self._fetch_bytes = 1024 * 1024 if follow else 512 * 1024
        self._session = Session(self._connect, _Cursor.close, connection, Right.READ)

    async def read(self, positions: Mapping[Place, int]) -> dict[Place, Fetched]:
        wanted = dict(positions)
        return await self._session.call(lambda cursor: _Cursor.read(cursor, wanted, self._wait_ms), 15)

    async def aclose(self) -> None:
        self._session.drop()

    def _connect(self) -> "_Cursor":
        consumer = self._connection.consumer(
            fetch_max_wait_ms=self._wait_ms,
            max_partition_fetch_bytes=self._fetch_bytes,
            max_poll_records=10_000,
            request_timeout_ms=8_000,
            retry_backoff_ms=min(self._wait_ms, 100),
        )
        return _Cursor(consumer, self._connection)


class _Cursor:
    """Keeps every partition assigned, and pauses the others, since each `assign` costs a metadata call."""

    def __init__(self, consumer: Any, connection: Connection) -> None:
        self._consumer = consumer
        self._connection = connection
        self._partitions: dict[Place, Any] = {}
        self._at: dict[Place, int] = {}
        self._epochs: dict[Place, int] = {}

    def read(self, positions: dict[Place, int], wait_ms: int) -> dict[Place, Fetched]:
        self._aim(positions)
        fetched = self._consumer.poll(timeout_ms=wait_ms)
        batches = {}
        for place, offset in positions.items():
            partition = self._partitions[place]
            records = [Record(r.offset, r.key, r.value or b"") for r in fetched.get(partition, ())]
            # Transaction markers move the position without giving a record.
            position = self._consumer.position(partition, timeout_ms=0)
            reached = records[-1].offset + 1 if position is None and records else position
            self._require_same_leader(place)
            # The client starts again from the beginning when an offset is past the end.
            if reached is not None and (records[0].offset if records else reached) < offset:
                raise UnavailableError(f"Kafka's {place.topic} topic is shorter than it was.")
            if reached is not None and (records or reached != offset):
                self._at[place] = reached
                batches[place] = Fetched(records, reached)
        return batches

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=1_000)

    def _require_same_leader(self, place: Place) -> None:
        """A broker can come back with less than it held, and the client would read on as if it had not."""
        epoch = leader_epoch(self._consumer, self._partitions[place])
        if epoch is not None and self._epochs.setdefault(place, epoch) != epoch:
            raise UnavailableError("A Kafka broker has restarted, or another has taken over from it.")

    def _aim(self, positions: dict[Place, int]) -> None:
        if not positions.keys() <= self._partitions.keys():
            self._partitions |= {place: self._connection.partition(place) for place in positions}
            self._consumer.assign(list(self._partitions.values()))
            self._at = dict.fromkeys(self._partitions, 0)
            for partition in self._partitions.values():
                self._consumer.seek(partition, 0)
        for place, partition in self._partitions.items():
            (self._consumer.resume if place in positions else self._consumer.pause)(partition)
        for place, offset in positions.items():
            if self._at[place] != offset:
                self._consumer.seek(self._partitions[place], offset)
                self._at[place] = offset
