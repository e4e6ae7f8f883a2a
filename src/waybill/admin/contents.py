"""Finding what visitors wrote. It is never in the audit, so it is read from Kafka."""

import os
from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing, suppress
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from waybill.admin.desk import Desk
from waybill.audit import NotFoundError
from waybill.audit.wording import milliseconds
from waybill.consumers.checkpoints import kept_work, last_checkpoint
from waybill.domain.content import Content, Field, File, Request
from waybill.domain.events import ContentRead, DeliveryRequested, State
from waybill.domain.headers import parse_mailbox
from waybill.domain.ids import RANDOM_BYTES, new_id
from waybill.errors import SettingsError
from waybill.journal import read_next, record_events, scan
from waybill.ports import Log, Place
from waybill.rendering import Renderer, RenderError
from waybill.schemas import codec, topics
from waybill.schemas.clickhouse import Row

_KEPT_BYTES = 4 * 1024 * 1024


class Kept(NamedTuple):
    shard: int
    event: DeliveryRequested
    content: Content
    offset: int | None = None  # in `requests`, if it was found there


class Reading(Struct, kw_only=True):
    """The form, and the email that its present template revision makes of it."""

    id: str
    fields: tuple[Field, ...]
    files: tuple[File, ...]
    to: tuple[str, ...]
    reply_to: str = ""
    subject: str = ""
    text: str = ""
    html: str = ""
    fault: str = ""  # why it could not be rendered


class Sender:
    """A person, by the address that they gave as their own. In a form with no field that is known to be
    for that, it is any field that holds the address alone. A form that only mentions it is another's."""

    def __init__(self, typed: str) -> None:
        self.typed = typed.strip().lower()
        self.address = parse_mailbox(typed)[1].lower() or self.typed
        local, _, domain = self.address.rpartition("@")
        if not local or not domain:
            raise SettingsError(f"{typed[:100]!r} is not an email address.")
        self.clue = local.encode() if local.isascii() else b""

    def wrote(self, content: Content) -> bool:
        if content.reply_to:
            return content.reply_to.lower() == self.address
        return any(field.value.strip().lower() in (self.typed, self.address) for field in content.fields)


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
        with suppress(codec.UndecodableError):
            request = codec.decode(value, Request)
            if request.event.delivery_id == row["id"]:
                return Kept(shard, request.event, request.content, offset)
        return None

    async def aclose(self) -> None:
        await self._reader.aclose()


def is_retained(desk: Desk, row: Row) -> bool:
    """The janitor runs a little after the time, and nothing is shown in between."""
    if row["erased"]:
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
        lanes = [topics.PARKED] if parked else topics.lanes([row["queue"]])[1:]
        async for kept in in_lanes(desk.log, row["shard"], lanes):
            if kept.event.delivery_id == row["id"]:
                return kept
    return None


async def read_content(desk: Desk, reference: str, actor: str) -> Reading:
    """The reading is on record before anything is shown."""
    board = await desk.board()
    row = await desk.audit.delivery((await desk.audit.why(reference))["id"])
    async with aclosing(Requests(desk.log)) as requests:
        kept = await stored_content(desk, requests, row)
    if kept is None:
        cause = "was erased" if row["erased"] else "has passed content_retention, and is no longer kept"
        raise NotFoundError(f"The content of {row['id']} {cause}.")
    now = desk.clock.now()
    read = ContentRead(delivery_id=row["id"], ref=new_id(now, os.urandom(RANDOM_BYTES)), at=now, actor=actor)
    await record_events(desk.log, [read], kept.shard)
    pinned = replace(kept.event, queue=row["queue"], owner=row["owner"], recipients=tuple(row["recipients"]))
    reading = Reading(
        id=row["id"], fields=kept.content.fields, files=kept.content.files, to=pinned.recipients
    )
    if (template := board.templates.get(row["template_revision"])) is None:
        return replace(reading, fault="Its template revision does not exist.")
    try:
        email = Renderer(template).render(pinned, kept.content)
    except RenderError as error:
        return replace(reading, fault=str(error))
    return replace(reading, reply_to=email.reply_to, subject=email.subject, text=email.text, html=email.html)


async def written_by(desk: Desk, sender: Sender) -> AsyncIterator[Kept]:
    async for kept in all_content(desk, sender.clue):
        if sender.wrote(kept.content):
            yield kept


async def all_content(desk: Desk, clue: bytes = b"", *, open_only: bool = False) -> AsyncIterator[Kept]:
    """Everything that Kafka still holds, some of it twice. A `clue`, in lower case, passes over records
    that lack it. `requests` is read before the lanes, since that is the way that deliveries move."""
    for shard in range(desk.log.shards):
        async for kept in _in_requests(desk.log, shard, clue, open_only):
            yield kept
        async for kept in in_lanes(desk.log, shard, topics.lanes(desk.control.board.queues)):
            yield kept


async def _in_requests(log: Log, shard: int, clue: bytes, open_only: bool) -> AsyncIterator[Kept]:
    place = Place(topics.REQUESTS, shard)
    async with aclosing(log.reader()) as reader:
        saved = await last_checkpoint(log, reader, shard) if open_only else None
        start, end = (await log.bounds([place]))[place]
        admitted_to = saved.checkpoint.positions[topics.REQUESTS].offset if saved else 0
        async for records in scan(reader, place, max(start, admitted_to), end):
            for record in records:
                with suppress(codec.UndecodableError):
                    if clue in record.value.lower():
                        request = codec.decode(record.value, Request)
                        yield Kept(shard, request.event, request.content, record.offset)


async def in_lanes(log: Log, shard: int, lanes: Iterable[str]) -> AsyncIterator[Kept]:
    async for parcel in kept_work(log, shard, lanes):
        for member in parcel.members:
            yield Kept(shard, member.pinned, member.content)
