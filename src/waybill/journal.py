"""Reading a stretch of the log, and writing events outside a shard's transaction."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Mapping

from waybill.domain.events import Event
from waybill.errors import UnavailableError
from waybill.ports import Bounds, Fetched, Log, Place, Reader, Record, Write
from waybill.schemas import codec, topics

_EMPTY_READS = 200


async def read_next(reader: Reader, place: Place, offset: int) -> Fetched:
    """The next batch from an offset that is known to be below the end."""
    return (await _read_any(reader, {place: offset}))[place]


async def _read_any(reader: Reader, positions: Mapping[Place, int]) -> dict[Place, Fetched]:
    for tries in range(_EMPTY_READS):
        if batches := await reader.read(positions):
            return batches
        # A transaction's records become readable a moment after its commit returns.
        await asyncio.sleep(min(0.001 * tries, 0.05))
    topic = min(positions).topic
    raise UnavailableError(f"Kafka gives no records from {topic}. Check that its brokers are up.")


async def scan(reader: Reader, place: Place, start: int, end: int) -> AsyncIterator[list[Record]]:
    """The records from `start` up to `end`, less fillers, a batch at a time."""
    async for _, records in scan_together(reader, {place: Bounds(start, end)}):
        yield records


async def records_in(reader: Reader, place: Place, bounds: Bounds) -> AsyncIterator[Record]:
    async for records in scan(reader, place, *bounds):
        for record in records:
            yield record


async def scan_together(
    reader: Reader, spans: Mapping[Place, Bounds]
) -> AsyncIterator[tuple[Place, list[Record]]]:
    """The same for several places, none of which waits for the end of another."""
    positions = {place: span.start for place, span in spans.items()}
    while positions := {place: offset for place, offset in positions.items() if offset < spans[place].end}:
        for place, batch in (await _read_any(reader, positions)).items():
            positions[place], end = batch.next_offset, spans[place].end
            yield place, [record for record in batch.records if record.offset < end and record.value]


async def last_records(
    reader: Reader, spans: Mapping[Place, Bounds], wanted: Callable[[Record], object]
) -> dict[Place, Record]:
    """The last such record of each span that has one. It reads back from the end, however long the span."""
    found: dict[Place, Record] = {}
    length = 2
    while spans := {
        place: span for place, span in spans.items() if span.start < span.end and place not in found
    }:
        tails = {place: Bounds(max(start, end - length), end) for place, (start, end) in spans.items()}
        async for place, records in scan_together(reader, tails):
            if record := next(filter(wanted, reversed(records)), None):
                found[place] = record
        spans = {place: Bounds(span.start, tails[place].start) for place, span in spans.items()}
        length *= 4
    return found


def event_writes(events: Iterable[Event], shard: int) -> list[Write]:
    return [Write(topics.EVENTS, shard, record) for record in codec.encode_events(events)]


async def record_events(log: Log, events: Iterable[Event], shard: int = 0) -> None:
    """For remarks and notices. A step belongs to its shard's owner alone."""
    await log.append(event_writes(events, shard))
