"""Listing a shard's open deliveries while its owner goes on working."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import aclosing, suppress

from msgspec.structs import replace

from waybill.domain.checkpoint import Position
from waybill.domain.work import DeliveryBatch
from waybill.journal import scan_together
from waybill.ports import Bounds, Log, Place, Reader, Record
from waybill.schemas import codec, topics
from waybill.shard_state.checkpoints import Saved, last_checkpoint, moved_on, open_envelopes

_UNREADABLE_TRIES = 40


async def kept_work(log: Log, shard: int, partitions: Iterable[str]) -> AsyncIterator[DeliveryBatch]:
    """For any role: what is in flight, and what is in those partitions. While the owner works, a delivery may
    come up more than once, or just after it was sent, but none that stays open is missed."""
    read_to = dict.fromkeys((Place(topic, shard) for topic in partitions), 0)
    overtaken = True  # the owner trimmed something unread, which may be open further on
    async with aclosing(log.reader()) as reader:
        while overtaken and (saved := await _checkpoint_in_force(log, reader, shard)):
            bounds = await log.bounds(read_to)
            envelopes = await open_envelopes(reader, shard, saved)
            if len(envelopes) < len(saved.envelope_offsets):
                raise moved_on(shard)
            for envelope in filter(None, envelopes.values()):
                yield envelope
            heads = {place: saved.checkpoint.positions.get(place.topic, Position(0)) for place in bounds}
            unread = {
                place: Bounds(start, known.end)
                for place, known in bounds.items()
                if (start := max(heads[place].offset, read_to[place])) < known.end
            }
            # Read one by one, the last partitions could be trimmed in every pass before their turn came.
            async for place, records in scan_together(reader, _untrimmed(unread, bounds)):
                for record in records:
                    with suppress(codec.UndecodableError):  # its owner reports it
                        yield unread_part(record, heads[place])
            read_to = {place: known.end for place, known in bounds.items()}
            overtaken = bool(unread) and _untrimmed(unread, await log.bounds(unread)) != unread


async def _checkpoint_in_force(log: Log, reader: Reader, shard: int) -> Saved | None:
    """The owner can trim up to a checkpoint that is not readable yet. That must not pass for having no work."""
    place = Place(topics.OUTBOX, shard)
    for _ in range(_UNREADABLE_TRIES):
        saved = await last_checkpoint(log, reader, shard)
        if saved or not (await log.bounds([place]))[place].start:
            return saved
        await asyncio.sleep(0.05)
    raise moved_on(shard)


def _untrimmed(spans: Mapping[Place, Bounds], bounds: Mapping[Place, Bounds]) -> dict[Place, Bounds]:
    return {place: Bounds(max(start, bounds[place].start), end) for place, (start, end) in spans.items()}


def unread_part(record: Record, position: Position) -> DeliveryBatch:
    batch = codec.decode(record.value, DeliveryBatch)
    return (
        replace(batch, members=batch.members[position.index :]) if record.offset == position.offset else batch
    )
