"""Rebuilds a shard whose log has lost records, from `events`, `requests` and what its lanes still hold.

Every open delivery is written again at the end of its lane, and the last transaction moves the checkpoint
there. Until then the checkpoint says that a repair is under way, so one that is interrupted starts again.
"""

import asyncio
from collections.abc import Collection

import structlog
from msgspec.structs import replace

from waybill.consumers.checkpoints import Saved, last_checkpoint
from waybill.consumers.draft import Draft
from waybill.consumers.integrity import Evidence, damaged_topics
from waybill.consumers.lanes import Lanes
from waybill.consumers.repeats import KEYED_WINDOW_MS, Arrival, encode_sightings
from waybill.consumers.stamps import checksum
from waybill.consumers.survey import Survey
from waybill.consumers.timekeeping import ShardTime
from waybill.domain.checkpoint import Checkpoint, Position
from waybill.domain.content import Content
from waybill.domain.events import LogDamaged
from waybill.domain.outcomes import Decision
from waybill.domain.salvage import rebuilt, restated, unknown_outcome
from waybill.domain.work import Delivery, Parcel
from waybill.errors import UnavailableError
from waybill.journal import last_records
from waybill.ports import Bounds, Log, Place, Reader, Sighting, Transactor, Write
from waybill.schemas import codec, topics

_BYTES_PER_TRANSACTION = 4 * 1024 * 1024
_SIGHTINGS_PER_RECORD = 10_000
_VISIBLE_TRIES = 100

logger = structlog.get_logger()


async def repair(
    log: Log,
    reader: Reader,
    transactor: Transactor,
    shard: int,
    time: ShardTime,
    queues: Collection[str],
    evidence: Evidence,
) -> None:
    await _close_transactions(log, transactor, [Place(t, shard) for t in topics.sharded(sorted(queues))])
    found = await last_checkpoint(log, reader, shard)
    if damaged := await damaged_topics(log, reader, shard, found, evidence):
        saved = found or Saved(0, Checkpoint(at=0, lineage="lost"))
        await _Repair(log, reader, transactor, shard, time, saved).run(queues, damaged)


async def _close_transactions(log: Log, transactor: Transactor, places: list[Place]) -> None:
    """A transaction that has lost its marker hides all that follows it, until its writer's next marker."""
    offsets = await transactor.commit([Write(*place, b"") for place in places])
    for _ in range(_VISIBLE_TRIES):
        bounds = await log.bounds(places)
        if all(bounds[place].end > offset for place, offset in zip(places, offsets, strict=True)):
            return
        await asyncio.sleep(0.05)
    raise UnavailableError("The log is damaged, and an open transaction keeps it from being repaired.")


