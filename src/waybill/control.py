"""Keeping a `ControlState` up to date from the `control` topic, and adding to it."""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import aclosing

import structlog

from waybill.cursor import Cursor
from waybill.domain.control import FORMAT_VERSION, ControlState, Entry, Format, QueueDefinition, subject_of
from waybill.domain.events import Event, LogDamaged
from waybill.domain.lasting import is_newer, lasting_entries
from waybill.errors import SettingsError, UnavailableError
from waybill.journal import event_writes, read_next
from waybill.ports import Fetched, Log, Place, Reader, Record, Write
from waybill.schemas import codec, topics

PLACE = Place(topics.CONTROL, 0)

logger = structlog.get_logger()


class Control:
    def __init__(self, log: Log) -> None:
        self.state = ControlState()
        self.fault = ""
        """Why `follow` is not hearing of pauses and holds just now, or empty."""
        self._log = log
        self._cursor = Cursor(PLACE)
        self._unknown: set[bytes | None] = set()  # keys whose latest entry is in a schema that is not known

    async def open(self, wanted: Iterable[Entry] = ()) -> None:
        """What every role does first, and again when its settings change: checks the format, makes the
        topics, and publishes those of its definitions and revisions that the log lacks."""
        await self._log.prepare([topics.CONTROL])
        await self.catch_up()
        if 0 < self.state.format < FORMAT_VERSION:
            await self._require_no_workers()
        missing = [entry for entry in (Format(FORMAT_VERSION), *wanted) if not self.state.has(entry)]
        # A queue's topics exist before any worker can hear of the queue.
        queues = [entry.name for entry in missing if isinstance(entry, QueueDefinition)]
        await self._log.prepare(topics.everything({*self.state.queues, *queues}))
        if missing:
            await self.publish(missing)
            await self.catch_up()

    async def catch_up(self) -> None:
        """Reads to the present end. Refuses a log that a newer Waybill has written."""
        cursor = self._cursor
        bounds = (await self._log.bounds([PLACE]))[PLACE]
        if cursor.offset != bounds.end or self.fault:
            async with aclosing(self._log.reader()) as reader:
                if await cursor.is_valid(reader, bounds):
                    await self._read(reader, bounds.end)
                else:
                    await self._read_again()
        self._refuse_newer()

    async def follow(self, changed: Callable[[], None] = lambda: None) -> None:
        """Runs until it is cancelled, through any outage."""
        async with aclosing(self._log.reader(follow=True)) as reader:
            while True:
                try:
                    await self._follow_once(reader, changed)
                except UnavailableError as error:
                    if self.fault != str(error):
                        logger.warning("control_unread", cause=str(error))
                    self.fault = str(error)
                    await asyncio.sleep(0.5)

    async def publish(self, entries: Iterable[Entry], notices: Iterable[Event] = ()) -> None:
        """Never inside a transaction, where a dead writer would hide every later pause."""
        await self._log.append([*event_writes(notices, 0), *map(_write, entries)])

    async def put_back(self, entries: Iterable[Entry], now: int) -> None:
        """Publishes again any of these that the log once held and has lost. Catch up first."""
        if lost := [entry for entry in entries if is_newer(entry, self.state)]:
            notice = LogDamaged(at=now, shard=0, topics=(topics.CONTROL,), recovered=len(lost), lost=0)
            await self.publish(lost, [notice])
            logger.error("control_put_back", entries=[_key(entry) for entry in lost])
            for entry in lost:
                self.state.apply(entry)

    async def _require_no_workers(self) -> None:
        """A worker of the earlier version would set aside as unreadable the first forms in the new format."""
        if workers := sorted({*(await self._log.owners()).values()}):
            raise UnavailableError(
                f"Workers of an earlier Waybill are still running: {', '.join(workers)}. Stop them, and "
                f"these topics go from format {self.state.format} to {FORMAT_VERSION}."
            )

    async def _follow_once(self, reader: Reader, changed: Callable[[], None]) -> None:
        if self.fault:  # the broker may have come back with less than it held
            await self.catch_up()
            self.fault = ""
            changed()
        state = self.state
        if (batch := (await reader.read({PLACE: self._cursor.offset})).get(PLACE)) and state is self.state:
            self._apply(batch)
            self._refuse_newer()
            changed()

    async def _read(self, reader: Reader, end: int) -> None:
        state = self.state
        while self._cursor.offset < end:
            batch = await read_next(reader, PLACE, self._cursor.offset)
            if state is not self.state:  # another task has read it all again meanwhile
                return
            self._apply(batch)

    async def _read_again(self) -> None:
        """The old state stays in force until the new one has all that it had, so no pause lapses."""
        fresh = Control(self._log)
        await fresh.catch_up()
        await fresh.put_back(lasting_entries(self.state), time.time_ns() // 1_000_000)
        self.state, self._cursor, self._unknown = fresh.state, fresh._cursor, fresh._unknown

    def _apply(self, batch: Fetched) -> None:
        """Other tasks read too, so part of it may have been applied."""
        for record in batch.records:
            if record.offset >= self._cursor.offset:
                self._apply_record(record)
        if batch.next_offset > self._cursor.offset:
            self._cursor = self._cursor.after(batch)

    def _apply_record(self, record: Record) -> None:
        self._unknown.discard(record.key)
        try:
            self.state.apply(codec.decode_entry(record.value))
        except codec.UnknownSchemaError:
            self._unknown.add(record.key)
        except codec.UndecodableError:
            pass  # the projector logs and counts it, which raises an alert

    def _refuse_newer(self) -> None:
        refuse_newer(self.state.format)
        if self._unknown:
            key = min(key or b"" for key in self._unknown).decode(errors="replace")
            raise SettingsError(
                f"The control topic's entry {key[:100]!r} has a schema that this Waybill does not know, so "
                "a newer one may have written it. Nothing was changed. Upgrade Waybill."
            )


def refuse_newer(version: int) -> None:
    if version > FORMAT_VERSION:
        raise SettingsError(
            f"These topics hold format {version}, and this Waybill reads format "
            f"{FORMAT_VERSION} at most. Nothing was changed. Upgrade Waybill."
        )


def _key(entry: Entry) -> str:
    return f"{type(entry).__name__}/{subject_of(entry)}"


def _write(entry: Entry) -> Write:
    return Write(*PLACE, codec.encode(entry), _key(entry).encode())
