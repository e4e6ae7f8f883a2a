"""Making one envelope out of what is at the head of a queue."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import lz4.frame
from msgspec.structs import replace

from waybill.consumers.sending.in_flight import InFlight
from waybill.consumers.shard.queues import PartitionQueue, PartitionQueues
from waybill.consumers.shard.transaction import PendingTransaction
from waybill.consumers.station import Setup, Station
from waybill.domain import envelopes
from waybill.domain.attaching import FileTerms
from waybill.domain.content import Email
from waybill.domain.control import URGENT, QueueDefinition
from waybill.domain.events import Reason
from waybill.domain.outcomes import halved, lapse, park
from waybill.domain.work import MAX_BATCH_BYTES, Delivery, DeliveryBatch, FrozenRequest
from waybill.rendering import Renderer, RenderError
from waybill.schemas import topics

_MAX_BODY_BYTES = topics.MAX_RECORD_BYTES - 2 * MAX_BATCH_BYTES

_renderer = lru_cache(maxsize=256)(Renderer)


class Source(NamedTuple):
    """One queue's ready work for one provider: its envelopes in doubt, its loose deliveries, or its suspects."""

    queue: QueueDefinition
    provider: str
    partitions: tuple[PartitionQueue, ...]
    setup: Setup  # as it was when the step began: a reload can come at any `await`
    in_doubt: bool = False
    suspect: bool = False
    moved_from: str = ""  # the held provider that it is failing over from
    moved_for: str = ""

    @property
    def urgent(self) -> bool:
        return self.queue.priority == URGENT

    @property
    def name(self) -> str:
        """For `Blocked`: what keeps a queue's suspects waiting may not apply to the rest."""
        return topics.suspect(self.queue.name) if self.suspect else self.queue.name


