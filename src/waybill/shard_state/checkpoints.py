"""Finding a shard's last checkpoint, and the requests that were in flight at it."""

from typing import NamedTuple

from msgspec.structs import replace

from waybill.domain.checkpoint import Checkpoint, Position
from waybill.domain.work import DeliveryBatch
from waybill.errors import SettingsError, UnavailableError
from waybill.journal import last_records, read_next, scan
from waybill.ports import Bounds, Log, Place, Reader, Record
from waybill.schemas import codec, topics


class Saved(NamedTuple):
    offset: int
    checkpoint: Checkpoint

    @property
    def envelope_offsets(self) -> list[int]:
        return [at if at >= 0 else self.offset + at for at in self.checkpoint.envelopes]


async def last_checkpoint(log: Log, reader: Reader, shard: int) -> Saved | None:
    place = Place(topics.OUTBOX, shard)
    bounds = await log.bounds([place])
    found: dict[int, Checkpoint] = {}

    def is_checkpoint(record: Record) -> bool:
        if checkpoint := _decoded(record):
            found[record.offset] = checkpoint
        return checkpoint is not None

    if record := (await last_records(reader, bounds, is_checkpoint)).get(place):
        return Saved(record.offset, found[record.offset])
    if (await log.bounds([place]))[place].start > bounds[place].start:
        return await last_checkpoint(log, reader, shard)  # the owner has trimmed what was being read
    return None


def _decoded(record: Record) -> Checkpoint | None:
    """A damaged one is passed over, since the stamps on other topics show what came after an older one."""
    try:
        return codec.decode(record.value, Checkpoint)
    except codec.UnknownSchemaError:
        raise SettingsError(
            f"The outbox topic holds a record, at offset {record.offset}, in a schema that this Waybill does "
            "not know. It may be a newer checkpoint, so nothing was sent or changed. Upgrade Waybill."
        ) from None
    except codec.UndecodableError:
        return None


async def require_no_history(log: Log, reader: Reader, shard: int) -> None:
    """Without its checkpoint, a shard that has done work would send all of it again."""
    place = Place(topics.REPEATS, shard)
    start, end = (await log.bounds([place]))[place]
    if start or any([bool(records) async for records in scan(reader, place, start, end)]):
        if await last_checkpoint(log, reader, shard):
            raise moved_on(shard)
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


def moved_on(shard: int) -> UnavailableError:
    return UnavailableError(f"Shard {shard} has moved on since its checkpoint was read. Try again.")


def resume_from(position: Position | None, bounds: Bounds) -> Position:
    """Records that were lost in between are for `damaged_topics` to find."""
    if position is None:
        return Position(bounds.start)
    is_held = bounds.start <= position.offset <= bounds.end
    return position if is_held else replace(position, offset=bounds.start, index=0)
