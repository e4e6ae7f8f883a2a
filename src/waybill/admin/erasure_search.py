"""Finding all that Waybill holds of one person, for an erasure."""

import re
from collections.abc import Sequence
from contextlib import aclosing, suppress
from typing import NamedTuple

from waybill.admin.content_lookup import Kept, Sender, naming, retained, rows_of
from waybill.admin.context import AdminContext
from waybill.content.words import fold, texts_of
from waybill.domain.content import Content, Request
from waybill.errors import UnavailableError
from waybill.journal import read_next, scan
from waybill.ports import Place
from waybill.schemas import codec, topics
from waybill.schemas.clickhouse import query

_DAY_MS = 86_400_000
_MOST_ADDRESSES = 10


class Found(NamedTuple):
    shards: dict[str, int]
    """By delivery. A repeat goes under the id of its first."""
    addresses: set[str]
    mentions: list[str]


async def find_person(context: AdminContext, sender: Sender | None, ids: Sequence[str]) -> Found:
    """With ids alone, the person is whoever sent those forms, and only those forms are taken."""
    shards = {key: row["shard"] for key, row in (await rows_of(context, ids)).items()}
    if sender is None:
        addresses, mentions = set[str](), set[str]()
        with suppress(
            UnavailableError
        ):  # the erasure goes ahead, and its receipt says that the store is down
            await context.archiver.catch_up()
            addresses = {
                form.content.reply_to.lower() for form in (await context.content.read(ids)).values()
            } - {""}
            for each in map(Sender, sorted(addresses)[:_MOST_ADDRESSES]):
                mentions |= _mentioning(await naming(context, each), each)
        return Found(shards, addresses, await retained(context, mentions))
    forms = await naming(context, sender)
    theirs = {key: form.shard for key, form in forms.items() if sender.wrote(form.content)}
    firsts = await context.audit.firsts(theirs)
    shards |= {firsts.get(key, key): shard for key, shard in theirs.items()} | await _still_in_kafka(
        context, sender
    )
    return Found(shards, {sender.address, sender.typed}, await retained(context, _mentioning(forms, sender)))


def _mentioning(forms: dict[str, Kept], sender: Sender) -> set[str]:
    """ann@example.org is not in joann@example.org, nor in ann@example.org.uk."""
    spellings = "|".join(re.escape(fold(each)) for each in (sender.address, sender.typed))
    whole = re.compile(rf"(?<![a-z0-9_+-])(?<![a-z0-9]\.)(?:{spellings})(?!\.?[a-z0-9-])")
    return {key for key, form in forms.items() if any(whole.search(fold(t)) for t in texts_of(form.content))}


async def _still_in_kafka(context: AdminContext, sender: Sender) -> dict[str, int]:
    """An erased form leaves the store at once and `requests` some hours later. Until then Waybill holds it."""
    erased = await context.store.rows("scan", query("erased_since"), {"since": context.clock.now() - _DAY_MS})
    rows = await rows_of(context, [row["delivery_id"] for row in erased])
    bounds = await context.log.bounds([Place(topics.REQUESTS, shard) for shard in range(context.log.shards)])
    found = {}
    async with aclosing(context.log.reader()) as reader:
        for key, row in rows.items():
            place = Place(topics.REQUESTS, row["shard"])
            if bounds[place].start <= row["offset"] < bounds[place].end:
                records = codec.split_requests((await read_next(reader, place, row["offset"])).records[:1])
                if any(sender.wrote(_content_of(key, record.value)) for record in records):
                    found[key] = place.shard
    return found


def _content_of(delivery_id: str, record: bytes) -> Content:
    with suppress(codec.UndecodableError):
        if (request := codec.decode(record, Request)).event.delivery_id == delivery_id:
            return request.content
    return Content()


async def clear_unreadable(context: AdminContext, sender: Sender) -> None:
    """A record that could not be decoded may be theirs. Kafka cannot delete it without its neighbours."""
    address = sender.address.encode()
    bounds = await context.log.bounds(
        [Place(topics.UNREADABLE, shard) for shard in range(context.log.shards)]
    )
    async with aclosing(context.log.reader()) as reader:
        for place, (start, end) in bounds.items():
            records = scan(reader, place, start, end)
            if any([address in record.value.lower() async for some in records for record in some]):
                await context.log.trim({place: end})
