"""Deletes what a shard has finished with. No topic expires by itself: that would lose a paused backlog."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

import structlog

from waybill.config.retention import requests_kept_ms
from waybill.consumers.live_config import LiveConfig
from waybill.consumers.shard.queues import PartitionQueues
from waybill.consumers.shard.repeats import KEYED_WINDOW_MS, Repeats
from waybill.consumers.shard.transaction import PendingTransaction
from waybill.errors import UnavailableError
from waybill.journal import scan
from waybill.ports import Bounds, Log, Place
from waybill.schemas import topics
from waybill.shard_state.checkpoints import Saved

_TRIM_EVERY_MS = 60_000
_RETRY_MS = 10_000
_REPEATS_KEPT_MS = KEYED_WINDOW_MS + 3_600_000
_FAILURES_SHOWN = 2
"""One failure may be a broker's restart, which is reported already."""

logger = structlog.get_logger()


class Trimmer:
    def __init__(
        self,
        config: LiveConfig,
        transaction: PendingTransaction,
        partitions: PartitionQueues,
        repeats: Repeats,
        filled_at: int,
        log: Log,
    ) -> None:
        self.filled_at = filled_at
        self.fault = ""
        """Why nothing is being deleted."""
        self._config = config
        self._transaction = transaction
        self._partitions = partitions
        self._repeats = repeats
        self._log = log

    @property
    def _interval_ms(self) -> int:
        return self._config.setup.settings.kafka.segment_age // 2

    async def run(self) -> None:
        """Bytes leave the disk only with their file, and Kafka closes a file only on a write."""
        now = self._transaction.time.now()
        if abs(now - self.filled_at) >= self._interval_ms:
            for topic in (topics.REQUESTS, topics.REPEATS, topics.UNREADABLE, *self._partitions.by_topic):
                self._transaction.fill(topic)
            self.filled_at = now
        await self._partitions.by_topic[topics.PARKED].head()  # passes over the fillers before it

    async def trim(self, committed: Callable[[], Saved | None]) -> None:
        """Runs beside the shard's steps, and goes only by what has been committed."""
        failures = 0
        while True:
            await asyncio.sleep(min(_RETRY_MS if failures else _TRIM_EVERY_MS, self._interval_ms) / 1_000)
            try:
                if saved := committed():
                    await self._trim(saved)
                    failures, self.fault = 0, ""
            except UnavailableError as error:
                if (failures := failures + 1) >= _FAILURES_SHOWN:
                    self._report(f"Finished, expired and erased content is not being deleted. {error}")

    def _report(self, fault: str) -> None:
        if fault != self.fault:
            logger.error("trim_failed", shard=self._transaction.shard, cause=fault)
        self.fault = fault

    async def _trim(self, saved: Saved) -> None:
        log, shard, now = self._log, self._transaction.shard, self._transaction.time.now()
        requests, repeats, unreadable = (
            Place(t, shard) for t in (topics.REQUESTS, topics.REPEATS, topics.UNREADABLE)
        )
        before = {
            Place(topic, shard): position.offset for topic, position in saved.checkpoint.positions.items()
        }
        admitted_to = before[requests]
        before[Place(topics.OUTBOX, shard)] = min([saved.offset, *saved.envelope_offsets])
        before[requests] = min(admitted_to, await self._stored_to(requests, now))
        # A repeat that has waited long to be admitted must still find its first.
        if admitted_to >= await log.offset_at(requests, now - _REPEATS_KEPT_MS + KEYED_WINDOW_MS):
            before[repeats] = await log.offset_at(repeats, now - _REPEATS_KEPT_MS)
        bounds = await log.bounds([*before, unreadable])
        before[unreadable] = await self._first_retained(unreadable, bounds[unreadable], now)
        before = {place: offset for place, offset in before.items() if offset > bounds[place].start}
        await log.trim(before)
        if repeats in before:
            self._repeats.forget(now - _REPEATS_KEPT_MS)

    async def _stored_to(self, requests: Place, now: int) -> int:
        """A record written after the store's word is not stored, even at an offset that a damaged log has reused."""
        stored = self._config.control_state.content_stored.get(requests.shard)
        if stored is None:
            return 0
        written_by = min(stored.at, now - requests_kept_ms(self._config.setup.settings))
        return min(stored.offset, await self._log.offset_at(requests, written_by))

    async def _first_retained(self, unreadable: Place, span: Bounds, now: int) -> int:
        """Fillers go at once, or they would keep the file of a record that an erasure has trimmed."""
        if span.start < span.end:
            start = await self._log.offset_at(unreadable, now - self._config.setup.settings.content_retention)
            async with aclosing(self._log.reader()) as reader:
                async for records in scan(reader, unreadable, max(start, span.start), span.end):
                    if records:
                        return records[0].offset
        return span.end
