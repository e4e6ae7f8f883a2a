"""Whether the log still holds what a shard's checkpoint says, before the shard trusts any position in it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from waybill.domain.checkpoint import Checkpoint, Position
from waybill.domain.work import DeliveryBatch
from waybill.journal import last_records, scan
from waybill.ports import Bounds, Log, Place, Reader, Record
from waybill.schemas import codec, topics
from waybill.shard_state.checkpoints import Saved, open_envelopes
from waybill.shard_state.numbering import checksum, stamp_of

_INBOUND = (topics.REQUESTS, topics.COMMANDS)
_HISTORIES = (topics.EVENTS, topics.REPEATS)


@dataclass
class Evidence:
    """What an owner learned while it ran the shard, which the log itself may no longer show."""

    last_commit: Saved | None = None
    suspected: set[str] = field(default_factory=set)
    admitted_to: int = 0
    """The consumer group's note of how far `requests` had been admitted."""
    idle_since: int = 0
    """No worker has admitted anything since this time."""

    def committed(self, saved: Saved) -> None:
        self.last_commit, self.idle_since = saved, saved.checkpoint.at

    def repaired(self) -> None:
        self.last_commit, self.suspected = None, set()


async def damaged_topics(
    log: Log,
    reader: Reader,
    shard: int,
    saved: Saved | None,
    evidence: Evidence | None = None,
    envelopes: Mapping[int, DeliveryBatch | None] | None = None,
) -> set[str]:
    """Only for the shard's owner, or while it has none. It reads the last record of each topic, and all
    that is unread in a suspected partition. A topic that is ahead of the checkpoint means that `outbox` is short."""
    evidence = evidence or Evidence()
    known = evidence.last_commit
    if saved is None or (known and saved.offset < known.offset):
        return await _without_last_checkpoint(log, reader, shard, known)
    checkpoint = saved.checkpoint
    if checkpoint.repairing:
        return set(checkpoint.repairing)
    partitions = checkpoint.positions.keys() - {*_INBOUND, topics.URGENT}
    bounds = await log.bounds(
        [Place(topic, shard) for topic in sorted({*partitions, *_INBOUND, *_HISTORIES})]
    )
    damaged = {
        *await _cut_under_its_reader(reader, checkpoint, bounds),
        *await _not_as_written(reader, checkpoint, bounds),
    }
    envelopes = envelopes or await open_envelopes(reader, shard, saved)
    if not all(envelopes.get(offset) for offset in saved.envelope_offsets):
        damaged.add(topics.OUTBOX)
    for topic in sorted(partitions & evidence.suspected):
        place = Place(topic, shard)
        if not await _is_whole(reader, place, checkpoint.positions[topic], bounds[place]):
            damaged.add(topic)
    if topics.OUTBOX not in damaged and _is_overtaken(checkpoint, evidence.admitted_to):
        damaged |= {topics.OUTBOX, topics.EVENTS}  # they agree, so whole transactions are gone from both
    return damaged


def _is_overtaken(checkpoint: Checkpoint, admitted_to: int) -> bool:
    position = checkpoint.positions.get(topics.REQUESTS)
    return position is not None and position.offset < admitted_to != checkpoint.stale_progress


async def _without_last_checkpoint(log: Log, reader: Reader, shard: int, known: Saved | None) -> set[str]:
    events = await log.bounds([Place(topics.EVENTS, shard)])
    last = max(map(stamp_of, (await last_records(reader, events, stamp_of)).values()), default=0)
    if known and last < known.checkpoint.written.get(topics.EVENTS, 0):
        return {topics.OUTBOX, topics.EVENTS}
    return {topics.OUTBOX} if last else set()


async def _cut_under_its_reader(
    reader: Reader, checkpoint: Checkpoint, bounds: Mapping[Place, Bounds]
) -> set[str]:
    positions = {p: checkpoint.positions[p.topic] for p in bounds if p.topic in checkpoint.positions}
    damaged = {place.topic for place, at in positions.items() if at.offset > bounds[place].end}
    inbound = {place: at for place, at in positions.items() if place.topic in _INBOUND}
    damaged |= {place.topic for place, at in inbound.items() if at.offset < bounds[place].start}
    read = {
        place: Bounds(bounds[place].start, at.offset)
        for place, at in inbound.items()
        if at.mark and place.topic not in damaged
    }
    last = await last_records(reader, read, checksum)
    return damaged | {
        place.topic for place, record in last.items() if checksum(record) != inbound[place].mark
    }


async def _not_as_written(reader: Reader, checkpoint: Checkpoint, bounds: Mapping[Place, Bounds]) -> set[str]:
    spans, finished = {}, {}
    for place, (start, end) in bounds.items():
        topic, written = place.topic, checkpoint.written.get(place.topic, 0)
        if topic in _HISTORIES and written:
            spans[place], finished[place] = Bounds(start, end), written if start else 0  # trimmed by age
        elif topic not in _INBOUND + _HISTORIES:
            position = checkpoint.positions[topic]
            spans[place], finished[place] = Bounds(max(start, position.offset), end), position.passed
    last, damaged = await last_records(reader, spans, stamp_of), set()
    for place in spans:
        found = stamp_of(last[place]) if place in last else finished[place]
        if found != (written := checkpoint.written.get(place.topic, 0)):
            damaged.add(place.topic if found < written else topics.OUTBOX)
    return damaged


async def _is_whole(reader: Reader, place: Place, position: Position, bounds: Bounds) -> bool:
    passed = position.passed
    async for records in scan(reader, place, max(position.offset, bounds.start), bounds.end):
        for record in filter(stamp_of, records):
            if stamp_of(record) != (passed := passed + 1) or not _decodes(record):
                return False
    return True


def _decodes(record: Record) -> bool:
    try:
        codec.decode(record.value, DeliveryBatch)
    except codec.UndecodableError:
        return False
    return True
