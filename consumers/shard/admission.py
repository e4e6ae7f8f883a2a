"""Admission: takes forms from `requests` into their queues. It drops repeats, and parks what cannot go."""

from collections.abc import Sequence

from msgspec.structs import replace

from waybill.consumers.live_config import LiveConfig
from waybill.consumers.shard.cases import Cases
from waybill.consumers.shard.queues import PartitionQueues
from waybill.consumers.shard.repeats import Arrival, Repeats
from waybill.consumers.shard.requests import read_request
from waybill.consumers.shard.transaction import PendingTransaction
from waybill.domain.checkpoint import Checkpoint, Position
from waybill.domain.content import Request
from waybill.domain.control import URGENT
from waybill.domain.events import (
    OVER_RATE_LIMIT,
    Deferred,
    DeliveryRequested,
    Duplicate,
    Quarantined,
    Reason,
)
from waybill.domain.lifecycle import evolve
from waybill.domain.outcomes import park
from waybill.domain.retry import DelaySource
from waybill.domain.salvage import UNSEEN_STEPS
from waybill.domain.suspects import SuspectAllowance
from waybill.domain.work import Delivery, DeliveryBatch
from waybill.ports import Fetched, Record
from waybill.schemas import codec, topics
from waybill.shard_state.numbering import checksum


class Admission:
    def __init__(
        self,
        config: LiveConfig,
        transaction: PendingTransaction,
        partitions: PartitionQueues,
        repeats: Repeats,
        saved: Checkpoint,
        start: Position,
        cases: Cases,
    ) -> None:
        self.position = start
        self.ahead = set(saved.admitted_ahead)
        """The offsets beyond `position` that were admitted out of turn."""
        self.suspects = SuspectAllowance(saved.suspects, config.shards)
        self._config = config
        self._transaction = transaction
        self._partitions = partitions
        self._repeats = repeats
        self._cases = cases

    async def admit(self, batch: Fetched) -> None:
        if batch.next_offset == self.position.offset:
            return
        await self._admit_all(batch.records)
        mark = next((checksum(r) for r in reversed(batch.records) if r.value), self.position.mark)
        self.position, self._transaction.moved = Position(batch.next_offset, mark=mark), True
        self.ahead = {offset for offset in self.ahead if offset >= batch.next_offset}

    async def admit_ahead(self, records: Sequence[Record]) -> None:
        if records:
            await self._admit_all(records)
            self.ahead.update(record.offset for record in records)
            self._transaction.moved = True

    async def _admit_all(self, records: Sequence[Record]) -> None:
        read = [
            (r, read_request(r))
            for r in codec.split_requests(records)
            if r.value and r.offset not in self.ahead
        ]
        await self._learn([request for _, request in read])
        arrivals = []
        for record, request in read:
            if request:
                arrivals.append(Arrival.of(record, request))
            else:
                self._transaction.set_aside(topics.REQUESTS, record)
        self._repeats.expect(arrivals)
        admitted = []
        for arrival in arrivals:
            if delivery := self._admit(arrival):
                admitted.append(delivery)
                admitted += self._cases.admit(delivery, keyed=arrival.request.keyed)
        self._partitions.place(self._partitions.filtered(DeliveryBatch(tuple(admitted))))

    async def _learn(self, requests: list[Request | None]) -> None:
        """A revision is acknowledged before any request names it, so it is in `control` by now or never.
        So is a newer format, which stops this worker before it can set a newer request aside."""
        control_state = self._config.control_state
        if any(
            r is None
            or r.event.queue not in control_state.queues
            or r.event.template_revision not in control_state.templates
            for r in requests
        ):
            await self._config.control.catch_up()
        await self._partitions.open(control_state.queues)

    def _admit(self, arrival: Arrival) -> Delivery | None:
        record, request, _ = arrival
        event = request.event
        first, reused = self._repeats.judge(arrival)
        if first:
            if first != event.delivery_id:  # else the producer wrote one submission twice
                self._transaction.events.append(
                    Duplicate(delivery_id=first, ref=event.delivery_id, at=event.at)
                )
            return None
        delivery = Delivery(event, request.content, len(record.value), record.value)
        self._transaction.events.append(replace(event, offset=record.offset))
        if request.lost:
            return self._park(replace(delivery, seq=UNSEEN_STEPS), Reason.LOST)
        if reused and not self._is_emergency(event):
            return self._park(delivery, Reason.KEY_REUSED)
        return self._screen(delivery)

    def _is_emergency(self, event: DeliveryRequested) -> bool:
        queue = self._config.control_state.queues.get(event.queue)
        return bool(event.hazard) or (queue is not None and queue.priority == URGENT)

    def _screen(self, delivery: Delivery) -> Delivery:
        pinned = delivery.pinned
        if topics.queue(pinned.queue) not in self._partitions.by_topic:
            return self._park(delivery, Reason.UNKNOWN_QUEUE)
        if pinned.template_revision not in self._config.control_state.templates:
            return self._park(delivery, Reason.UNKNOWN_TEMPLATE)
        if pinned.quarantined:
            return self._quarantine(delivery)
        if pinned.suspect and not self.suspects.take(pinned, self._transaction.time.now()):
            if pinned.suspect == OVER_RATE_LIMIT:  # it has the key of the same form sent within the limit
                self._repeats.withdraw([(pinned.delivery_id, pinned.at)])
            return self._quarantine(delivery)
        return self._schedule(delivery) if pinned.send_at > pinned.at else delivery

    def _quarantine(self, delivery: Delivery) -> Delivery:
        pinned = delivery.pinned
        return self._take_step(delivery, Quarantined(**delivery.next_step(pinned.at), reason=pinned.suspect))

    def _schedule(self, delivery: Delivery) -> Delivery:
        pinned = delivery.pinned
        scheduled = Deferred(
            **delivery.next_step(pinned.at),
            attempt=0,
            reason=Reason.SCHEDULED.value,
            delay_ms=pinned.send_at - pinned.at,
            delay_source=DelaySource.SCHEDULED.value,
            next_attempt_at=pinned.send_at,
        )
        return self._take_step(delivery, scheduled)

    def _take_step(self, delivery: Delivery, step: Quarantined | Deferred) -> Delivery:
        self._transaction.events.append(step)
        return evolve(delivery, step)

    def _park(self, delivery: Delivery, reason: Reason) -> Delivery:
        decision = park([delivery], reason, self._transaction.time.now())
        self._transaction.events += decision.events
        return decision.kept.members[0]
