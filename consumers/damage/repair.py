"""Rebuilds a shard whose log has lost records, from `events`, `requests` and what its partitions still hold.

Every open delivery is written again at the end of its partition, and the last transaction moves the checkpoint
there. Until then the checkpoint says that a repair is under way, so one that is interrupted starts again.
"""

import asyncio
from collections.abc import Collection, Iterable
from typing import NamedTuple

import structlog
from msgspec.structs import asdict, replace

from waybill.consumers.damage.survivors import Survey
from waybill.consumers.shard.clock import ShardTime
from waybill.consumers.shard.queues import PartitionQueues
from waybill.consumers.shard.repeats import KEYED_WINDOW_MS, Arrival, encode_sightings, within_window
from waybill.consumers.shard.transaction import PendingTransaction
from waybill.domain.checkpoint import Checkpoint, Position
from waybill.domain.content import Content
from waybill.domain.control import ControlState
from waybill.domain.events import Duplicate, LogDamaged
from waybill.domain.salvage import rebuilt, restated, unknown_outcome
from waybill.domain.work import Decision, Delivery, DeliveryBatch
from waybill.errors import UnavailableError
from waybill.journal import last_records
from waybill.ports import Bounds, Log, Place, Reader, Sighting, Transactor, Write
from waybill.schemas import codec, topics
from waybill.shard_state.checkpoints import Saved, last_checkpoint
from waybill.shard_state.damage import Evidence, damaged_topics
from waybill.shard_state.numbering import checksum

_BYTES_PER_TRANSACTION = 4 * 1024 * 1024
_SIGHTINGS_PER_RECORD = 10_000
_VISIBLE_TRIES = 100
_NEWS_MS = 1_000
"""For a worker to hear of a pause, and for clocks that differ."""

logger = structlog.get_logger()


class Owner(NamedTuple):
    """A worker that has fenced every other writer of the shard."""

    log: Log
    reader: Reader
    transactor: Transactor
    shard: int
    time: ShardTime

    def places(self, queues: Collection[str]) -> list[Place]:
        return [Place(topic, self.shard) for topic in topics.sharded(sorted(queues))]


async def repair(owner: Owner, control_state: ControlState, evidence: Evidence) -> None:
    log, reader, transactor, shard, time = owner
    await _close_transactions(log, transactor, owner.places(control_state.queues))
    found = await last_checkpoint(log, reader, shard)
    if damaged := await damaged_topics(log, reader, shard, found, evidence):
        saved = found or Saved(0, Checkpoint(at=0, lineage="lost"))
        time.resume(saved.checkpoint.rewound_ms, saved.checkpoint.at)
        queues = {
            *control_state.queues,
            *topics.queues_among(saved.checkpoint.positions),
        }  # `control` may be short too
        survey = Survey(reader, shard, saved, await log.bounds(owner.places(queues)), damaged)
        await survey.run(topics.work_topics(sorted(queues)), evidence.admitted_to)
        await _Repair(owner, saved, survey, evidence, control_state).run(queues)
    evidence.repaired()


async def _close_transactions(log: Log, transactor: Transactor, places: list[Place]) -> None:
    """A transaction that has lost its marker hides all that follows it, until its writer's next marker."""
    fillers = {topics.EVENTS: codec.no_events()}  # which other programs read too
    offsets = await transactor.commit([Write(*place, fillers.get(place.topic, b"")) for place in places])
    for _ in range(_VISIBLE_TRIES):
        bounds = await log.bounds(places)
        if all(bounds[place].end > offset for place, offset in zip(places, offsets, strict=True)):
            return
        await asyncio.sleep(0.05)
    raise UnavailableError("The log is damaged, and an open transaction keeps it from being repaired.")


