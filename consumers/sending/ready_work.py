"""Finds the deliveries that are ready to go, and takes one request's worth from the head of a queue."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from waybill.consumers.live_config import LiveConfig, Setup
from waybill.consumers.shard.clock import ShardTime
from waybill.consumers.shard.queues import PartitionQueue, PartitionQueues
from waybill.domain import attempts
from waybill.domain.control import URGENT, QueueDefinition
from waybill.domain.events import Reason
from waybill.domain.outcomes import lapse, park
from waybill.domain.replies import Traits
from waybill.domain.work import Delivery, DeliveryBatch, FrozenRequest
from waybill.schemas import topics


class Source(NamedTuple):
    """One queue's ready work for one provider: its requests in doubt, its loose deliveries, or its suspects."""

    queue: QueueDefinition
    provider: str
    partitions: tuple[PartitionQueue, ...]
    setup: Setup  # as it was when the step began: a reload can come at any `await`
    in_doubt: bool = False
    suspect: bool = False
    moved_from: str = ""  # the held provider that it is failing over from
    moved_for: str = ""

    @property
    def traits(self) -> Traits:
        return self.setup.providers[self.provider].traits

    @property
    def urgent(self) -> bool:
        return self.queue.priority == URGENT

    @property
    def goes_outside(self) -> bool:
        """Whether the next to go is a receipt or a program's email."""
        head = next(filter(None, (partition.peek() for partition in self.partitions)), None)
        return head is not None and head.members[0].goes_outside

    @property
    def takes_forms(self) -> bool:
        settings = self.setup.settings.queues.get(self.queue.name)
        return bool(settings and settings.to)

    @property
    def name(self) -> str:
        """For `Blocked`: what keeps a queue's suspects waiting may not apply to the rest."""
        return topics.suspect(self.queue.name) if self.suspect else self.queue.name


class ReadyWork:
    def __init__(self, config: LiveConfig, partitions: PartitionQueues, time: ShardTime) -> None:
        self._config = config
        self._partitions = partitions
        self._time = time

    async def sources(self, queue: QueueDefinition) -> list[Source]:
        """What is in doubt goes first, since its key is ageing. Then retries, new work, and suspects."""
        found, setup, by_topic = [], self._config.setup, self._partitions.by_topic
        doubt = by_topic[topics.doubt(queue.name)]
        if frozen := await self._next_in_doubt(doubt, queue, setup):
            found.append(Source(queue, frozen.provider, (doubt,), setup, in_doubt=True))
        due, new = by_topic[topics.due(queue.name)], by_topic[topics.queue(queue.name)]
        if await due.head() or await new.head():
            found.append(Source(queue, setup.provider_of(queue), (due, new), setup))
        suspect = by_topic[topics.suspect(queue.name)]
        if await suspect.head():
            ranked = replace(queue, priority=max(queue.priority, URGENT + 1))
            found.append(Source(ranked, setup.provider_of(queue), (suspect,), setup, suspect=True))
        return found

    async def has_more(self, source: Source) -> bool:
        if source.in_doubt:
            frozen = await self._next_in_doubt(source.partitions[0], source.queue, source.setup)
            return frozen is not None and frozen.provider == source.provider
        return any([await partition.head() for partition in source.partitions])

    async def take(self, source: Source, most: int) -> DeliveryBatch:
        """What is to share one request. It is empty if all that came up had to go elsewhere."""
        if not await self.has_more(source):
            return DeliveryBatch(())
        if source.in_doubt:
            return self._partitions.take(source.partitions[0])
        return DeliveryBatch(tuple(self._screen(await self._gather(source, most))))

    async def _next_in_doubt(
        self, partition: PartitionQueue, queue: QueueDefinition, setup: Setup
    ) -> FrozenRequest | None:
        """On the way, parks or reissues each request that can no longer go safely."""
        time = self._time
        while head := await partition.head():
            if head.frozen is None or head.members[0].next_attempt_at > time.now():
                self._partitions.place(self._partitions.take(partition))
            elif any(map(self._may_have_gone, head.members)):
                self._park(self._partitions.take(partition).members, Reason.OUTCOME_UNKNOWN, "restored")
            elif not attempts.may_resend(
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
                count = attempts.room_for(head.members, members, most)
                if not count:
                    return members
                members += self._partitions.take(partition, count).members
        return members

    def _screen(self, members: list[Delivery]) -> list[Delivery]:
        now, fit = self._time.now(), []
        for member in members:
            if member.next_attempt_at > now:  # it came due by a clock that was ahead of this one
                self._partitions.place(DeliveryBatch((member,)))
            elif self._may_have_gone(member):
                self._park([member], Reason.OUTCOME_UNKNOWN, "restored")
            else:
                fit.append(member)
        return fit

    def _may_have_gone(self, member: Delivery) -> bool:
        restored_at, pinned = self._config.control_state.restored_at, member.pinned
        return bool(restored_at) and max(pinned.at, pinned.send_at, member.released_at) < restored_at

    def _park(self, members: Sequence[Delivery], reason: Reason, error_name: str = "") -> None:
        self._partitions.record(park(members, reason, self._time.now(), error_name))
