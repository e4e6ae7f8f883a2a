"""Finding what visitors wrote. It is never in the audit, so it is read from Kafka."""

from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing, suppress
from datetime import datetime
from typing import NamedTuple

from waybill.admin.desk import Desk
from waybill.audit.wording import milliseconds
from waybill.domain.content import Content, Request
from waybill.domain.events import DeliveryRequested, Reason, State
from waybill.domain.form_reading import written_from
from waybill.domain.headers import parse_mailbox, visible
from waybill.errors import SettingsError
from waybill.journal import read_next, scan
from waybill.ports import Log, Place, Record
from waybill.schemas import codec, topics
from waybill.schemas.clickhouse import Row
from waybill.shard_state.checkpoints import last_checkpoint
from waybill.shard_state.open_work import kept_work

_KEPT_BYTES = 4 * 1024 * 1024
_LOWER_CASE = bytes(range(256)).lower()
_NOT_ASCII = bytes(range(128, 256))
"""Left out of a search for a clue, since a pasted address can have invisible marks in it."""


class Kept(NamedTuple):
    shard: int
    event: DeliveryRequested
    content: Content
    offset: int | None = None  # in `requests`, if it was found there


class Sender:
    """A person, by the address that they gave as their own. In a form with no field that is known to be
    for that, it is any field that holds the address alone. A form that only mentions it is another's."""

    def __init__(self, typed: str) -> None:
        self.typed = visible(typed).lower()
        self.address = parse_mailbox(typed)[1].lower() or self.typed
        local, _, domain = self.address.rpartition("@")
        if not local or not domain:
            raise SettingsError(f"{typed[:100]!r} is not an email address.")
        self.clue = local.encode() if local.isascii() else b""

    def wrote(self, content: Content) -> bool:
        return written_from(content, self.address)


class Requests:
    """Looks forms up in `requests`. Neighbours come in one fetch, so it keeps each shard's latest."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._reader = log.reader()
        self._fetched: dict[int, dict[int, bytes]] = {}

    async def find(self, row: Row) -> Kept | None:
        """After a move to another cluster, the position may hold another's form, or none."""
        shard, offset = row["shard"], row["offset"]
        if (value := self._fetched.get(shard, {}).get(offset)) is None:
            place = Place(topics.REQUESTS, shard)
            start, end = (await self._log.bounds([place]))[place]
            if not start <= offset < end:
                return None
            batch = await read_next(self._reader, place, offset)
            fetched = self._fetched.setdefault(shard, {})
            fetched |= {record.offset: record.value for record in batch.records}
            value = fetched.get(offset, b"")
            while sum(map(len, fetched.values())) > _KEPT_BYTES:
                fetched = self._fetched[shard] = dict(list(fetched.items())[len(fetched) // 2 :])
        for member in codec.split_requests([Record(offset, None, value)]):
            with suppress(codec.UndecodableError):
                if row["id"].encode() in member.value:
                    request = codec.decode(member.value, Request)
                    if request.event.delivery_id == row["id"]:
                        return Kept(shard, request.event, request.content, offset)
        return None

    async def aclose(self) -> None:
        await self._reader.aclose()


def is_retained(desk: Desk, row: Row) -> bool:
    """The trimmer runs a little after the time, and nothing is shown in between."""
    if row["erased"] or row["reason"] == Reason.LOST:
        return False
    age = desk.clock.now() - milliseconds(datetime.fromisoformat(row["accepted_at"]))
    return row["state"] not in (State.SENT, State.DISCARDED) or age < desk.settings.content_retention


async def stored_content(desk: Desk, requests: Requests, row: Row) -> Kept | None:
    """For a row of `deliveries`. An open delivery carries its content, even once `requests` has let it go."""
    if not is_retained(desk, row):
        return None
    if found := await requests.find(row):
        return found
    if row["state"] not in (State.SENT, State.DISCARDED):
        parked = row["state"] in (State.FAILED, State.QUARANTINED)
        partitions = [topics.PARKED] if parked else topics.work_topics([row["queue"]])[1:]
        async for kept in in_partitions(desk.log, row["shard"], partitions):
            if kept.event.delivery_id == row["id"]:
                return kept
    return None


async def written_by(desk: Desk, sender: Sender) -> AsyncIterator[Kept]:
    async for kept in all_content(desk, sender.clue):
        if sender.wrote(kept.content):
            yield kept


async def all_content(desk: Desk, clue: bytes = b"", *, open_only: bool = False) -> AsyncIterator[Kept]:
    """Everything that Kafka still holds, some of it twice. A `clue`, in lower case, passes over records
    that lack it. `requests` is read before the partitions, since that is the way that deliveries move."""
    for shard in range(desk.log.shards):
        async for kept in _in_requests(desk.log, shard, clue, open_only):
            yield kept
        async for kept in in_partitions(desk.log, shard, topics.work_topics(desk.control.state.queues)):
            yield kept


async def _in_requests(log: Log, shard: int, clue: bytes, open_only: bool) -> AsyncIterator[Kept]:
    place = Place(topics.REQUESTS, shard)
    async with aclosing(log.reader()) as reader:
        saved = await last_checkpoint(log, reader, shard) if open_only else None
        start, end = (await log.bounds([place]))[place]
        admitted_to = saved.checkpoint.positions[topics.REQUESTS].offset if saved else 0
        async for records in scan(reader, place, max(start, admitted_to), end):
            for record in codec.split_requests(records):
                with suppress(codec.UndecodableError):
                    if clue in record.value.translate(_LOWER_CASE, _NOT_ASCII):
                        request = codec.decode(record.value, Request)
                        yield Kept(shard, request.event, request.content, record.offset)


async def in_partitions(log: Log, shard: int, partitions: Iterable[str]) -> AsyncIterator[Kept]:
    async for batch in kept_work(log, shard, partitions):
        for member in batch.members:
            yield Kept(shard, member.pinned, member.content)