class _Repair:
    def __init__(
        self, log: Log, reader: Reader, transactor: Transactor, shard: int, time: ShardTime, saved: Saved
    ) -> None:
        self._log = log
        self._reader = reader
        self._transactor = transactor
        self._shard = shard
        self._now = time.now()
        self._saved = Saved(saved.offset, replace(saved.checkpoint, envelopes=tuple(saved.envelope_offsets)))
        time.resume(saved.checkpoint.rewound_ms, saved.checkpoint.at)
        self._draft = Draft(shard, time, {})
        self._done: set[str] = set()
        self._sightings: dict[bytes, Sighting] = {}
        self._recovered = self._lost = self._bytes = 0

    async def run(self, queues: Collection[str], damaged: set[str]) -> None:
        old = self._saved.checkpoint
        queues = {*queues, *topics.queues_among(old.positions)}  # `control` may have lost some
        bounds = await self._log.bounds([Place(t, self._shard) for t in topics.sharded(sorted(queues))])
        self._survey = survey = Survey(self._reader, self._shard, self._saved, bounds, damaged)
        lanes = topics.lanes(sorted(queues))
        await survey.run(lanes)
        self._offsets = {each: at for at, each in survey.requests.items() if each in survey.trails.unheard_of}
        await self._commit(replace(old, repairing=tuple(sorted(survey.damaged))))

        ends = {topic: Position(survey.bounds[topic].end) for topic in lanes}
        self._lanes = Lanes(self._log, self._reader, self._draft, ends)
        await self._lanes.open(queues)
        self._draft.written |= survey.last_stamps
        flying = [offset for offset, envelope in survey.envelopes.items() if self._keeps_flying(envelope)]
        async for parcel in survey.parcels(lanes):
            await self._copy(parcel)
        for envelope in survey.envelopes.values():
            await self._copy(replace(envelope, seal=None), only_stale=not survey.is_blind)
        await self._rebuild_the_rest()
        await self._finish(ends, tuple(flying))

    def _keeps_flying(self, envelope: Parcel) -> bool:
        if keeps := not self._survey.is_blind and all(map(self._survey.is_current, envelope.members)):
            self._done.update(member.pinned.delivery_id for member in envelope.members)
            self._announce(envelope)
        return keeps

    async def _copy(self, parcel: Parcel, *, only_stale: bool = False) -> None:
        survey = self._survey
        members = [member for member in parcel.members if member.pinned.delivery_id not in self._done]
        current = [] if only_stale else [member for member in members if survey.is_current(member)]
        if parcel.seal and len(current) < len(parcel.members):  # a request is repeated whole, or not at all
            current = []
        self._announce(Parcel(tuple(current)))
        exposed = [m for m in current if survey.is_blind and not m.parked and m.pinned.send_at <= self._now]
        safe = [member for member in current if member not in exposed] if exposed else current
        await self._keep(Decision([], Parcel(tuple(safe), parcel.seal)))
        await self._keep(unknown_outcome(exposed, self._now))
        for member in members:
            if survey.kept[member.pinned.delivery_id] == member.seq:  # stale, but it has the content
                await self._rebuild(
                    member.pinned.delivery_id, None if member.erased else member.content, member.size
                )

    def _announce(self, parcel: Parcel) -> None:
        """Says again what `events` has lost of deliveries that are still kept."""
        trails = self._survey.trails
        for member in parcel.members:
            trail = trails.open.get(delivery_id := member.pinned.delivery_id)
            if trail is None:
                self._draft.events.append(replace(member.pinned, offset=self._offsets.get(delivery_id, -1)))
            if trail is None or trail.seq < member.seq:
                self._draft.events += restated(member, self._now)

    async def _rebuild_the_rest(self) -> None:
        survey = self._survey
        async for arrival in survey.arrivals():
            record, request, _ = arrival
            delivery_id = request.event.delivery_id
            if delivery_id in survey.trails.unheard_of and self._may_have_been_admitted(arrival):
                await self._park_unheard_of(arrival)
            await self._rebuild(delivery_id, None if request.lost else request.content, len(record.value))
            self._sight(arrival)
        for delivery_id in survey.trails.open:
            await self._rebuild(delivery_id, None, 0)

    async def _rebuild(self, delivery_id: str, content: Content | None, size: int) -> None:
        trail = self._survey.trails.open.get(delivery_id)
        if trail and delivery_id not in self._done:
            self._lost += content is None and not trail.erased
            self._recovered += content is not None
            await self._keep(rebuilt(trail, content, size, self._now, events_whole=self._survey.events_whole))

    def _may_have_been_admitted(self, arrival: Arrival) -> bool:
        if self._survey.events_whole or arrival.request.event.delivery_id in self._done:
            return False
        old, offset = self._saved.checkpoint, arrival.record.offset
        return (
            self._survey.is_blind
            or offset < old.positions[topics.REQUESTS].offset
            or offset in old.admitted_ahead
        )

    async def _park_unheard_of(self, arrival: Arrival) -> None:
        record, request, _ = arrival
        self._draft.events.append(replace(request.event, offset=record.offset))
        self._recovered += 1
        delivery = Delivery(
            request.event, request.content, len(record.value), record.value, erased=request.lost
        )
        await self._keep(unknown_outcome([delivery], self._now))

    def _is_admitted(self, delivery_id: str) -> bool:
        return delivery_id in self._done or delivery_id not in self._survey.trails.unheard_of

    def _sight(self, arrival: Arrival) -> None:
        """`repeats` may have lost the forms that a client can still send again."""
        event = arrival.request.event
        is_first = (
            self._is_admitted(event.delivery_id) and event.delivery_id not in self._survey.trails.repeats
        )
        is_needed = topics.REPEATS in self._survey.damaged or self._survey.is_blind
        if is_needed and is_first and event.at >= self._saved.checkpoint.at - KEYED_WINDOW_MS:
            earlier = self._sightings.get(arrival.key)
            if not (earlier and arrival.request.keyed and event.at - earlier.at <= KEYED_WINDOW_MS):
                self._sightings[arrival.key] = arrival.sighting

    async def _keep(self, decision: Decision) -> None:
        self._lanes.record(decision)
        self._done.update(member.pinned.delivery_id for member in decision.kept.members)
        self._bytes += sum(member.size + 500 for member in decision.kept.members)
        if self._bytes >= _BYTES_PER_TRANSACTION:
            self._lanes.flush()
            await self._commit(replace(self._saved.checkpoint, repairing=tuple(sorted(self._survey.damaged))))
            self._bytes = 0

    async def _finish(self, ends: dict[str, Position], flying: tuple[int, ...]) -> None:
        survey, old = self._survey, self._saved.checkpoint
        waiting = [offset for offset, each in survey.requests.items() if not self._is_admitted(each)]
        requests = await self._position(topics.REQUESTS, waiting)
        commands = await self._position(topics.COMMANDS, survey.commands.values())
        if survey.damaged.isdisjoint((topics.COMMANDS, topics.OUTBOX)) and topics.COMMANDS in old.positions:
            commands, rulings = old.positions[topics.COMMANDS], old.rulings
        else:
            rulings = ()
        self._lanes.flush()
        self._write_sightings()
        damaged = tuple(sorted(survey.damaged))
        counts = {"recovered": self._recovered, "lost": self._lost}
        self._draft.events.append(LogDamaged(at=self._now, shard=self._shard, topics=damaged, **counts))
        ahead = (o for o, each in survey.requests.items() if o > requests.offset and self._is_admitted(each))
        await self._commit(
            replace(
                old,
                at=max(old.at, self._now),
                lineage=f"{old.lineage.partition('+')[0]}+{self._now}",  # local indexes may know of what is lost
                positions={**ends, topics.REQUESTS: requests, topics.COMMANDS: commands},
                envelopes=flying,
                rewound_ms=self._draft.time.rewound_ms,
                rulings=rulings,
                admitted_ahead=tuple(ahead),
                repairing=(),
            ),
            final=True,
        )
        logger.error("log_damaged", shard=self._shard, topics=damaged, **counts)

    async def _position(self, topic: str, waiting: Collection[int]) -> Position:
        start, end = self._survey.bounds[topic]
        place, offset = Place(topic, self._shard), min(waiting, default=end)
        last = await last_records(self._reader, {place: Bounds(start, offset)}, checksum)
        return Position(offset, mark=checksum(last[place]) if last else 0)

    def _write_sightings(self) -> None:
        rows = list(self._sightings.items())
        for start in range(0, len(rows) or 1, _SIGHTINGS_PER_RECORD):
            self._draft.write(
                topics.REPEATS, encode_sightings(dict(rows[start : start + _SIGHTINGS_PER_RECORD]))
            )

    async def _commit(self, checkpoint: Checkpoint, *, final: bool = False) -> None:
        writes = self._draft.take()
        checkpoint = replace(checkpoint, written=self._draft.written) if final else checkpoint
        await self._transactor.commit([*writes, Write(topics.OUTBOX, self._shard, codec.encode(checkpoint))])
