"""Keeps the audit store up with the log.

Its positions are kept in the store, and written after the rows that they cover. So a crash can repeat
events, which is harmless, but never skip one, and an empty store fills itself again.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing
from typing import NoReturn
from zlib import crc32

import msgspec
import structlog

from waybill.consumers.projector_avro import without_content
from waybill.consumers.projector_rows import RowWriter
from waybill.errors import SettingsError, UnavailableError, WaybillError
from waybill.journal import read_next
from waybill.ports import Bounds, Clock, Log, Place, Reader, Record
from waybill.schemas import topics
from waybill.schemas.clickhouse import Lane, Store, query

TURN_MS = 700
"""An insert costs as much as thousands of events, so turns are as rare as "within a second" allows."""

_ADMISSION_MS = 1_000  # a form that no worker has admitted in this time is projected from `requests`
_TURN_BYTES = {topics.EVENTS: 12_000_000, topics.CONTROL: 4_000_000, topics.REQUESTS: 3_000_000}
_CONTENT_SHARE = 20
"""A request's content is dropped as it is read, and takes this much less of a turn than a byte that is kept."""

_logger = structlog.get_logger()


class Cursor(msgspec.Struct, frozen=True, array_like=True):
    """The next offset to read, and the last record read, by which the same log is known again."""

    place: Place
    offset: int = 0
    last_offset: int = -1
    last_checksum: int = 0


class Progress(msgspec.Struct, frozen=True):
    """In offsets of `events` and `control`."""

    done: int
    total: int


def log_places(shards: int) -> list[Place]:
    return [Place(topics.CONTROL, 0), *(Place(topics.EVENTS, shard) for shard in range(shards))]


def request_places(shards: int) -> list[Place]:
    return [Place(topics.REQUESTS, shard) for shard in range(shards)]


async def saved_cursors(store: Store, lane: Lane) -> tuple[int, dict[Place, Cursor]]:
    """With the serial number of the mark that holds them."""
    for mark in await store.rows(lane, query("read_mark"), {"name": "projector"}):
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
                    aclosing(self._log.reader(follow=True)) as bell,
                ):
                    await self._follow(reader, bell)
            except SettingsError as error:
                self.fault = str(error)
                raise
            except WaybillError as error:
                if self.fault != str(error):
                    _logger.warning("projector_stalled", cause=str(error))
                self.fault = str(error)
                await asyncio.sleep(self._turn_ms / 1000)

    async def _follow(self, reader: Reader, bell: Reader) -> NoReturn:
        places = log_places(self._log.shards) + request_places(self._log.shards)
        serial, saved = await saved_cursors(self._store, "write")
        if not await _is_same_log(reader, saved, await self._log.bounds(places)):
            _logger.warning("projector_rewound", cause="The log is not the one that was projected.")
            saved = {}
        work = _Pass(reader, self._store, await RowWriter.open(self._store, self._clock), places, saved)
        seen: deque[tuple[int, dict[Place, Bounds]]] = deque()
        overdue: dict[Place, Bounds] = {}
        while True:
            began, before = self._clock.elapsed(), dict(work.cursors)
            bounds = await self._log.bounds(places)
            seen.append((began, bounds))
            while began - seen[0][0] >= _ADMISSION_MS:
                overdue = seen.popleft()[1]
            # Only once `events` is read to its end is it known which requests are not admitted.
            caught_up = await work.project_log(bounds) and await work.project_waiting(overdue)
            if work.cursors != before:
                serial = await work.save(serial)
            self.fault = ""
            if caught_up:
                await asyncio.sleep((began + self._turn_ms - self._clock.elapsed()) / 1000)
            if all(before[place].offset >= bound.end for place, bound in bounds.items()):
                # Nothing was new, and waiting at the broker costs less than asking it every turn.
                await bell.read({place: cursor.offset for place, cursor in work.cursors.items()})


async def rebuild(log: Log, store: Store, clock: Clock) -> AsyncIterator[Progress]:
    """Writes every row afresh, then deletes those that it did not write.

    Queries and the projector go on meanwhile, and stopping part way leaves the store as right as it was.
    """
    await store.restore_schema()
    writer = await RowWriter.open(store, clock)
    stale, followed = writer.batch, log_places(log.shards)
    places = followed + request_places(log.shards)
    bounds = await log.bounds(places)
    total = sum(bounds[place].end for place in followed)
    async with aclosing(log.reader()) as reader:
        work = _Pass(reader, store, writer, places, {})
        while not await work.project_log(bounds):
            yield Progress(sum(work.cursors[place].offset for place in followed), total)
        while not await work.project_waiting(bounds):
            yield Progress(total, total)
    await _drop_rows(store, stale)
    yield Progress(total, total)


