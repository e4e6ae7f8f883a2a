"""Reads all that a damaged shard still holds, and works out how far each part can be believed."""

from collections.abc import AsyncIterator, Collection
from contextlib import suppress

from waybill.consumers.shard.repeats import Arrival, sightings_in
from waybill.consumers.shard.requests import read_request
from waybill.domain.checkpoint import Position
from waybill.domain.commands import Command
from waybill.domain.events import CommandApplied, DeliveryRequested, Event, LogDamaged
from waybill.domain.salvage import Trails
from waybill.domain.work import Delivery, DeliveryBatch
from waybill.journal import records_in
from waybill.ports import Bounds, Place, Reader, Record
from waybill.schemas import codec, topics
from waybill.shard_state.checkpoints import Saved, open_envelopes
from waybill.shard_state.numbering import stamp_of
from waybill.shard_state.open_work import unread_part

_PROGRESS_MS = 5_000


class Survey:
    def __init__(
        self, reader: Reader, shard: int, saved: Saved, bounds: dict[Place, Bounds], damaged: Collection[str]
    ) -> None:
        self.damaged = set(damaged)
        self.bounds = {place.topic: span for place, span in bounds.items()}
        self.partitions: Collection[str] = ()
        self.envelopes: dict[int, DeliveryBatch] = {}
        self.kept: dict[str, int] = {}
        """The `seq` of the latest copy of each delivery in a partition or in flight."""
        self.requests: list[tuple[int, str]] = []
        """Each id, with the offset that it may share with others."""
        self.commands: dict[tuple[str, int], int] = {}
        """The offset of each that has no result."""
        self.last_stamps = {topics.EVENTS: 0, topics.REPEATS: 0}
        self.quiet_since = 0
        """If it is known: no transaction, lost or not, came after this time."""
        self.trails = Trails(())
        self._last_event_at = 0
        self._reader = reader
        self._shard = shard
        self._saved = saved
        self._last_admitted: DeliveryRequested | None = None

    @property
    def events_whole(self) -> bool:
        return topics.EVENTS not in self.damaged and not self.is_blind

    @property
    def is_blind(self) -> bool:
        """`outbox` and `events` can each stand in for the other. But when one of them and another topic are
        both short, whole transactions may be gone from both, and anything open may have been sent."""
        return len(self.damaged) > 1 and not self.damaged.isdisjoint((topics.OUTBOX, topics.EVENTS))

    async def run(self, partitions: Collection[str], admitted_to: int) -> None:
        self.partitions = partitions
        self.last_stamps |= dict.fromkeys(partitions, 0)
        found = await open_envelopes(self._reader, self._shard, self._saved)
        self.envelopes = {offset: envelope for offset, envelope in found.items() if envelope}
        for envelope in self.envelopes.values():
            self._note(envelope)
        async for batch in self.batches():
            self._note(batch)
        self.requests = [(a.record.offset, a.request.event.delivery_id) async for a in self.arrivals()]
        await self._read_commands()
        sighted = await self._read_repeats()
        self.trails = Trails([*self.kept, *(each for _, each in self.requests)])
        await self._read_events()
        self._cross_check(sighted, admitted_to)
        if self.is_blind:
            self.quiet_since = await self._quiet_since(admitted_to)

    def is_current(self, member: Delivery) -> bool:
        """Whether this copy is the delivery as it now stands, and not one that it has since left behind."""
        delivery_id = member.pinned.delivery_id
        if self.kept.get(delivery_id) != member.seq:
            return False
        trail = self.trails.open.get(delivery_id)
        return member.seq >= trail.seq if trail else delivery_id in self.trails.unheard_of

    async def batches(self) -> AsyncIterator[DeliveryBatch]:
        for topic in self.partitions:
            position = self._saved.checkpoint.positions.get(topic, Position(0))
            async for record in self._records(topic, position.offset):
                self.last_stamps[topic] = max(stamp_of(record), self.last_stamps[topic])
                with suppress(codec.UndecodableError):  # its members are rebuilt from their events
                    yield unread_part(record, position)

    async def arrivals(self) -> AsyncIterator[Arrival]:
        async for together in self.arrivals_by_record():
            for arrival in together:
                yield arrival

    async def arrivals_by_record(self) -> AsyncIterator[list[Arrival]]:
        async for record in self._records(topics.REQUESTS):
            members = codec.split_requests([record])
            yield [Arrival.of(member, request) for member in members if (request := read_request(member))]

    def _records(self, topic: str, since: int = 0) -> AsyncIterator[Record]:
        start, end = self.bounds[topic]
        return records_in(self._reader, Place(topic, self._shard), Bounds(max(start, since), end))

    def _note(self, batch: DeliveryBatch) -> None:
        for member in (member for member in batch.members if not member.timer):
            delivery_id = member.pinned.delivery_id
            self.kept[delivery_id] = max(member.seq, self.kept.get(delivery_id, 0))

    async def _read_commands(self) -> None:
        async for record in self._records(topics.COMMANDS):
            with suppress(codec.UndecodableError):  # it is not a command
                command = codec.decode(record.value, Command)
                self.commands.setdefault((command.command_id, command.part), record.offset)

    async def _read_repeats(self) -> set[str]:
        sighted: set[str] = set()
        async for record in self._records(topics.REPEATS):
            sighted.update(sighting.delivery_id for sighting in sightings_in(record).values())
            self.last_stamps[topics.REPEATS] = stamp_of(record) or self.last_stamps[topics.REPEATS]
        return sighted

    async def _read_events(self) -> None:
        has_gap = False
        async for record in self._records(topics.EVENTS):
            try:
                events = codec.decode_events(record.value)
            except codec.UndecodableError:
                continue  # if a worker wrote it, that leaves a gap in the stamps
            if stamped := stamp_of(record):
                has_gap |= stamped != self.last_stamps[topics.EVENTS] + 1
                self.last_stamps[topics.EVENTS] = stamped
                self._last_event_at = max([self._last_event_at, *(event.at for event in events)])
            for event in events:
                self._add(event)
                has_gap &= not (stamped and isinstance(event, LogDamaged))  # it has been made up for
        if has_gap:
            self.damaged.add(topics.EVENTS)

    def _add(self, event: Event) -> None:
        self.trails.add(event)
        if isinstance(event, CommandApplied):
            self.commands.pop((event.command_id, event.part), None)
        elif isinstance(event, DeliveryRequested):
            self._last_admitted = event
        elif isinstance(event, LogDamaged):
            self._last_admitted = None

    async def _quiet_since(self, admitted_to: int) -> int:
        """A worker that had gone on would have admitted the next form, and soon told the group."""
        async for record, request, _ in self.arrivals():
            if request.event.delivery_id in self.trails.unheard_of:
                is_news = admitted_to > 0 and record.offset >= admitted_to
                return max(request.event.at, self._last_event_at) + _PROGRESS_MS if is_news else 0
        return 0

    def _cross_check(self, sighted: set[str], admitted_to: int) -> None:
        """An old checkpoint cannot show what was lost after it. The other topics can."""
        trails, last = self.trails, self._last_admitted
        is_ahead = any(seq > trails.open[each].seq for each, seq in self.kept.items() if each in trails.open)
        if is_ahead or trails.unheard_of & {*self.kept, *sighted}:
            self.damaged.add(topics.EVENTS)
        passed = (each for offset, each in self.requests if offset < admitted_to)
        if topics.OUTBOX in self.damaged and not trails.unheard_of.isdisjoint(passed):
            self.damaged.add(topics.EVENTS)
        is_kept = last and last.offset >= self.bounds[topics.REQUESTS].start
        if last and is_kept and (last.offset, last.delivery_id) not in self.requests:
            self.damaged.add(topics.REQUESTS)
