"""Which of a shard's waiting emails next tries a provider that is on hold, and when."""

from random import Random
from typing import NamedTuple

from waybill.consumers.live_config import LiveConfig
from waybill.consumers.sending.in_flight import InFlight
from waybill.consumers.sending.ready_work import Source
from waybill.consumers.shard.clock import ShardTime
from waybill.domain import holds
from waybill.domain.control import Hold
from waybill.domain.work import Delivery

_STAGGER_MS = 100
_STAGGERED_SHARDS = 8
_ROUND_MS = _STAGGER_MS * _STAGGERED_SHARDS
"""In this long, every shard has had its chance to go first."""


class Probe(NamedTuple):
    source: Source
    at: int
    on_schedule: bool  # else it is an extra one, which leaves the hold's timer alone


class Probes:
    def __init__(
        self, config: LiveConfig, shard: int, time: ShardTime, in_flight: InFlight, random: Random
    ) -> None:
        self._config = config
        self._shard = shard
        self._time = time
        self._random = random
        self._in_flight = in_flight

    def fallback(self, source: Source) -> str:
        fallback = source.queue.fallback
        usable = fallback in source.setup.providers and not self._config.control_state.hold(fallback)
        return fallback if usable and not source.in_doubt else ""

    async def next(self, sources: list[Source], hold: Hold) -> Probe | None:
        """The last of a quota is for the most urgent. Otherwise one email, or one queue's address, may be
        all that is refused, so it is the least tried of any queue."""
        yields = self._emergency_waits(sources, hold)
        probes = [probe for source in sources if (probe := await self._by(source, hold, yields=yields))]
        first = min((probe.at for probe in probes), default=0)
        willing = [probe for probe in probes if probe.at == first]
        if hold.reason in holds.QUOTA_REASONS:
            return min(willing, key=lambda probe: probe.source.queue.priority, default=None)
        return self._random.choice(willing) if willing else None

    async def _by(self, source: Source, hold: Hold, *, yields: bool) -> Probe | None:
        heads = {
            partition: head.members[0] for partition in source.partitions if (head := await partition.head())
        }
        partition = min(heads, key=lambda partition: heads[partition].attempt, default=None)
        if partition is None or self._must_await_reply(source, heads[partition]):
            return None
        # Shards go one after another, so that the first can call off the rest. They take turns to be first.
        place = (self._shard - hold.probes) % self._config.shards
        now, stagger = self._time.now(), place % _STAGGERED_SHARDS * _STAGGER_MS
        scheduled = holds.probe_time(hold, now) + self._reluctance(source, hold, yields=yields) + stagger
        extra = self._extra_time(source, heads[partition], hold, yields=yields)
        at = scheduled if extra is None else min(scheduled, extra + stagger)
        return Probe(source._replace(partitions=(partition,)), at, on_schedule=scheduled <= now)

    def _must_await_reply(self, source: Source, head: Delivery) -> bool:
        """A request can hang for minutes, and an emergency does not wait for another email's."""
        flying = {
            f.members[0].pinned.queue for f in self._in_flight.open if f.frozen.provider == source.provider
        }
        return bool(head.attempt and source.queue.name in flying if source.urgent else flying)

    def _extra_time(self, source: Source, head: Delivery, hold: Hold, *, yields: bool) -> int | None:
        better_elsewhere = self.fallback(source) and (source.urgent or hold.reason in holds.OUTAGE_REASONS)
        at = holds.extra_probe_time(hold, head.attempt, self._time.now(), urgent=source.urgent)
        if at is None or source.suspect or better_elsewhere:
            return None
        if yields and not source.urgent:
            # If the provider is back, an emergency's next probe finds that first.
            return max(at, head.pinned.at + holds.EMERGENCY_PROBE_MS + 2 * _ROUND_MS)
        return at

    def _emergency_waits(self, sources: list[Source], hold: Hold) -> bool:
        statuses = self._config.control_state.shards.values()
        return any(source.urgent and not self.fallback(source) for source in sources) or any(
            status.waiting_for.get(hold.provider) for status in statuses if status.shard != self._shard
        )

    def _reluctance(self, source: Source, hold: Hold, *, yields: bool) -> int:
        """How much longer to wait for better work to probe with, in milliseconds."""
        doubtful, others_turn = hold.reason in holds.DOUBTFUL_REASONS, holds.is_others_turn(hold)
        if self.fallback(source) and (doubtful or (source.urgent and hold.reason in holds.OUTAGE_REASONS)):
            return self._config.setup.policy.max_delay_ms  # a failure would tie it here, or delay it
        if source.suspect and yields:
            return 4 * _ROUND_MS
        out_of_turn = 2 * _ROUND_MS * (yields and source.urgent == others_turn)
        if doubtful:  # a failure leaves it in doubt, so it is best if it is already
            return out_of_turn + (source.in_doubt == others_turn)
        # A refusal would be remembered under a key that is in doubt, and hide its outcome for good.
        return out_of_turn + _ROUND_MS * source.in_doubt
