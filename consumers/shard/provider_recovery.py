"""Undoes what a provider's failure did to deliveries that are not in a queue: long backoffs, and dead letters.

It stores nothing. A new owner goes through the partitions again if the failure is recent enough to have left any.
"""

from waybill.consumers.live_config import LiveConfig
from waybill.consumers.shard.queues import PartitionQueues
from waybill.consumers.shard.transaction import PendingTransaction
from waybill.domain import attempts
from waybill.domain.commands import Action, Command
from waybill.domain.control import URGENT
from waybill.domain.corrections import correct
from waybill.domain.events import BroughtForward, Reason, Replayed
from waybill.domain.lifecycle import evolve
from waybill.domain.work import Delivery, DeliveryBatch
from waybill.schemas import topics

_BYTES_PER_STEP = 1024 * 1024
_ACTOR = "waybill"
_NOTE = "the provider refused other emails alike, so the fault was the account's"


class BringForward:
    def __init__(
        self, config: LiveConfig, transaction: PendingTransaction, partitions: PartitionQueues
    ) -> None:
        self._config = config
        self._transaction = transaction
        self._partitions = partitions
        self._seen: dict[tuple[str, str], object] = {}
        self._ends: dict[str, int] = {}  # by topic
        self._just_begun: list[str] = []

    async def run(self) -> None:
        """What was moved just before a sweep began is written only with that step, so its end is read twice."""
        begun = self._news()
        for topic in (*self._just_begun, *begun):
            self._ends[topic] = self._partitions.by_topic[topic].end
        self._just_begun = begun
        if self._ends:
            self._transaction.time.wake_in(-1)
            await self._sweep()

    def _news(self) -> list[str]:
        """The partitions to go through."""
        control_state, found = self._config.control_state, []
        for hold in control_state.holds.values():
            found += self._tiers("lift", hold.provider, hold.lifted_at, urgent=False)
            recent = not hold.lifted_at or self._is_within(
                hold.lifted_at, self._longest_backoff(urgent=False)
            )
            if hold.wronged and recent and self._is_new("wrong", hold.provider, hold.wronged):
                found.append(topics.PARKED)
        for setback in control_state.setbacks.values():
            found += self._tiers("recovery", setback.provider, setback.recovered_at, urgent=True)
        return found

    def _tiers(self, news: str, provider: str, at: int, *, urgent: bool) -> list[str]:
        if not at or not self._is_new(news, provider, at):
            return []
        longest = self._longest_backoff(urgent=urgent)
        last = topics.TIERS_MS[topics.tier_for(longest)]
        return [tier for tier, ms in topics.TIERS_MS.items() if ms <= last and self._is_within(at, longest)]

    def _is_new(self, news: str, provider: str, latest: object) -> bool:
        before, self._seen[news, provider] = self._seen.get((news, provider)), latest
        return before != latest

    def _is_within(self, at: int, ms: int) -> bool:
        return self._transaction.time.now() - at <= ms

    def _longest_backoff(self, *, urgent: bool) -> int:
        queues = map(self._config.queue, self._partitions.queues)
        objectives = [queue.objective_ms for queue in queues if queue.priority == URGENT or not urgent]
        return self._config.setup.policy.within(max(objectives, default=1)).longest_backoff_ms

    async def _sweep(self) -> None:
        """Shortest tiers first, since emergencies never back off for long."""
        moved = 0
        for topic in (*topics.TIERS_MS, topics.PARKED):
            partition, end = self._partitions.by_topic[topic], self._ends.get(topic, 0)
            while (
                partition.position.offset < end
                and (head := await partition.head())
                and partition.position.offset < end
            ):
                if moved >= _BYTES_PER_STEP:
                    return
                moved += head.size
                self._partitions.place(self._partitions.take(partition))
        if not self._just_begun:
            self._ends = {}

    def apply(self, batch: DeliveryBatch) -> DeliveryBatch:
        """A filter, since relaying and commands move deliveries too, and could take one past a sweep's end."""
        if not self._ends:
            return batch
        members = [self._revived(m) if m.parked else self._hurried(m) for m in batch.members]
        return DeliveryBatch(tuple(members), batch.frozen, batch.ripe_at)

    def _hurried(self, member: Delivery) -> Delivery:
        now = self._transaction.time.now()
        if not member.backed_off_by or member.next_attempt_at <= now:
            return member
        urgent = self._config.queue(member.pinned.queue).priority == URGENT
        recovered_at = self._config.control_state.recovered_at(member.backed_off_by, urgent=urgent)
        if recovered_at < member.backed_off_at:
            return member
        return self._take_step(member, attempts.bring_forward(member, now))

    def _revived(self, member: Delivery) -> Delivery:
        delivery_id, now = member.pinned.delivery_id, self._transaction.time.now()
        for hold in self._config.control_state.holds.values():
            if member.parked == Reason.REJECTED and hold.wronged.get(delivery_id) == member.attempt:
                replay = Command(
                    command_id=f"hold-{hold.since}",
                    at=now,
                    action=Action.REPLAY.value,
                    actor=_ACTOR,
                    note=_NOTE,
                    targets=(delivery_id,),
                )
                if isinstance(step := correct(member, replay, now), Replayed):
                    return self._take_step(member, step)
        return member

    def _take_step(self, member: Delivery, step: BroughtForward | Replayed) -> Delivery:
        self._transaction.events.append(step)
        return evolve(member, step)