class Batcher:
    def __init__(
        self,
        station: Station,
        transaction: PendingTransaction,
        partitions: PartitionQueues,
        in_flight: InFlight,
    ) -> None:
        self._station = station
        self._transaction = transaction
        self._partitions = partitions
        self._in_flight = in_flight

    async def sources(self, queue: QueueDefinition) -> list[Source]:
        """What is in doubt goes first, since its key is ageing. Then retries, new work, and suspects."""
        found, setup = [], self._station.setup
        doubt = self._partitions.by_topic[topics.doubt(queue.name)]
        if frozen := await self._next_in_doubt(doubt, queue, setup):
            found.append(Source(queue, frozen.provider, (doubt,), setup, in_doubt=True))
        due, new = (
            self._partitions.by_topic[topics.due(queue.name)],
            self._partitions.by_topic[topics.queue(queue.name)],
        )
        if await due.head() or await new.head():
            found.append(Source(queue, setup.provider_of(queue), (due, new), setup))
        suspect = self._partitions.by_topic[topics.suspect(queue.name)]
        if await suspect.head():
            ranked = replace(queue, priority=max(queue.priority, URGENT + 1))
            found.append(Source(ranked, setup.provider_of(queue), (suspect,), setup, suspect=True))
        return found

    async def has_more(self, source: Source) -> bool:
        if source.in_doubt:
            frozen = await self._next_in_doubt(source.partitions[0], source.queue, source.setup)
            return frozen is not None and frozen.provider == source.provider
        return any([await partition.head() for partition in source.partitions])

    async def freeze_next(self, source: Source, most: int, at: int, *, probe: bool = False) -> int:
        """Gives the number of emails, which is 0 if all that it took had to go elsewhere."""
        if not await self.has_more(source):
            return 0
        if source.in_doubt:
            envelope = self._partitions.take(source.partitions[0])
            if not envelope.members:  # an erasure has just withdrawn it
                return 0
            assert envelope.frozen
            members = list(envelope.members)
            frozen: FrozenRequest | None = replace(
                envelope.frozen, worker=self._station.worker, attempted_at=at
            )
        else:
            members, emails = self._render(source, self._screen(await self._gather(source, most)))
            frozen = self._freeze(source, members, emails, at) if members else None
        if frozen is None:
            return 0
        frozen = replace(frozen, probe=probe)
        if source.moved_from:
            members = self._fail_over(members, source)
        attempted, events = envelopes.attempt(members, frozen)
        self._transaction.events += events
        self._in_flight.add(attempted, frozen, source.setup.providers[source.provider])
        return len(attempted)

    async def _next_in_doubt(
        self, partition: PartitionQueue, queue: QueueDefinition, setup: Setup
    ) -> FrozenRequest | None:
        """On the way, parks or reissues each envelope that can no longer go safely."""
        time = self._transaction.time
        while head := await partition.head():
            if head.frozen is None or head.members[0].next_attempt_at > time.now():
                self._partitions.place(self._partitions.take(partition))
            elif any(map(self._may_have_gone, head.members)):
                self._park(self._partitions.take(partition).members, Reason.OUTCOME_UNKNOWN, "restored")
            elif not envelopes.may_resend(
                head.frozen, setup.traits(head.frozen.provider), queue, time.steady()
            ):
                self._partitions.record(
                    lapse(self._partitions.take(partition).members, head.frozen, queue, time.now())
                )
                time.wake_in(-1)
            else:
                return head.frozen
        return None

    async def _gather(self, source: Source, most: int) -> list[Delivery]:
        members: list[Delivery] = []
        for partition in source.partitions:
            while head := await partition.head():
                count = envelopes.room_for(head.members, members, most)
                if not count:
                    return members
                members += self._partitions.take(partition, count).members
        return members

    def _screen(self, members: list[Delivery]) -> list[Delivery]:
        now, fit = self._transaction.time.now(), []
        for member in members:
            if member.next_attempt_at > now:  # it came due by a clock that was ahead of this one
                self._partitions.place(DeliveryBatch((member,)))
            elif self._may_have_gone(member):
                self._park([member], Reason.OUTCOME_UNKNOWN, "restored")
            else:
                fit.append(member)
        return fit

    def _may_have_gone(self, member: Delivery) -> bool:
        restored_at, pinned = self._station.control_state.restored_at, member.pinned
        return bool(restored_at) and max(pinned.at, pinned.send_at, member.released_at) < restored_at

    def _render(self, source: Source, members: list[Delivery]) -> tuple[list[Delivery], list[Email]]:
        control_state, rendered, emails = self._station.control_state, [], []
        terms = FileTerms(
            max_email_bytes=source.setup.providers[source.provider].traits.max_email_bytes,
            public_url=source.setup.settings.public_url,
            keys=control_state.signing_keys,
        )
        for member in members:
            template = control_state.templates.get(member.pinned.template_revision)
            if template is None:
                self._park([member], Reason.UNKNOWN_TEMPLATE)
                continue
            try:
                own = replace(terms, max_email_bytes=0) if member.link_files else terms
                render = _renderer(template).render
                emails.append(render(member.pinned, member.content, own, possible_repeat=member.reissued))
                rendered.append(member)
            except RenderError:
                self._park([member], Reason.TEMPLATE_ERROR)
        if redirect := self._station.setup.settings.redirect_all_to:
            emails = [replace(email, to=(redirect,)) for email in emails]
        return rendered, emails

    def _freeze(
        self, source: Source, members: list[Delivery], emails: list[Email], at: int
    ) -> FrozenRequest | None:
        provider = source.setup.providers[source.provider]
        body = lz4.frame.compress(provider.freeze(emails))
        if len(body) <= _MAX_BODY_BYTES:
            return FrozenRequest(
                provider=source.provider,
                endpoint=provider.traits.endpoint,
                request_key=envelopes.request_key(members),
                body=body,
                worker=self._station.worker,
                attempted_at=at,
                frozen_at=self._transaction.time.steady(),
                keyed=bool(provider.traits.key_memory_ms),
                files=emails[0].files,
                lists_files=True,
            )
        if len(members) == 1:
            self._park(members, Reason.TEMPLATE_ERROR, "too_large")
        else:
            self._partitions.place(DeliveryBatch(tuple(halved(members))))
        return None

    def _fail_over(self, members: list[Delivery], source: Source) -> list[Delivery]:
        now = self._transaction.time.now()
        moves = [
            envelopes.fail_over(m, source.moved_from, source.provider, source.moved_for, now) for m in members
        ]
        self._transaction.events += [event for _, event in moves]
        return [member for member, _ in moves]

    def _park(self, members: Sequence[Delivery], reason: Reason, error_name: str = "") -> None:
        self._partitions.record(park(members, reason, self._transaction.time.now(), error_name))
