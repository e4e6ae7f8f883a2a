"""Copies `requests` into the content store, and tells the workers how much of it they may trim."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from zlib import crc32

from msgspec.structs import replace

from waybill.content.segment import Entry, StoredForm
from waybill.content.store import ContentStore
from waybill.control import Control
from waybill.domain.content import Content, Request
from waybill.domain.control import ContentStored
from waybill.journal import read_next, scan
from waybill.ports import Bounds, Clock, Log, Place, Reader, Record
from waybill.schemas import codec, topics
from waybill.shard_state.open_work import kept_work

_REST_PER_WORK = 9
"""Unless someone is waiting, it takes a tenth of a core at most, and leaves the rest to intake and delivery."""
_LONGEST_REST_MS = 1_000


class Archiver:
    """Copying a form twice is harmless, so after a crash it goes on from what it last told the workers.

    Format 1 left erased and expired forms in Kafka. `gone` says which of its forms those are.
    """

    def __init__(
        self,
        store: ContentStore,
        log: Log,
        control: Control,
        clock: Clock,
        gone: Callable[[list[Entry]], Awaitable[set[str]]] | None = None,
    ) -> None:
        self.store = store
        self._gone = gone
        self._log = log
        self._control = control
        self._clock = clock
        self._copied: dict[int, ContentStored] = {}
        self._copying = asyncio.Lock()
        self._waiting = 0

    async def catch_up(self) -> None:
        """Afterwards, every form that was accepted before the call can be read from the store."""
        async with self._turn(hurry=True):
            await self._copy_all()

    async def save(self, *, hurry: bool = False) -> None:
        """The same, and durably."""
        async with self._turn(hurry):
            await self._copy_all()
            await self._flush()

    @asynccontextmanager
    async def _turn(self, hurry: bool) -> AsyncIterator[None]:
        self._waiting += hurry
        try:
            async with self._copying:
                yield
        finally:
            self._waiting -= hurry

    async def _copy_all(self) -> None:
        await self._control.catch_up()
        now = self._clock.now()
        bounds = await self._log.bounds([Place(topics.REQUESTS, shard) for shard in range(self._log.shards)])
        for place, span in bounds.items():
            if place.shard not in self._copied:
                self._copied[place.shard] = await self._saved_progress(place.shard, span)
            if self._copied[place.shard].offset != span.end:
                async with aclosing(self._log.reader()) as reader:
                    await self._copy(reader, place, span, now)

    async def _saved_progress(self, shard: int, span: Bounds) -> ContentStored:
        """Format 1 trimmed `requests` by age alone, so its older open deliveries are only where they wait."""
        if saved := self._control.state.content_stored.get(shard):
            return saved
        if span.start:
            async for batch in kept_work(self._log, shard, topics.work_topics(self._control.state.queues)):
                for member in batch.members:
                    if not (member.erased or member.timer or member.pinned.case_id):
                        request = Request(member.pinned, member.content)
                        await self._add(StoredForm.of(shard, request, codec.encode(request)))
        return _nothing_copied(shard)

    async def _copy(self, reader: Reader, place: Place, span: Bounds, now: int) -> None:
        shard = place.shard
        if not await _is_same_log(reader, place, span, self._copied[shard]):
            self._copied[shard] = _nothing_copied(shard)
        began = self._clock.elapsed()
        async for records in scan(
            reader, place, max(span.start, self._copied[shard].last_offset + 1), span.end
        ):
            forms = [_forms(shard, record) for record in records]
            gone = await self._gone_among([form for some in forms for form in some])
            for record, some in zip(records, forms, strict=True):
                for form in some:
                    await self._add(_emptied(form) if form.entry.id in gone else form)
                self._copied[shard] = ContentStored(
                    shard=shard,
                    offset=record.offset + 1,
                    at=now,
                    last_offset=record.offset,
                    last_checksum=crc32(record.value),
                )
            rest = 0 if self._waiting else (self._clock.elapsed() - began) * _REST_PER_WORK
            await asyncio.sleep(min(rest, _LONGEST_REST_MS) / 1_000)
            began = self._clock.elapsed()
        self._copied[shard] = replace(self._copied[shard], offset=span.end, at=now)

    async def _gone_among(self, forms: list[StoredForm]) -> set[str]:
        header = codec.current(Request).header
        old = [form.entry for form in forms if not form.record.startswith(header)]
        return await self._gone(old) if old and self._gone else set()

    async def _add(self, form: StoredForm) -> None:
        if self.store.is_full:
            await self._flush()
        self.store.add(form)

    async def _flush(self) -> None:
        """The workers are told only of what is durable."""
        await self.store.flush()
        told = self._control.state.content_stored
        if news := [each for shard, each in self._copied.items() if each != told.get(shard)]:
            await self._control.publish(news)
            for each in news:
                self._control.state.apply(each)


def _emptied(form: StoredForm) -> StoredForm:
    """Its entry stays, so that retention finds its uploads and records the deletion."""
    event = codec.decode(form.record, Request).event
    return StoredForm(form.entry, b"", codec.encode(Request(event, Content())))


def _nothing_copied(shard: int) -> ContentStored:
    return ContentStored(shard=shard, offset=0, at=0, last_offset=-1, last_checksum=0)


async def _is_same_log(reader: Reader, place: Place, span: Bounds, copied: ContentStored) -> bool:
    """A damaged or restored log gives the offsets that it lost to new forms."""
    if not span.start <= copied.last_offset < span.end:
        return copied.last_offset < span.start
    records = (await read_next(reader, place, copied.last_offset)).records
    return [(each.offset, crc32(each.value)) for each in records[:1]] == [
        (copied.last_offset, copied.last_checksum)
    ]


def _forms(shard: int, record: Record) -> list[StoredForm]:
    forms = []
    for member in codec.split_requests([record]):
        with suppress(codec.UndecodableError):  # the shard's owner sets it aside, and raises an alert
            if not (request := codec.decode(member.value, Request)).lost:
                forms.append(StoredForm.of(shard, request, member.value))
    return forms
