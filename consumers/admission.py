"""From `requests` to a queue: links repeats, and parks what cannot go."""

from collections.abc import Callable
from contextlib import aclosing, suppress
from hashlib import blake2b

import msgspec
from msgspec.structs import replace

from waybill.consumers.draft import Draft
from waybill.consumers.lanes import Lanes
from waybill.consumers.station import Station
from waybill.domain.checkpoint import Sightings
from waybill.domain.content import MAX_REQUEST_BYTES, Request
from waybill.domain.events import Deferred, Duplicate, Quarantined, Reason, State
from waybill.domain.outcomes import park
from waybill.domain.retry import DelaySource
from waybill.domain.submission import check_files
from waybill.domain.work import Delivery, Parcel
from waybill.errors import TooLargeError
from waybill.journal import scan
from waybill.ports import Batch, Place, Record, Sighting
from waybill.schemas import codec, topics

KEYED_WINDOW_MS = 86_400_000
_CONTENT_WINDOW_MS = 600_000
_LATEST_TIME = 1 << 42  # in the year 2109: any later is a producer's mistake, such as microseconds


class Admission:
    def __init__(self, station: Station, draft: Draft, lanes: Lanes, position: int, lineage: str) -> None:
        self.position = position
        self.is_ready = False
        self._station = station
        self._draft = draft
        self._lanes = lanes
        self._index = station.open_index(draft.shard, f"{lineage}-{station.board.restored_at}")
        self._uncommitted: dict[bytes, Sighting] = {}

    async def catch_up(self, ready: Callable[[], None]) -> None:
        """Brings the local index of repeats up to date. Only admission waits for it."""
        log, place = self._station.log, Place(topics.REPEATS, self._draft.shard)
        start, end = (await log.bounds([place]))[place]
        async with aclosing(log.reader()) as reader:
            async for records in scan(reader, place, max(start, self._index.covered), end):
                for record in records:
                    with suppress(codec.UndecodableError):
                        seen = codec.decode(record.value, Sightings)
                        rows = map(Sighting, seen.delivery_ids, seen.digests, seen.times)
                        self._index.add(dict(zip(seen.keys, rows, strict=False)), record.offset + 1)
        self.is_ready = True
        ready()

    async def admit(self, batch: Batch) -> None:
        if batch.next_offset == self.position:
            return
        arrivals = [(record, request) for record in batch.records if (request := self._read(record))]
        await self._learn([request for _, request in arrivals])
        keys = [_digest(record.key or request.event.delivery_id.encode()) for record, request in arrivals]
        known = self._index.find(keys)
        admitted = []
        for key, (record, request) in zip(keys, arrivals, strict=True):
            if delivery := self._admit(record, request, key, known.get(key)):
                admitted.append(delivery)
        self._lanes.place(self._lanes.sieve(Parcel(tuple(admitted))))
        if self._uncommitted:
            ids, digests, times = map(list, zip(*self._uncommitted.values(), strict=True))
            self._draft.write(
                topics.REPEATS, codec.encode(Sightings([*self._uncommitted], ids, digests, times))
            )
        self.position, self._draft.moved = batch.next_offset, True

    def committed(self, repeats_offset: int) -> None:
        """The index follows the log, and never leads it."""
        if self._uncommitted:
            self._index.add(self._uncommitted, repeats_offset + 1)
            self._uncommitted = {}

    def forget(self, before: int) -> None:
        self._index.forget(before)

    def close(self) -> None:
        self._index.close()

    def _read(self, record: Record) -> Request | None:
        request = self._draft.decode(topics.REQUESTS, record, Request)
        if request is None or _is_within_limits(request, len(record.value)):
            return request
        self._draft.set_aside(topics.REQUESTS, record)
        return None

    async def _learn(self, requests: list[Request]) -> None:
        """A revision is acknowledged before any request names it, so it is in `control` by now or never."""
        board = self._station.board
        if any(
            r.event.queue not in board.queues or r.event.template_revision not in board.templates
            for r in requests
        ):
            await self._station.control.catch_up()
        await self._lanes.open(board.queues)

    def _admit(self, record: Record, request: Request, key: bytes, known: Sighting | None) -> Delivery | None:
        event = request.event
        digest = _digest(msgspec.msgpack.encode(request.content)) if request.keyed else b""
        first = self._first(request, key, known)
        reused = first is not None and first.digest != digest
        if reused:  # a delivery of its own, to which its own repeats are linked
            key = _digest(key + digest)
            first = self._first(request, key, self._index.find([key]).get(key))
        if first:
            if first.delivery_id != event.delivery_id:  # else the producer wrote one submission twice
                self._draft.events.append(
                    Duplicate(delivery_id=first.delivery_id, ref=event.delivery_id, at=event.at)
                )
            return None
        self._uncommitted[key] = Sighting(event.delivery_id, digest, event.at)
        delivery = Delivery(event, request.content, len(record.value), record.value)
        self._draft.events.append(replace(event, offset=record.offset))
        return self._park(delivery, Reason.KEY_REUSED) if reused else self._screen(delivery)

    def _first(self, request: Request, key: bytes, known: Sighting | None) -> Sighting | None:
        """Windows are measured between times of acceptance, so a late worker finds the same repeats."""
        first = self._uncommitted.get(key) or known
        window = KEYED_WINDOW_MS if request.keyed else _CONTENT_WINDOW_MS
        return first if first and abs(request.event.at - first.at) <= window else None

    def _screen(self, delivery: Delivery) -> Delivery:
        pinned = delivery.pinned
        if topics.queue(pinned.queue) not in self._lanes.by_topic:
            return self._park(delivery, Reason.UNKNOWN_QUEUE)
        if pinned.template_revision not in self._station.board.templates:
            return self._park(delivery, Reason.UNKNOWN_TEMPLATE)
        if pinned.quarantined:
            delivery = replace(delivery, seq=1, parked=State.QUARANTINED.value)
            self._draft.events.append(Quarantined(**delivery.step(pinned.at), reason=pinned.suspect))
        elif pinned.send_at > pinned.at:
            delivery = replace(delivery, seq=1, next_attempt_at=pinned.send_at)
            scheduled = Deferred(
                **delivery.step(pinned.at),
                attempt=0,
                reason=Reason.SCHEDULED.value,
                delay_ms=pinned.send_at - pinned.at,
                delay_source=DelaySource.SCHEDULED.value,
                next_attempt_at=pinned.send_at,
            )
            self._draft.events.append(scheduled)
        return delivery

    def _park(self, delivery: Delivery, reason: Reason) -> Delivery:
        decision = park([delivery], reason, self._draft.time.now())
        self._draft.events += decision.events
        return decision.kept.members[0]


def _is_within_limits(request: Request, size: int) -> bool:
    """Any program may write to `requests`, with none of intake's checks."""
    event = request.event
    if files := request.content.files:
        try:
            check_files(len(files), sum(abs(file.size) for file in files))
        except TooLargeError:
            return False
    return (
        size <= MAX_REQUEST_BYTES
        and 0 < len(event.delivery_id) <= 64
        and 0 < len(event.delivery_key) <= 200
        and 0 < event.at < _LATEST_TIME
        and 0 <= event.send_at < _LATEST_TIME
    )


def _digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=16).digest()
