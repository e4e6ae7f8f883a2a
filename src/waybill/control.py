"""Keeping a `Board` up to date from the `control` topic, and adding to it."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import aclosing, suppress

from waybill.domain.control import FORMAT_VERSION, Board, Entry, Format, QueueDefinition, subject_of
from waybill.domain.events import Event
from waybill.errors import SettingsError, UnavailableError
from waybill.journal import event_writes, scan
from waybill.ports import Log, Place, Record, Write
from waybill.schemas import codec, topics

PLACE = Place(topics.CONTROL, 0)


class Control:
    def __init__(self, log: Log) -> None:
        self.board = Board()
        self._log = log
        self._offset = 0

    async def open(self, wanted: Iterable[Entry] = ()) -> None:
        """What every role does first, and again when its settings change: checks the format, makes the
        topics, and publishes those of its definitions and revisions that the log lacks."""
        await self._log.prepare([topics.CONTROL])
        await self.catch_up()
        missing = [entry for entry in (Format(FORMAT_VERSION), *wanted) if not self.board.has(entry)]
        # A queue's topics exist before any worker can hear of the queue.
        queues = [entry.name for entry in missing if isinstance(entry, QueueDefinition)]
        await self._log.prepare(topics.everything({*self.board.queues, *queues}))
        if missing:
            await self.publish(missing)
            await self.catch_up()

    async def catch_up(self) -> None:
        """Reads to the present end. Refuses a log that a newer Waybill has written."""
        end = (await self._log.bounds([PLACE]))[PLACE].end
        if self._offset < end:
            async with aclosing(self._log.reader()) as reader:
                async for records in scan(reader, PLACE, self._offset, end):
                    self._apply(records)
            self._offset = max(self._offset, end)
        self._refuse_newer()

    async def follow(self, changed: Callable[[], None] = lambda: None) -> None:
        """Runs until it is cancelled, through any outage."""
        async with aclosing(self._log.reader(follow=True)) as reader:
            while True:
                try:
                    batch = (await reader.read({PLACE: self._offset})).get(PLACE)
                except UnavailableError:
                    await asyncio.sleep(0.5)
                    continue
                if batch:
                    self._apply(batch.records)
                    self._offset = max(self._offset, batch.next_offset)
                    changed()

    async def publish(self, entries: Iterable[Entry], notices: Iterable[Event] = ()) -> None:
        """Never inside a transaction, where a dead writer would hide every later pause."""
        await self._log.append([*event_writes(notices, 0), *map(_write, entries)])

    def _apply(self, records: list[Record]) -> None:
        for record in records:
            if record.offset >= self._offset:
                self._offset = record.offset + 1
                with suppress(codec.UndecodableError):  # the projector counts these
                    self.board.apply(codec.decode_entry(record.value))
        self._refuse_newer()

    def _refuse_newer(self) -> None:
        if self.board.format > FORMAT_VERSION:
            raise SettingsError(
                f"These topics hold format {self.board.format}, and this Waybill reads format "
                f"{FORMAT_VERSION} at most. Nothing was changed. Upgrade Waybill."
            )


def _write(entry: Entry) -> Write:
    key = f"{type(entry).__name__}/{subject_of(entry)}"
    return Write(*PLACE, codec.encode(entry), key.encode())
