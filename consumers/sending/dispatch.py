"""Decides what goes next, and records why the rest does not."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from waybill.consumers.sending.batching import Batcher, Source
from waybill.consumers.sending.in_flight import InFlight
from waybill.consumers.sending.probes import Probes
from waybill.consumers.sending.quotas import Drains, Reserves
from waybill.consumers.sending.rate_limit import RateLimiter
from waybill.consumers.shard.bring_forward import BringForward
from waybill.consumers.shard.queues import PartitionQueues
from waybill.consumers.shard.transaction import PendingTransaction
from waybill.consumers.station import Station
from waybill.domain import holds
from waybill.domain.control import URGENT, Hold, QueueDefinition, ShardStatus
from waybill.domain.events import Blocked, Reason
from waybill.domain.priority import PriorityScheduler
from waybill.domain.work import MAX_MEMBERS
from waybill.schemas import topics

_BATCHES_PER_STEP = 64
_EMAILS_PER_STEP = 2_400
_DRAINING = "catching up at the rate that an operator set"
_FREE = ("", "")


class Dispatch:
    def __init__(
        self,
        station: Station,
        transaction: PendingTransaction,
        partitions: PartitionQueues,
        in_flight: InFlight,
        reserves: Reserves,
    ) -> None:
        self.is_behind = False
        """The last step left work that nothing but time kept from going."""
        self._station = station
        self._transaction = transaction
        self._time = transaction.time
        self._partitions = partitions
        self._in_flight = in_flight
        self._reserves = reserves
        self._batcher = Batcher(station, transaction, partitions, in_flight)
        self._bring_forward = BringForward(station, transaction, partitions)
        self._probes = Probes(station, transaction, in_flight)
        self._rate_limiter = RateLimiter(station, transaction.shard, transaction.time)
        self._drains = Drains(station, transaction.shard, transaction.time)
        self._scheduler: dict[str, PriorityScheduler] = defaultdict(PriorityScheduler)
        self._waiting_for: dict[str, bool] = {}
        self._blocks: dict[str, tuple[str, str]] = {}
        self._recorded: dict[str, tuple[str, str]] = {}

    async def run(self) -> None:
        self._blocks, self._waiting_for, self.is_behind = {}, {}, False
        self._station.share_connections()
        await self._bring_forward.run()
        ready: dict[str, list[Source]] = defaultdict(list)
        for provider, sources in (await self._unpaused()).items():
            if hold := self._station.control_state.hold(provider):
                sources = await self._hold_back(sources, hold)
            for source in sources:
                ready[source.provider].append(source)
        for provider, sources in ready.items():
            await self._serve(provider, sources)
        self._in_flight.end_step()
        self._record_blocks()

    def status(self, *, seen_all: bool) -> ShardStatus:
        """What the other shards, and a waiting `pause`, need to know after this step."""
        control_state, now = self._station.control_state, self._time.now()
        flying = {call.members[0].pinned.queue for call in self._in_flight.open}
        idle = [q for q in self._partitions.queues if seen_all and self._blocks.keys().isdisjoint(_names(q))]
        probed = {
            f.frozen.provider: False for f in self._in_flight.open if control_state.hold(f.frozen.provider)
        }
        return ShardStatus(
            shard=self._transaction.shard,
            worker=self._station.worker,
            demand=self._rate_limiter.demands(),
            stopped={
                q: pause.since
                for q, pause in control_state.pauses.items()
                if pause.active(now) and q not in flying
            },
            drained=self._drains.drained(idle),
            usage=self._reserves.shared_usage,
            redirect_to=self._station.setup.settings.redirect_all_to,
            claims=self._station.share_connections(),
            waiting_for=probed | self._waiting_for,
        )

    async def _unpaused(self) -> dict[str, list[Source]]:
        by_provider = defaultdict(list)
        for name in self._partitions.queues:
            for source in await self._batcher.sources(self._station.queue(name)):
                if pause := self._station.control_state.pause(name, self._time.now()):
                    self._block([source], Reason.PAUSED, f"paused by {pause.actor}: {pause.note}")
                else:
                    by_provider[source.provider].append(source)
        return by_provider

    async def _hold_back(self, sources: list[Source], hold: Hold) -> list[Source]:
        """Sends a probe if one is due, and gives what can go to a fallback."""
        await self._probe(sources, hold)
        moved = []
        for source in sources:
            if fallback := self._probes.fallback(source):
                moved.append(
                    source._replace(provider=fallback, moved_from=hold.provider, moved_for=hold.reason)
                )
            elif await self._batcher.has_more(source):
                self._block([source], Reason(hold.reason), f"the provider {hold.provider} is on hold")
                self._waiting_for[hold.provider] = self._waiting_for.get(hold.provider) or source.urgent
        return moved

    async def _probe(self, sources: list[Source], hold: Hold) -> None:
        probe = await self._probes.next([source for source in sources if self._allowance(source)], hold)
        now = self._time.now()
        if probe is None:
            return
        if (
            self._station.control_state.hold(hold.provider) != hold
        ):  # another shard has just probed it, or lifted it
            self._time.wake_in(-1)
        elif probe.at > now:
            self._time.wake_in(probe.at - now)
        elif self._has_room(probe.source):
            at = self._rate_limiter.claim(hold.provider, urgent=probe.source.urgent, backlog=False)
            if at is not None:
                probed = holds.probing(hold, now) if probe.on_schedule else replace(hold, probed_at=now)
                self._station.announce(probed)
                await self._freeze(probe.source, 1, at, probe=True)

    async def _serve(self, provider: str, sources: list[Source]) -> None:
        turns, newly_frozen = self._scheduler[provider], 0
        for _ in range(_BATCHES_PER_STEP):
            sources = [s for s in sources if await self._batcher.has_more(s) and self._allowance(s)]
            if not sources or newly_frozen >= _EMAILS_PER_STEP or self._station.control_state.hold(provider):
                break
            waiting = [source.queue for source in sources]
            source = self._next_source(sources, turns.next(waiting))
            at = self._claim(source, sources)
            if at is None:
                return
            newly_frozen += await self._freeze(source, self._allowance(source), at)
            turns.taken(source.queue, waiting)
            if self._reserves.applies(provider) and not source.urgent:
                break  # the other shards must hear of that before this one takes more
            await asyncio.sleep(0)  # requests that are due to leave should not wait for the next rendering
        for source in sources:
            if await self._batcher.has_more(source):
                self._blocks.setdefault(source.name, self._recorded.get(source.name, _FREE))
                self._time.wake_in(-1)
                self.is_behind = True

    def _next_source(self, sources: list[Source], turn: QueueDefinition) -> Source:
        """Another queue's turn must not keep emergencies from a place that only they may use."""
        source = next(source for source in sources if source.queue is turn)
        urgent = next((other for other in sources if other.urgent), None)
        return urgent if urgent and not source.urgent and not self._has_room(source) else source

    def _claim(self, source: Source, sources: list[Source]) -> int | None:
        provider, first = source.provider, min(sources, key=lambda s: s.queue.priority).queue
        traits = source.setup.providers[provider].traits
        if not self._has_room(source):
            self._block(sources, Reason.QUEUED, f"waiting for earlier requests to {provider}")
        else:
            backlog = len(sources) > 1 or any(
                partition.is_deep(traits.max_batch) for partition in source.partitions
            )
            at = self._rate_limiter.claim(provider, urgent=first.priority == URGENT, backlog=backlog)
            if at is not None:
                return at
            if first.priority != URGENT and self._rate_limiter.yields_to_emergency(provider):
                self._block(sources, Reason.QUEUED, "behind emergencies")
            else:
                self._block(sources, Reason.RATE_LIMITED, f"keeping within the rate limit of {provider}")
                # But for its drain, one request would carry a whole batch of it.
                drained = [s for s in sources if self._station.control_state.drain(s.queue.name)]
                self._block(drained if traits.max_batch > 1 else (), Reason.DRAINING, _DRAINING)
        behind = [other for other in sources if other.queue.priority > first.priority]
        self._block(behind, Reason.QUEUED, f"behind higher-priority work in {first.name}")
        return None

    def _has_room(self, source: Source) -> bool:
        traits = source.setup.providers[source.provider].traits
        room = self._in_flight.has_room(source.provider, traits, urgent=source.urgent)
        if not room and (notice := self._station.accounts[source.provider].connections.notice_left_ms):
            self._time.wake_in(notice)
        return room

    def _allowance(self, source: Source) -> int:
        """The most emails that its next request may carry. If none, it notes why."""
        drain = self._drains.allowance(source.queue.name)
        counted = not source.urgent and not source.in_doubt
        reserve = self._reserves.allowance(source.provider) if counted else MAX_MEMBERS
        if not reserve:
            self._block([source], Reason.DAILY_QUOTA, "the rest of today's quota is kept for emergencies")
        elif not drain:
            self._block([source], Reason.DRAINING, _DRAINING)
        pace = self._station.control_state.paces.get(source.provider)
        traits = source.setup.providers[source.provider].traits
        batch = traits.max_batch if self._station.is_proven(source.provider) else 1
        return min(drain, reserve, batch, (pace and pace.max_batch) or MAX_MEMBERS)

    async def _freeze(self, source: Source, most: int, at: int, *, probe: bool = False) -> int:
        count = await self._batcher.freeze_next(source, most, at, probe=probe)
        self._drains.spend(source.queue.name, count)
        if not source.in_doubt:
            self._reserves.count(source.provider, count, at)
        return count

    def _block(self, sources: Iterable[Source], cause: Reason, detail: str) -> None:
        self._blocks |= {source.name: (cause.value, detail) for source in sources}

    def _record_blocks(self) -> None:
        now, shard = self._time.now(), self._transaction.shard
        for queue in sorted(self._blocks.keys() | self._recorded.keys()):
            cause, detail = block = self._blocks.get(queue, _FREE)
            if block != self._recorded.get(queue, _FREE):
                self._transaction.events.append(
                    Blocked(at=now, shard=shard, queue=queue, cause=cause, detail=detail)
                )
        self._recorded = self._blocks


def _names(queue: str) -> tuple[str, str]:
    return queue, topics.suspect(queue)
