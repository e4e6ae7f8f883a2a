"""The consumer group on `requests`, which decides who owns each shard."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any

import structlog
from kafka import AsyncConsumerRebalanceListener, OffsetAndMetadata
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.errors import AuthorizationError, KafkaError

from waybill.adapters.kafka import internals
from waybill.adapters.kafka.connection import Connection
from waybill.adapters.kafka.rights import Right
from waybill.adapters.kafka.session import Session
from waybill.adapters.kafka.transactor import KafkaTransactor, shard_writer
from waybill.errors import UnavailableError
from waybill.ports import Place
from waybill.schemas import topics

_HANDOVER_S = 90
_JOIN_MS = 8_000
_POLL_S = 0.25
_POLLS_PER_REPORT = 4
_NOT_JOINED = "Kafka has not let this worker into the consumer group yet."

logger = structlog.get_logger()


class KafkaMembership:
    """The member fetches nothing: each shard reads its own, from its checkpoint."""

    def __init__(
        self, connection: Connection, worker: str, assign: Callable[[frozenset[int]], Awaitable[None]]
    ) -> None:
        self.fault = "Joining the consumer group."
        self._connection = connection
        self._worker = worker
        self._assign = assign
        self._loop = asyncio.get_running_loop()
        self._progress: dict[int, int] = {}
        self._newest: Any = None
        self._session = Session(self._connect, lambda c: c.close(timeout_ms=2_000), connection, Right.READ)
        self._failure: asyncio.Future[BaseException] = self._loop.create_future()
        self._polling = asyncio.create_task(self._poll())
        self._polling.add_done_callback(self._ended)

    async def watch(self) -> None:
        raise await asyncio.shield(self._failure)

    async def fence(self, shard: int) -> KafkaTransactor:
        if not await self._session.call(partial(self._confirm, shard), _HANDOVER_S):
            raise UnavailableError(f"The consumer group has not confirmed that shard {shard} is ours.")
        return await KafkaTransactor.fenced(self._connection, shard_writer(shard))

    def progress(self, shard: int, offset: int) -> None:
        self._progress[shard] = offset

    async def last_progress(self, shard: int) -> int:
        def ask(consumer: Any) -> int:
            return consumer.committed(self._partition(shard), timeout_ms=5_000) or 0

        return await self._session.call(ask, _HANDOVER_S)

    async def leave(self) -> None:
        self._polling.cancel()
        with suppress(UnavailableError):  # only lag tools read it
            await self._report()
        await self._session.aclose(3)

    async def _poll(self) -> None:
        while True:
            try:
                for _ in range(_POLLS_PER_REPORT):
                    joined = await self._session.call(self._keep_seat, _HANDOVER_S)
                    self._note("" if joined else _NOT_JOINED)
                    await asyncio.sleep(_POLL_S)
                await self._report()
            except UnavailableError as error:
                self._note(str(error))
                await self._assign(frozenset())
                await asyncio.sleep(0.5)

    def _note(self, fault: str) -> None:
        if fault and fault != self.fault:
            logger.warning("group_unavailable", cause=fault)
        self.fault = fault

    def _ended(self, work: asyncio.Future[None]) -> None:
        if not work.cancelled() and (error := work.exception()) and not self._failure.done():
            self._failure.set_result(error)

    async def _report(self) -> None:
        progress, self._progress = self._progress, {}
        if progress:
            await self._session.call(partial(self._commit, progress), 5)

    def _keep_seat(self, consumer: Any) -> bool:
        owned = consumer.assignment()
        if not owned:  # without this, a new leader would first share out no partitions
            consumer.partitions_for_topic(min(consumer.subscription()))
        elif internals.heartbeat_failed(consumer):
            self._confirm(min(owned).partition, consumer)  # a commit says why
        return internals.poll_group(consumer, _JOIN_MS)

    def _confirm(self, shard: int, consumer: Any) -> bool:
        """Only a present member can commit, and a worker that was frozen may not know that it is none."""
        partition = self._partition(shard)
        try:
            return self._commit({shard: consumer.committed(partition, timeout_ms=2_000) or 0}, consumer)
        except AuthorizationError:
            raise
        except KafkaError:
            return False

    def _commit(self, progress: dict[int, int], consumer: Any) -> bool:
        offsets = {
            partition: OffsetAndMetadata(offset, "", -1)
            for shard, offset in progress.items()
            if (partition := self._partition(shard)) in consumer.assignment()
        }
        try:
            consumer.commit(offsets, timeout_ms=2_000)
        except AuthorizationError:
            raise
        except KafkaError:  # the group has moved on, which the next poll finds
            return False
        return bool(offsets)

    def _partition(self, shard: int) -> Any:
        return self._connection.partition(Place(topics.REQUESTS, shard))

    def _connect(self) -> Any:
        assignor = CooperativeStickyAssignor()
        consumer = self._connection.consumer(
            group_id=self._connection.group,
            client_id=self._worker,
            partition_assignment_strategy=[assignor],
            session_timeout_ms=6_000,  # the least that a cluster allows as it ships
            heartbeat_interval_ms=750,
            max_poll_interval_ms=_HANDOVER_S * 1_000,
            request_timeout_ms=8_000,
        )
        self._newest = consumer
        listener = _Listener(consumer, assignor, partial(self._assign_for, consumer), self._loop)
        consumer.subscribe([self._connection.name(topics.REQUESTS)], listener=listener)
        return consumer

    async def _assign_for(self, consumer: Any, shards: frozenset[int]) -> None:
        """One that was dropped gives up its shards as it closes, which can be after the next has them."""
        if consumer is self._newest:
            assigning = asyncio.ensure_future(self._assign(shards))
            assigning.add_done_callback(self._ended)  # kafka-python would drop its error
            await assigning


class _Listener(AsyncConsumerRebalanceListener):  # type: ignore[misc]
    """Runs on kafka-python's own loop, which must go on sending heartbeats while a shard winds down."""

    def __init__(
        self,
        consumer: Any,
        assignor: Any,
        assign: Callable[[frozenset[int]], Awaitable[None]],
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        self._consumer = consumer
        self._assignor = assignor
        self._assign = assign
        self._loop = loop
        self._owned: frozenset[int] = frozenset()

    async def on_partitions_assigned(self, assigned: Collection[Any]) -> None:
        await self._own(self._owned | {partition.partition for partition in assigned})

    async def on_partitions_revoked(self, revoked: Collection[Any]) -> None:
        await self._own(self._owned - {partition.partition for partition in revoked})

    async def on_partitions_lost(self, lost: Collection[Any]) -> None:
        self._assignor.member_assignment = None  # or it would claim them again when it rejoins
        await self.on_partitions_revoked(lost)

    async def _own(self, shards: frozenset[int]) -> None:
        async def assign() -> None:
            await self._assign(shards)

        self._owned = shards
        await internals.wait_in_listener(
            self._consumer, asyncio.run_coroutine_threadsafe(assign(), self._loop)
        )
