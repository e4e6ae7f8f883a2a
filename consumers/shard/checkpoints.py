"""Finding what a shard's last owner left."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import aclosing, suppress
from typing import NamedTuple

from msgspec.structs import replace

from waybill.domain.checkpoint import Checkpoint, Position
from waybill.domain.work import DeliveryBatch
from waybill.errors import SettingsError, UnavailableError
from waybill.journal import last_records, read_next, scan, scan_together
from waybill.ports import Bounds, Log, Place, Reader, Record
from waybill.schemas import codec, topics

_UNREADABLE_TRIES = 40


class Saved(NamedTuple):
    offset: int
    checkpoint: Checkpoint

    @property
    def envelope_offsets(self) -> list[int]:
        return [at if at >= 0 else self.offset + at for at in self.checkpoint.envelopes]


async def last_checkpoint(log: Log, reader: Reader, shard: int) -> Saved | None:
    place = Place(topics.OUTBOX, shard)
    bounds = await log.bounds([place])
    if record := (await last_records(reader, bounds, _is_checkpoint)).get(place):
        return Saved(record.offset, codec.decode(record.value, Checkpoint))
    if (await log.bounds([place]))[place].start > bounds[place].start:
        return await last_checkpoint(log, reader, shard)  # the owner has trimmed what was being read
    return None


def _is_checkpoint(record: Record) -> bool:
    """A damaged one is passed over, since the stamps on other topics show what came after an older one."""
    try:
        codec.decode(record.value, Checkpoint)
    except codec.UnknownSchemaError:
        raise SettingsError(
            f"The outbox topic holds a record, at offset {record.offset}, in a schema that this Waybill does "
            "not know. It may be a newer checkpoint, so nothing was sent or changed. Upgrade Waybill."
        ) from None
    except codec.UndecodableError:
        return False
    return True


async def require_no_history(log: Log, reader: Reader, shard: int) -> None:
    """Without its checkpoint, a shard that has done work would send all of it again."""
    place = Place(topics.REPEATS, shard)
    start, end = (await log.bounds([place]))[place]
    if start or any([bool(records) async for records in scan(reader, place, start, end)]):
        if await last_checkpoint(log, reader, shard):
            raise _moved_on(shard)
        raise SettingsError(
            f"Shard {shard} has done work, but the outbox topic holds no checkpoint for it, so what was sent "
            "is not known. Restore a backup, or start afresh under another kafka.topic_prefix."
        )


async def open_envelopes(reader: Reader, shard: int, saved: Saved) -> dict[int, DeliveryBatch | None]:
    """One that is no longer there is left out, and one that cannot be decoded is None."""
    envelopes: dict[int, DeliveryBatch | None] = {}
    wanted = saved.envelope_offsets
    for offset in wanted:
        if offset not in envelopes:
            batch = await read_next(reader, Place(topics.OUTBOX, shard), offset)
            envelopes |= {r.offset: _envelope(r) for r in batch.records if r.offset in wanted}
    return envelopes


def _envelope(record: Record) -> DeliveryBatch | None:
    try:
        return codec.decode(record.value, DeliveryBatch)
    except codec.UndecodableError:
        return None


def _moved_on(shard: int) -> UnavailableError:
    return UnavailableError(f"Shard {shard} has moved on since its checkpoint was read. Try again.")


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
                raise _moved_on(shard)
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
        if (saved := await last_checkpoint(log, reader, shard)) or not (await log.bounds([place]))[
            place
        ].start:
            return saved
        await asyncio.sleep(0.05)
    raise _moved_on(shard)


def _untrimmed(spans: Mapping[Place, Bounds], bounds: Mapping[Place, Bounds]) -> dict[Place, Bounds]:
    return {place: Bounds(max(start, bounds[place].start), end) for place, (start, end) in spans.items()}


def unread_part(record: Record, position: Position) -> DeliveryBatch:
    batch = codec.decode(record.value, DeliveryBatch)
    return (
        replace(batch, members=batch.members[position.index :]) if record.offset == position.offset else batch
    )
