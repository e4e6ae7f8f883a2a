"""Produce requests for writes that are already gathered, on kafka-python's network layer.

`KafkaProducer` spends 30 microseconds a record on gathering, locks and futures, which is a third of all
that intake does. These writes are not idempotent: a retry can repeat one, and every reader allows for it.
"""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from kafka.errors import LeaderNotAvailableError, RetriableError, TopicAuthorizationFailedError, for_code
from kafka.net.compat import KafkaNetClient
from kafka.protocol.producer import ProduceRequest
from kafka.record.default_records import DefaultRecordBatchBuilder

from waybill.adapters.kafka.connection import Connection
from waybill.ports import Place, Write

_BATCH_BYTES = 512 * 1024
_REQUEST_MS = 3_000
_RETRY_S = 0.02
_ALL_REPLICAS = -1

Batches = dict[Any, deque[bytearray]]
"""For each partition, its record batches in order."""


def batches_of(writes: Iterable[Write], connection: Connection) -> Batches:
    by_place: dict[tuple[str, int], list[Write]] = defaultdict(list)
    for write in writes:
        by_place[write[:2]].append(write)
    return {connection.partition(Place(*place)): _built(group) for place, group in by_place.items()}


def _built(writes: list[Write]) -> deque[bytearray]:
    now, built = time.time_ns() // 1_000_000, deque[bytearray]()
    builder, count = _builder(), 0
    for _, _, value, key in writes:
        if builder.append(count, now, key, value, ()) is None:
            built.append(builder.build())
            builder, count = _builder(), 0
            builder.append(count, now, key, value, ())  # a batch's first record fits whatever its size
        count += 1
    built.append(builder.build())
    return built


def _builder() -> Any:
    return DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, _BATCH_BYTES)


class Producing:
    """But for `start`, its methods run on kafka-python's own thread and loop."""

    def __init__(self, connection: Connection) -> None:
        self._client = KafkaNetClient(**connection.options(), allow_auto_create_topics=False, metrics=None)
        self._manager, self._net = self._client._manager, self._client._net
        self._net.start()
        try:
            self._manager.bootstrap(_REQUEST_MS)
        except BaseException:
            self.close()
            raise

    def start(self, batches: Batches, seconds: float, done: Callable[[Exception | None], None]) -> None:
        async def run() -> None:
            try:
                await self._produce(batches, time.monotonic() + seconds)
            except Exception as error:
                done(error)
            else:
                done(None)

        self._net.call_soon_threadsafe(run)

    def close(self) -> None:
        self._client.close()

    async def _produce(self, batches: Batches, deadline: float) -> None:
        while any(batches.values()):
            try:
                await self._send_next(batches)
            except RetriableError:
                if hidden := self._manager.cluster.unauthorized_topics & {p.topic for p in batches}:
                    raise TopicAuthorizationFailedError(hidden) from None
                if time.monotonic() > deadline:
                    raise
                for partition in batches:
                    self._manager.cluster.add_topic(partition.topic)
                with suppress(RetriableError, TopicAuthorizationFailedError):  # the next try meets it
                    await self._manager.wait_for(self._manager.cluster.request_update(), 500)
                await self._net.sleep(_RETRY_S)

    async def _send_next(self, batches: Batches) -> None:
        """One batch for each partition. Those that are acknowledged are taken off, even if others fail."""
        by_leader: dict[int | None, list[Any]] = defaultdict(list)
        for partition in filter(batches.get, batches):
            by_leader[self._manager.cluster.leader_for_partition(partition)].append(partition)
        if None in by_leader or -1 in by_leader:
            raise LeaderNotAvailableError
        sent = [
            (partitions, self._manager.send(_request(partitions, batches), leader, _REQUEST_MS))
            for leader, partitions in by_leader.items()
        ]
        errors: list[Exception] = []
        for partitions, future in sent:
            try:
                response = await future
            except RetriableError as error:
                errors.append(error)
                continue
            codes = {
                (t.name, p.index): p.error_code for t in response.responses for p in t.partition_responses
            }
            for partition in partitions:
                if codes[partition]:
                    errors.append(for_code(codes[partition])(partition.topic))
                else:
                    batches[partition].popleft()
        if errors:
            raise errors[0]


def _request(partitions: list[Any], batches: Batches) -> Any:
    topic = ProduceRequest.TopicProduceData
    by_topic = defaultdict(list)
    for partition in partitions:
        records = bytes(batches[partition][0])
        by_topic[partition.topic].append(
            topic.PartitionProduceData(index=partition.partition, records=records)
        )
    return ProduceRequest(
        transactional_id=None,
        acks=_ALL_REPLICAS,
        timeout_ms=_REQUEST_MS,
        topic_data=[topic(name=name, partition_data=data) for name, data in by_topic.items()],
        min_version=3,
        max_version=9,
    )
