"""Reading a stretch of the log, and writing events outside a shard's transaction."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping

from waybill.domain.events import Event
from waybill.errors import UnavailableError
from waybill.ports import Batch, Log, Place, Reader, Record, Write
from waybill.schemas import codec, topics

_EMPTY_READS = 200


async def read_next(reader: Reader, place: Place, offset: int) -> Batch:
    """The next batch from an offset that is known to be below the end."""
    return (await read_any(reader, {place: offset}))[place]


async def read_any(reader: Reader, positions: Mapping[Place, int]) -> dict[Place, Batch]:
    """The same, for at least one of several places."""
    for tries in range(_EMPTY_READS):
        if batches := await reader.read(positions):
            return batches
        # A transaction's records become readable a moment after its commit returns.
        await asyncio.sleep(min(0.001 * tries, 0.05))
    topic = min(positions).topic
    raise UnavailableError(f"Kafka gives no records from {topic}. Check that its brokers are up.")


async def scan(reader: Reader, place: Place, start: int, end: int) -> AsyncIterator[list[Record]]:
    """The records from `start` up to `end`, less fillers, a batch at a time."""
    while start < end:
        batch = await read_next(reader, place, start)
        yield [record for record in batch.records if record.offset < end and record.value]
        start = batch.next_offset


def event_writes(events: Iterable[Event], shard: int) -> list[Write]:
    return [Write(topics.EVENTS, shard, record) for record in codec.encode_events(events)]


async def record_events(log: Log, events: Iterable[Event], shard: int = 0) -> None:
    """For remarks and notices. A step belongs to its shard's owner alone."""
    await log.append(event_writes(events, shard))
