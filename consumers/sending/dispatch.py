"""Chooses which queue's mail goes next, given pauses, holds and priorities, and starts its attempt."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field

from msgspec.structs import replace

from waybill.consumers.announcer import Announce
from waybill.consumers.live_config import LiveConfig
from waybill.consumers.sending.batching import Batcher
from waybill.consumers.sending.blocked import FREE, Blocks, blocking
from waybill.consumers.sending.limits import Limits
from waybill.consumers.sending.probes import Probes
from waybill.consumers.sending.ready_work import ReadyWork, Source
from waybill.consumers.shard.clock import ShardTime
from waybill.consumers.shard.queues import PartitionQueues
from waybill.domain import holds
from waybill.domain.control import Hold, QueueDefinition
from waybill.domain.events import Event, Reason
from waybill.domain.priority import PriorityScheduler

_BATCHES_PER_STEP = 64
_EMAILS_PER_STEP = 2_400


@dataclass
class Dispatched:
    """What one step decided. Its requests are in flight, and leave once the step is committed."""

    events: list[Event] = field(default_factory=list)
    blocks: Blocks = field(default_factory=dict)
    waiting_for: dict[str, bool] = field(default_factory=dict)  # held providers, and whether for an emergency
    is_behind: bool = False  # it left work that nothing but time kept from going


class Dispatcher:
    def __init__(
        self,
        config: LiveConfig,
        partitions: PartitionQueues,
        time: ShardTime,
        *,
        limits: Limits,
        probes: Probes,
        batcher: Batcher,
        announce: Announce,
    ) -> None:
        self._config = config
        self._partitions = partitions
        self._time = time
        self._limits = limits
        self._probes = probes
        self._batcher = batcher
        self._announce = announce
        self._ready = ReadyWork(config, partitions, time)
        self._schedulers: dict[str, PriorityScheduler] = defaultdict(PriorityScheduler)
        self._last = self._step = Dispatched()

    async def run(self) -> Dispatched:
        self._last, self._step = self._step, Dispatched()
        self._limits.in_flight.begin_step()
        ready: dict[str, list[Source]] = defaultdict(list)
        for provider, sources in (await self._unpaused()).items():
            if hold := self._config.control_state.hold(provider):
                await self._probe(sources, hold)
                sources = await self._fail_over(sources, hold)
            for source in sources:
                ready[source.provider].append(source)
        for provider, sources in ready.items():
            await self._serve(provider, sources)
        self._limits.in_flight.end_step()
        return self._step

    async def _unpaused(self) -> dict[str, list[Source]]:
        by_provider = defaultdict(list)
        for name in self._partitions.queues:
            for source in await self._ready.sources(self._config.queue(name)):
                if pause := self._config.control_state.pause(name, self._time.now()):
                    self._step.blocks |= blocking(
                        [source], Reason.PAUSED, f"paused by {pause.actor}: {pause.note}"
                    )
                else:
                    by_provider[source.provider].append(source)
        return by_provider

    async def _probe(self, sources: list[Source], hold: Hold) -> None:
        probe = await self._probes.next([source for source in sources if self._allowance(source)], hold)
        now = self._time.now()
        if probe is None:
            return
        if self._config.control_state.hold(hold.provider) != hold:
            self._time.wake_in(-1)  # another shard has just probed it, or lifted it
        elif probe.at > now:
            self._time.wake_in(probe.at - now)
        elif self._limits.has_room(probe.source):
            at = self._limits.rate.claim(hold.provider, urgent=probe.source.urgent, backlog=False)
            if at is not None:
                # At once, so that this worker's other shards do not probe too.
                self._announce(
                    [holds.probing(hold, now) if probe.on_schedule else replace(hold, probed_at=now)]
                )
                await self._attempt(probe.source, 1, at, probe=True)

    async def _fail_over(self, sources: list[Source], hold: Hold) -> list[Source]:
        """Gives what can go to a fallback. The rest waits for the hold to end."""
        moved, step, provider = [], self._step, hold.provider
        for source in sources:
            if fallback := self._probes.fallback(source):
                moved.append(source._replace(provider=fallback, moved_from=provider, moved_for=hold.reason))
            elif await self._ready.has_more(source):
                step.blocks |= blocking([source], Reason(hold.reason), f"the provider {provider} is on hold")
                step.waiting_for[provider] = step.waiting_for.get(provider) or source.urgent
        return moved

    async def _serve(self, provider: str, sources: list[Source]) -> None:
        scheduler, emails = self._schedulers[provider], 0
        for _ in range(_BATCHES_PER_STEP):
            sources = [s for s in sources if await self._ready.has_more(s) and self._allowance(s)]
            if not sources or emails >= _EMAILS_PER_STEP or self._config.control_state.hold(provider):
                break
            waiting = [source.queue for source in sources]
            source = self._next_source(sources, scheduler.next(waiting))
            claimed = self._limits.claim(source, sources)
            if not isinstance(claimed, int):
                self._step.blocks |= claimed
                return
            emails += await self._attempt(source, self._allowance(source), claimed)
            scheduler.taken(source.queue, waiting)
            if self._limits.reserves.applies(provider) and (source.goes_outside or not source.urgent):
                break  # the other shards must hear of that before this one takes more
            await asyncio.sleep(0)  # requests that are due to leave should not wait for the next rendering
        for source in sources:
            if await self._ready.has_more(source):
                self._step.blocks.setdefault(source.name, self._last.blocks.get(source.name, FREE))
                self._step.is_behind = True
                self._time.wake_in(-1)

    def _next_source(self, sources: list[Source], turn: QueueDefinition) -> Source:
        """Another queue's turn must not keep emergencies from a place that only they may use."""
        source = next(source for source in sources if source.queue is turn)
        urgent = next((other for other in sources if other.urgent), None)
        return urgent if urgent and not source.urgent and not self._limits.has_room(source) else source

    def _allowance(self, source: Source) -> int:
        emails, blocks = self._limits.allowance(source)
        self._step.blocks |= blocks
        return emails

    async def _attempt(self, source: Source, most: int, at: int, *, probe: bool = False) -> int:
        """Gives the number of emails in the request."""
        batch, late = self._limits.reserves.put_off(source.provider, await self._ready.take(source, most))
        attempt, others, body = self._batcher.prepare(source, batch, at, probe=probe)
        for decision in filter(None, (late, *others)):
            self._partitions.record(decision)
        if attempt is None:
            return 0
        self._step.events += attempt.events
        self._limits.in_flight.add(attempt.kept, body, source.setup.providers[source.provider])
        self._limits.spend(source, len(attempt.kept.members), at)
        return len(attempt.kept.members)
