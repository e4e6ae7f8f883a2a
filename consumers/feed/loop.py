"""Follows `events`, and publishes each delivery event once.

Records and positions are committed together, so a `read_committed` reader sees each once, through any crash.
Workers know nothing of the feed: when it is slow or stopped, it only falls behind.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import aclosing
from typing import NamedTuple, NoReturn

import structlog

from waybill.consumers.feed.positions import Positions
from waybill.consumers.feed.transactions import whole_transactions
from waybill.cursor import Cursor
from waybill.domain.events import Notice
from waybill.domain.feed import DeliveryEvent, feed_event, in_order
from waybill.errors import WaybillError
from waybill.ports import Log, Place, Reader, Record, Transactor, Write
from waybill.schemas import codec, topics

_GATHER_S = 0.25
_RETRY_S = 2
_BY_KEY = -1

_logger = structlog.get_logger()


class Outlet(NamedTuple):
    """Where the feed goes."""

    topic: str
    prepare: Callable[[], Awaitable[bytes]]
    """Makes ready to publish, and gives the bytes that each value starts with."""
    fence: Callable[[], Awaitable[Transactor]]
    from_beginning: bool = True


class Feed:
    def __init__(self, log: Log, outlet: Outlet, report: Callable[[str], None]) -> None:
        """`report` is told why it is not publishing, and "" when it is again."""
        self._log = log
        self._outlet = outlet
        self._report = report
        self._fault = ""

    async def run(self) -> NoReturn:
        """Until it is cancelled, through any outage or refusal."""
        while True:
            try:
                await self._session()
            except WaybillError as error:
                self._set_fault(str(error))
                await asyncio.sleep(_RETRY_S)

    def _set_fault(self, cause: str) -> None:
        if cause != self._fault:
            _logger.warning("feed_stalled", cause=cause) if cause else _logger.info("feed_resumed")
            self._report(cause)
        self._fault = cause

    async def _session(self) -> NoReturn:
        header = await self._outlet.prepare()
        async with (
            aclosing(await self._outlet.fence()) as transactor,
            aclosing(self._log.reader()) as reader,
            aclosing(self._log.reader(follow=True)) as waiter,
        ):
            positions = Positions(self._log, transactor, self._outlet.topic)
            await positions.load(reader)
            await self._resume(positions, reader)
            while True:
                behind = await self._catch_up(positions, reader, header)
                self._set_fault("")
                if behind:
                    await asyncio.sleep(_GATHER_S)
                else:
                    await waiter.read({place: cursor.offset for place, cursor in positions.cursors.items()})

    async def _resume(self, positions: Positions, reader: Reader) -> None:
        """After damage or a restore, an old offset would skip events, so that shard is read from its start."""
        saved = dict(positions.cursors)
        bounds = await self._log.bounds([Place(topics.EVENTS, shard) for shard in range(self._log.shards)])
        for place, at in bounds.items():
            if place not in saved:
                offset = at.start if self._outlet.from_beginning else at.end
                positions.cursors[place] = Cursor(place, offset, start=at.start)
            elif not await saved[place].is_valid(reader, at):
                _logger.warning("feed_rewound", shard=place.shard)
                positions.cursors[place] = Cursor(place, at.start, start=at.start)
        if positions.cursors != saved:
            await positions.commit([])

    async def _catch_up(self, positions: Positions, reader: Reader, header: bytes) -> bool:
        """True if there was anything to read. Shard 0 goes last, since it has the feedback on every shard's mail."""
        bounds = await self._log.bounds(positions.cursors)
        behind = [place for place, at in bounds.items() if positions.cursors[place].offset < at.end]
        for place in sorted(behind, reverse=True):
            start = positions.cursors[place].offset
            async for piece in whole_transactions(reader, place, start, bounds[place].end):
                writes = await asyncio.to_thread(self._writes, place, piece.records, positions, header)
                positions.cursors[place] = positions.cursors[place].after(piece)
                await positions.commit(writes)
                self._set_fault("")
        return bool(behind)

    def _writes(
        self, place: Place, records: list[Record], positions: Positions, header: bytes
    ) -> list[Write]:
        return [
            Write(
                self._outlet.topic,
                _BY_KEY,
                header + codec.encode(feed_event(event))[codec.HEADER_BYTES :],
                event.delivery_id.encode(),
            )
            for event in in_order(_delivery_events(place, records))
            if positions.is_new(event)
        ]


def _delivery_events(place: Place, records: list[Record]) -> Iterator[DeliveryEvent]:
    for record in records:
        try:
            yield from (event for event in codec.decode_events(record.value) if not isinstance(event, Notice))
        except codec.UndecodableError as error:  # the audit counts it, and raises the alert
            _logger.error("record_not_published", shard=place.shard, offset=record.offset, cause=str(error))
