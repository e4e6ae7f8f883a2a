"""When one shard may next call a provider."""

from waybill.consumers.station import Station
from waybill.consumers.timekeeping import ShardTime
from waybill.domain import pacing
from waybill.domain.control import Demand

_LATEST_CLAIM_MS = 10
"""A slot that starts sooner than a commit takes would be used late, and crowd the next."""


class Pacer:
    def __init__(self, station: Station, shard: int, time: ShardTime) -> None:
        self._station = station
        self._shard = shard
        self._time = time
        self._last_sent: dict[str, int] = {}
        self._last_urgent: dict[str, int] = {}
        self._demands: dict[str, Demand] = {}
        self._unmet: set[str] = set()

    def claim(self, provider: str, *, urgent: bool, backlog: bool) -> int | None:
        """The time at which to send. With none to give, it lists the shard and sets a wake-up."""
        now, pace = self._time.now(), self._station.board.paces.get(provider)
        rate = pace.rate if pace else pacing.UNKNOWN_RATE
        stop = pacing.stop_left(pace, now) if pace else 0
        last = self._last_sent.get(provider, 0)
        if last > now + pacing.LEAD_MS:
            last = 0  # the clock stepped back
        others = self._others(provider)
        listed = others or provider in self._demands
        own_share_is_free = not rate or now - last >= self._station.log.shards * 1_000 / rate
        if not stop and (not rate or (own_share_is_free and not listed and not backlog)):
            self._last_sent[provider] = now
            return now
        demands = others | {self._shard: self._list(provider, urgent, now)}
        at = (
            self._next_slot(max(now + max(stop, _LATEST_CLAIM_MS), last + 900 / rate), rate, demands)
            if rate
            else None
        )
        if at is not None and at - now <= pacing.LEAD_MS:
            self._last_sent[provider] = at
            if urgent:
                self._last_urgent[provider] = at
            return at
        self._unmet.add(provider)
        self._time.wake_in(stop or pacing.LEAD_MS if at is None else at - now - pacing.LEAD_MS)
        return None

    def yields_to_emergency(self, provider: str) -> bool:
        return any(demand.urgent_since for demand in self._others(provider).values())

    def demands(self) -> tuple[Demand, ...]:
        """At the end of a step. A shard stays listed until the last slot that it claimed has begun."""
        now = self._time.now()
        for provider in self._demands.keys() - self._unmet:
            if 0 <= (left := self._last_sent.get(provider, 0) - now) <= pacing.LEAD_MS:
                self._time.wake_in(left)
            else:
                del self._demands[provider]
        self._unmet.clear()
        return tuple(self._demands.values())

    def _list(self, provider: str, urgent: bool, now: int) -> Demand:
        """A shard stays urgent until its emergency's slot has begun, or another would claim that slot too."""
        if 0 <= (left := self._last_urgent.get(provider, 0) - now) <= pacing.LEAD_MS:
            urgent = True
            self._time.wake_in(left)
        before = self._demands.get(provider, Demand(provider, now))
        urgent_since = min(before.urgent_since or now, now) if urgent else 0
        demand = self._demands[provider] = Demand(provider, min(before.since, now), urgent_since)
        return demand

    def _others(self, provider: str) -> dict[int, Demand]:
        return {
            shard: demand
            for shard, status in self._station.board.shards.items()
            for demand in status.demand
            if shard != self._shard and demand.provider == provider
        }

    def _next_slot(self, earliest: float, rate: float, demands: dict[int, Demand]) -> int | None:
        shards, first = self._station.log.shards, pacing.first_slot_from(earliest, rate)
        for slot in range(first, first + 2 + int(rate * 2 * pacing.LEAD_MS / 1_000)):
            if pacing.slot_owner(slot, rate, demands, shards) == self._shard:
                return pacing.slot_start(slot, rate)
        return None