async def _drop_rows(store: Store, last_batch: int) -> None:
    for table in ("event_rows", "notice_rows", "definition_rows"):
        await store.execute(query("drop_older", table=table, batch=str(last_batch)))
    while unfinished := await store.rows("scan", query("unfinished_drops")):
        if failure := max(row["failure"] for row in unfinished):
            raise UnavailableError(f"ClickHouse could not delete the old rows: {failure}")
        await asyncio.sleep(0.1)
    await store.execute(query("next_generation"))


async def _is_same_log(reader: Reader, saved: Mapping[Place, Cursor], bounds: Mapping[Place, Bounds]) -> bool:
    """After a restore or a move to another cluster, old offsets would skip events."""
    for place, cursor in saved.items():
        if place not in bounds or cursor.offset > bounds[place].end:
            return False
        if place.topic == topics.EVENTS and cursor.last_offset >= bounds[place].start:
            records = (await read_next(reader, place, cursor.last_offset)).records
            if not records or crc32(records[0].value) != cursor.last_checksum:
                return False
    return True


class _Pass:
    """One reading of the log. After an error its cursors are ahead of the store, and it must be dropped."""

    def __init__(
        self,
        reader: Reader,
        store: Store,
        writer: RowWriter,
        places: list[Place],
        saved: Mapping[Place, Cursor],
    ) -> None:
        self._reader = reader
        self._store = store
        self._writer = writer
        self._admissions_seen = writer.batch
        self._admitted: dict[int, int] = {}
        self.cursors = {place: saved.get(place, Cursor(place)) for place in places}

    async def project_log(self, bounds: Mapping[Place, Bounds]) -> bool:
        """One turn's worth. True if that reached the ends."""
        ends = {place: bound.end for place, bound in bounds.items() if place.topic != topics.REQUESTS}
        await self._writer.write_log(await self._read(ends))
        return self._has_reached(ends)

    async def project_waiting(self, bounds: Mapping[Place, Bounds]) -> bool:
        ends = {place: bound.end for place, bound in bounds.items() if place.topic == topics.REQUESTS}
        if not self._has_reached(ends):
            await self._pass_admitted(bounds)
            await self._writer.write_waiting(await self._read(ends))
        return self._has_reached(ends)

    async def save(self, previous: int) -> int:
        serial = self._writer.next_batch()
        document = msgspec.json.encode(list(self.cursors.values())).decode()
        await self._store.execute(
            query("advance_mark"), {"serial": serial, "previous": previous, "document": document}
        )
        return serial

    def _has_reached(self, ends: Mapping[Place, int]) -> bool:
        return all(self.cursors[place].offset >= end for place, end in ends.items())

    async def _pass_admitted(self, bounds: Mapping[Place, Bounds]) -> None:
        """A worker admits in order, so all before the last request that it mentioned are dealt with."""
        rows = await self._store.rows("write", query("admitted"), {"after": self._admissions_seen})
        self._admissions_seen = self._writer.batch
        self._admitted |= {row["shard"]: row["next"] for row in rows}
        for place, (start, end) in bounds.items():
            if place.topic == topics.REQUESTS:
                passed = max(self._admitted.get(place.shard, 0), self._writer.set_aside.get(place.shard, 0))
                self.cursors[place] = Cursor(place, max(self.cursors[place].offset, start, min(passed, end)))

    async def _read(self, ends: Mapping[Place, int]) -> dict[Place, list[Record]]:
        behind = [place for place, end in ends.items() if self.cursors[place].offset < end]
        return {
            place: await self._read_place(place, ends[place], _TURN_BYTES[place.topic] // len(behind))
            for place in behind
        }

    async def _read_place(self, place: Place, end: int, budget: int) -> list[Record]:
        records: list[Record] = []
        cursor = self.cursors[place]
        while cursor.offset < end and budget > 0:
            read, offset = await read_next(self._reader, place, cursor.offset)
            if read:
                cursor = Cursor(place, offset, read[-1].offset, crc32(read[-1].value))
            cursor = msgspec.structs.replace(cursor, offset=offset)
            if place.topic == topics.REQUESTS:
                budget -= _size(read) // _CONTENT_SHARE
                read = without_content(read)
            records += read
            budget -= _size(read)
        self.cursors[place] = cursor
        return [record for record in records if record.value]


def _size(records: list[Record]) -> int:
    return sum([len(record.value) for record in records])