class _Repair:
    def __init__(
        self, owner: Owner, saved: Saved, survey: Survey, evidence: Evidence, control_state: ControlState
    ) -> None:
        self._owner = owner
        self._survey = survey
        self._now = owner.time.now()
        self._evidence = evidence
        self._control_state = control_state
        self._damaged = tuple(sorted(survey.damaged))
        self._old = replace(
            saved.checkpoint, envelopes=tuple(saved.envelope_offsets), repairing=self._damaged
        )
        # Stamps never go back, or a later loss of `outbox` would make these topics look short as well.
        written = {t: max(n, saved.checkpoint.written.get(t, 0)) for t, n in survey.last_stamps.items()}
        self._transaction = PendingTransaction(owner.shard, owner.time, written)
        self._ends = {
            topic: Position(survey.bounds[topic].end, passed=written[topic]) for topic in survey.partitions
        }
        self._quiet_since = min(evidence.idle_since, survey.quiet_since or evidence.idle_since)
        self._partitions = PartitionQueues(owner.log, owner.reader, self._transaction, self._ends)
        self._offsets = {each: at for at, each in survey.requests if each in survey.trails.unheard_of}
        self._done: set[str] = set()
        self._left_to_admission: list[int] = []
        self._sightings: dict[bytes, Sighting] = {}
        self._recovered = self._lost = self._bytes = 0

    async def run(self, queues: Collection[str]) -> None:
        survey = self._survey
        await self._commit(self._old)
        await self._partitions.open(queues)
        flying = [offset for offset, envelope in survey.envelopes.items() if self._keeps_flying(envelope)]
        async for batch in survey.batches():
            await self._copy(batch)
        for envelope in survey.envelopes.values():
            await self._copy(envelope)
        await self._rebuild_the_rest()
        await self._finish(tuple(flying))

    def _keeps_flying(self, envelope: DeliveryBatch) -> bool:
        if keeps := not self._survey.is_blind and all(map(self._survey.is_current, envelope.members)):
            self._done.update(member.pinned.delivery_id for member in envelope.members)
            self._announce(envelope.members)
        return keeps

    async def _copy(self, batch: DeliveryBatch) -> None:
        survey = self._survey
        self._partitions.place(DeliveryBatch(timers := tuple(each for each in batch.members if each.timer)))
        self._bytes += sum(timer.size for timer in timers)
        members = [m for m in batch.members if not m.timer and m.pinned.delivery_id not in self._done]
        current = [member for member in members if survey.is_current(member)]
        self._announce(current)
        # A request goes again whole, or never.
        is_spoilt = batch.frozen and (survey.is_blind or len(current) < len(batch.members))
        exposed: list[Delivery] = []
        safe: list[Delivery] = []
        for member in current:
            (exposed if is_spoilt or (survey.is_blind and self._may_have_gone(member)) else safe).append(
                member
            )
        await self._keep(Decision([], DeliveryBatch(tuple(safe), batch.frozen)))
        await self._keep(unknown_outcome(exposed, self._now))
        for member in members:
            if survey.kept[member.pinned.delivery_id] == member.seq:  # out of date, but it has the content
                content = None if member.erased else member.content
                await self._rebuild(member.pinned.delivery_id, content, member.size)

    def _may_have_gone(self, member: Delivery) -> bool:
        """In a transaction of which nothing is left."""
        pinned, pause = member.pinned, self._control_state.pause(member.pinned.queue, self._now)
        was_paused = pause is not None and pause.since + _NEWS_MS < max(pinned.at, self._old.at)
        return not (
            member.parked or was_paused or max(pinned.at, pinned.send_at) > self._quiet_since + _NEWS_MS
        )

    def _announce(self, members: Iterable[Delivery]) -> None:
        """Says again what `events` has lost of deliveries that are still kept."""
        trails = self._survey.trails
        for member in members:
            trail = trails.open.get(delivery_id := member.pinned.delivery_id)
            if trail is None:
                self._transaction.events.append(
                    replace(member.pinned, offset=self._offsets.get(delivery_id, -1))
                )
            if trail is None or trail.seq < member.seq:
                self._transaction.events += restated(member, self._now)

    async def _rebuild_the_rest(self) -> None:
        survey = self._survey
        async for together in survey.arrivals_by_record():
            for arrival in together:
                record, request, _ = arrival
                delivery_id = request.event.delivery_id
                await self._park_if_forgotten(arrival)
                await self._rebuild(delivery_id, None if request.lost else request.content, len(record.value))
                self._sight(arrival)
            await self._leave_to_admission(together)
        for delivery_id in survey.trails.open:
            await self._rebuild(delivery_id, None, 0)

    async def _leave_to_admission(self, together: list[Arrival]) -> None:
        """A record is admitted whole. If only some of its forms still wait, those are written again."""
        waiting = [a.record for a in together if not self._is_admitted(a.request.event.delivery_id)]
        if len(waiting) == len(together):
            self._left_to_admission += [record.offset for record in waiting[:1]]
            return
        for record in waiting:
            self._transaction.requeue(record)
            await self._count(len(record.value))

    async def _rebuild(self, delivery_id: str, content: Content | None, size: int) -> None:
        trail = self._survey.trails.open.get(delivery_id)
        if trail and delivery_id not in self._done:
            self._lost += content is None and not trail.erased
            self._recovered += content is not None
            await self._keep(rebuilt(trail, content, size, self._now, events_whole=self._survey.events_whole))

    async def _park_if_forgotten(self, arrival: Arrival) -> None:
        """A form that no event names is left to admission, unless its events may have been lost."""
        survey, old, (record, request, _) = self._survey, self._old, arrival
        if survey.events_whole or self._is_admitted(request.event.delivery_id):
            return
        delivery = Delivery(
            request.event, request.content, len(record.value), record.value, erased=request.lost
        )
        if survey.is_blind:
            is_forgotten = self._may_have_gone(delivery)
        else:
            is_forgotten = (
                record.offset < old.positions[topics.REQUESTS].offset or record.offset in old.admitted_ahead
            )
        first = within_window(self._sightings.get(arrival.key), request)
        if is_forgotten and first and first.digest == arrival.sighting.digest:
            event = request.event
            self._transaction.events.append(
                Duplicate(delivery_id=first.delivery_id, ref=event.delivery_id, at=event.at)
            )
            self._done.add(event.delivery_id)
            survey.trails.repeats.add(event.delivery_id)
        elif is_forgotten:
            self._transaction.events.append(replace(request.event, offset=record.offset))
            self._recovered += 1
            await self._keep(unknown_outcome([delivery], self._now))

    def _is_admitted(self, delivery_id: str) -> bool:
        return delivery_id in self._done or delivery_id not in self._survey.trails.unheard_of

    def _sight(self, arrival: Arrival) -> None:
        """`repeats` may have lost the forms that a client can still send again."""
        event = arrival.request.event
        is_first = (
            self._is_admitted(event.delivery_id) and event.delivery_id not in self._survey.trails.repeats
        )
        is_needed = topics.REPEATS in self._survey.damaged or not self._survey.events_whole
        if is_needed and is_first and event.at >= self._old.at - KEYED_WINDOW_MS:
            earlier = self._sightings.get(arrival.key)
            if not (earlier and arrival.request.keyed and event.at - earlier.at <= KEYED_WINDOW_MS):
                self._sightings[arrival.key] = arrival.sighting

    async def _keep(self, decision: Decision) -> None:
        self._partitions.record(decision)
        self._done.update(member.pinned.delivery_id for member in decision.kept.members)
        await self._count(sum(member.size + 500 for member in decision.kept.members))

    async def _count(self, size: int) -> None:
        self._bytes += size
        if self._bytes >= _BYTES_PER_TRANSACTION:
            self._partitions.flush()
            await self._commit(self._old)
            self._bytes = 0

    async def _finish(self, flying: tuple[int, ...]) -> None:
        survey, old = self._survey, self._old
        waiting = self._left_to_admission
        requests = await self._position(topics.REQUESTS, waiting)
        ahead = {offset for offset, _ in survey.requests if offset > requests.offset}.difference(waiting)
        commands, rulings = old.positions.get(topics.COMMANDS), old.rulings
        if commands is None or survey.damaged & {topics.COMMANDS, topics.OUTBOX}:
            commands, rulings = await self._position(topics.COMMANDS, survey.commands.values()), ()
        self._partitions.flush()
        self._write_sightings()
        self._report()
        await self._commit(
            replace(
                old,
                at=max(old.at, self._now),
                lineage=f"{old.lineage.partition('+')[0]}+{self._now}",  # a local index may know of lost forms
                positions={**self._ends, topics.REQUESTS: requests, topics.COMMANDS: commands},
                envelopes=flying,
                rewound_ms=self._transaction.time.rewound_ms,
                rulings=rulings,
                admitted_ahead=tuple(sorted(ahead)),
                stale_progress=self._evidence.admitted_to,
                repairing=(),
                timers_lost=True,
                unsure_before=old.unsure_before if survey.events_whole else self._now,
            )
        )

    def _report(self) -> None:
        notice = LogDamaged(
            at=self._now,
            shard=self._owner.shard,
            topics=self._damaged,
            recovered=self._recovered,
            lost=self._lost,
        )
        self._transaction.events.append(notice)
        logger.error("log_damaged", **asdict(notice))

    async def _position(self, topic: str, waiting: Collection[int]) -> Position:
        start, end = self._survey.bounds[topic]
        place, offset = Place(topic, self._owner.shard), min(waiting, default=end)
        last = await last_records(self._owner.reader, {place: Bounds(start, offset)}, checksum)
        return Position(offset, mark=checksum(last[place]) if last else 0)

    def _write_sightings(self) -> None:
        rows = list(self._sightings.items())
        for start in range(0, len(rows) or 1, _SIGHTINGS_PER_RECORD):
            self._transaction.write(
                topics.REPEATS, encode_sightings(dict(rows[start : start + _SIGHTINGS_PER_RECORD]))
            )

    async def _commit(self, checkpoint: Checkpoint) -> None:
        writes = self._transaction.take()
        record = codec.encode(replace(checkpoint, written=self._transaction.written))
        await self._owner.transactor.commit([*writes, Write(topics.OUTBOX, self._owner.shard, record)])
