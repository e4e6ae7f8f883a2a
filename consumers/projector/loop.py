"""Keeps the audit store up with the log.

Its positions are kept in the store, and written after the rows that they cover. So a crash can repeat
events, which is harmless, but never skip one, and an empty store fills itself again.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import NoReturn

import msgspec
import structlog

from waybill.consumers.projector.log_recovery import LogDamage
from waybill.consumers.projector.positions import Pass
from waybill.consumers.projector.rows import RowWriter
from waybill.cursor import Cursor
from waybill.errors import SettingsError, UnavailableError, WaybillError
from waybill.ports import Clock, Log, Place, Reader
from waybill.schemas import topics
from waybill.schemas.clickhouse import Store, Workload, query

TURN_MS = 700
"""An insert costs as much as thousands of events, so turns are as rare as "within a second" allows."""

_logger = structlog.get_logger()


class RebuildProgress(msgspec.Struct, frozen=True):
    """In offsets of `events` and `control`."""

    done: int
    total: int


def log_places(shards: int) -> list[Place]:
    return [Place(topics.CONTROL, 0), *(Place(topics.EVENTS, shard) for shard in range(shards))]


def request_places(shards: int) -> list[Place]:
    return [Place(topics.REQUESTS, shard) for shard in range(shards)]


async def saved_cursors(store: Store, workload: Workload) -> tuple[int, dict[Place, Cursor]]:
    """With the serial number of the mark that holds them."""
    for mark in await store.rows(workload, query("read_mark"), {"name": "projector"}):
        cursors = msgspec.json.decode(mark["document"], type=list[Cursor])
        return mark["serial"], {cursor.place: cursor for cursor in cursors}
    return 0, {}


class Projector:
    """The log's topics must have been prepared."""

    def __init__(self, log: Log, store: Store, clock: Clock, turn_ms: int = TURN_MS) -> None:
        self._log = log
        self._store = store
        self._clock = clock
        self._turn_ms = turn_ms
        self.fault = "The projector is starting."
        """Why it is not following the log, or empty while it is."""

    async def run(self) -> NoReturn:
        """Until it is cancelled, through any outage. Raises `SettingsError` if the schema is too new."""
        while True:
            try:
                async with (
                    aclosing(self._log.reader()) as reader,
                    aclosing(self._log.reader(follow=True)) as waiter,
                ):
                    await self._follow(reader, waiter)
            except SettingsError as error:
                self.fault = str(error)
                raise
            except WaybillError as error:
                self.stalled(error)
                await asyncio.sleep(self._turn_ms / 1000)

    def stalled(self, error: WaybillError) -> None:
        if self.fault != str(error):
            _logger.warning("projector_stalled", cause=str(error))
        self.fault = str(error)

    async def _follow(self, reader: Reader, waiter: Reader) -> NoReturn:
        """Every outage leads back here, so each is followed by a search for what the log has lost."""
        places = log_places(self._log.shards) + request_places(self._log.shards)
        serial, saved = await saved_cursors(self._store, "write")
        writer = await RowWriter.open(self._store, self._clock)
        work = Pass(reader, self._store, writer, serial)
        await work.resume(saved, await self._log.bounds(places))
        damage, earlier = LogDamage(self._log, self._store, self._clock), writer.batch
        while not await self._turn(work):
            pass
        await damage.put_back_control()
        cut = {shard: at for shard, at in work.rewinds().items() if await damage.report_events(shard, at)}
        parking = asyncio.create_task(damage.park_lost_forms(earlier, cut, self._until_projected))
        try:
            while not parking.done():
                await self._turn(work, waiter)
        finally:
            parking.cancel()
        parking.result()
        await work.forget_rewinds()
        while True:
            await self._turn(work, waiter)

    async def _turn(self, work: Pass, waiter: Reader | None = None) -> bool:
        """True if it caught up. With a `waiter`, it then waits at the broker for more."""
        began, before = self._clock.elapsed(), dict(work.cursors)
        bounds = await self._log.bounds(before)
        if shorter := [place.topic for place, bound in bounds.items() if bound.end < before[place].offset]:
            raise UnavailableError(f"Kafka's {shorter[0]} topic is shorter than it was.")
        overdue = work.overdue(began, bounds)
        # Only once `events` is read to its end is it known which requests are not admitted.
        caught_up = await work.project_log(bounds) and await work.project_waiting(overdue)
        if work.cursors != before:
            await work.save()
        self.fault = ""
        if waiter and caught_up:
            await asyncio.sleep((began + self._turn_ms - self._clock.elapsed()) / 1000)
        if waiter and all(before[place].offset >= bound.end for place, bound in bounds.items()):
            # Nothing was new, and waiting at the broker costs less than asking it every turn.
            await waiter.read({place: cursor.offset for place, cursor in work.cursors.items()})
        return caught_up

    async def _until_projected(self) -> None:
        bounds = await self._log.bounds(log_places(self._log.shards))
        while True:
            _, saved = await saved_cursors(self._store, "lookup")
            if all(saved.get(place, Cursor(place)).offset >= end for place, (_, end) in bounds.items()):
                return
            await asyncio.sleep(self._turn_ms / 1000)


async def rebuild(log: Log, store: Store, clock: Clock) -> AsyncIterator[RebuildProgress]:
    """Writes every row afresh, then deletes those that it did not write, unless the log has lost them.

    Queries and the projector go on meanwhile, and stopping part way leaves the store as right as it was.
    """
    await store.restore_schema()
    _, saved = await saved_cursors(store, "write")
    writer, damage = await RowWriter.open(store, clock), LogDamage(log, store, clock)
    stale, followed = writer.batch, log_places(log.shards)
    bounds = await log.bounds(followed + request_places(log.shards))
    total = sum(bounds[place].end for place in followed)
    async with aclosing(log.reader()) as reader:
        work = Pass(reader, store, writer)
        await work.resume({}, bounds)
        while not await work.project_log(bounds):
            yield RebuildProgress(sum(work.cursors[place].offset for place in followed), total)
        while not await work.project_waiting(bounds):
            yield RebuildProgress(total, total)
        doubted = await work.shards_changed_since(saved, bounds)
    if not any([await damage.report_events(shard, stale) for shard in doubted]):
        await _drop_rows(store, stale, await damage.restored_at())
    await store.execute(query("next_generation"))
    yield RebuildProgress(total, total)


async def _drop_rows(store: Store, last_batch: int, restored_at: int) -> None:
    """A form that waits is kept too: if the log has lost it, the projector will have it parked."""
    [lost] = await store.rows("scan", query("events_last_lost"))
    only_copy = f"batch <= {lost['at']}"
    waiting = f"{only_copy} OR standing = 'waiting' AND batch > {restored_at}"
    for table, kept in {
        "event_rows": waiting,
        "notice_rows": only_copy,
        "definition_rows": only_copy,
    }.items():
        await store.execute(query("drop_older", table=table, batch=str(last_batch), kept=kept))
    while unfinished := await store.rows("scan", query("unfinished_drops")):
        if failure := max(row["failure"] for row in unfinished):
            raise UnavailableError(f"ClickHouse could not delete the old rows: {failure}")
        await asyncio.sleep(0.1)
