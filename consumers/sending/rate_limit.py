"""Shares a provider's limit on requests among the shards: says when this one may next call it."""

from waybill.consumers.live_config import LiveConfig
from waybill.consumers.sending.accounts import Accounts
from waybill.consumers.shard.clock import ShardTime
from waybill.domain import pacing
from waybill.domain.control import Demand

_LATEST_CLAIM_MS = 10
"""A slot that starts sooner than a commit takes would be used late, and crowd the next."""


class RateLimiter:
    def __init__(self, config: LiveConfig, accounts: Accounts, shard: int, time: ShardTime) -> None:
        self._config = config
        self._accounts = accounts
        self._shard = shard
        self._time = time
        self._last_sent: dict[str, int] = {}
        self._last_urgent: dict[str, int] = {}
        self._demands: dict[str, Demand] = {}
        self._unmet: set[str] = set()

    def claim(self, provider: str, *, urgent: bool, backlog: bool) -> int | None:
        """The time at which to send. With none to give, it lists the shard and sets a wake-up."""
        now, pace = self._time.now(), self._config.control_state.paces.get(provider)
        account, set_rate = self._accounts[provider], self._config.setup.set_rate(provider)
        rate = pacing.lower(pace.rate if pace else pacing.UNKNOWN_RATE, set_rate)
        stop = pacing.stop_left(pace, now) if pace else 0
        last = account.last_sent if set_rate else self._last_sent.get(provider, 0)
        if last > now + pacing.LEAD_MS:
            last = 0  # the clock stepped back
        others = self._others(provider)
        listed = others or provider in self._demands
        own_share_is_free = not rate or now - last >= self._config.shards * 1_000 / rate
        if set_rate:  # no reply says how much of it is left, so shards may not go together
            own_share_is_free = self._accounts.has_every_shard and now - last >= 1_000 / rate
        # One request goes at once, since its reply will say what the limit is.
        is_first = not (pace or account.last_sent or set_rate) and (
            self._accounts.has_every_shard or not self._shard
        )
        if not stop and (not rate or is_first or (own_share_is_free and not listed and not backlog)):
            return self._claimed(provider, now)
        if not stop and urgent and self._take_spare(provider):
            return now
        demands = others | {self._shard: self._list(provider, urgent, now)}
        at = None
        if rate:
            gap = 1_000 / rate - 1 if set_rate else 900 / rate  # slots start on whole milliseconds
            at = self._next_slot(max(now + max(stop, _LATEST_CLAIM_MS), last + gap), rate, demands)
        if at is not None and at - now <= pacing.LEAD_MS:
            if urgent:
                self._last_urgent[provider] = at
            return self._claimed(provider, at)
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

    def _claimed(self, provider: str, at: int) -> int:
        self._last_sent[provider] = self._accounts[provider].last_sent = at
        return at

    def _take_spare(self, provider: str) -> bool:
        """Slots can be minutes apart under a set rate, so emergencies may use what they leave over."""
        settings = self._config.setup.settings.providers.get(provider)
        if settings is None or settings.rate is None:
            return False
        used, elapsed = self._accounts[provider].out_of_turn, self._time.elapsed()
        while used and elapsed - used[0] > settings.rate.per_ms + 1_000:
            used.popleft()
        spare = pacing.spare_requests(settings.rate.count)
        if len(used) >= spare * self._accounts.own_shards // self._config.shards:
            return False
        used.append(elapsed)
        return True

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
            for shard, status in self._config.control_state.shards.items()
            for demand in status.demand
            if shard != self._shard and demand.provider == provider
        }

    def _next_slot(self, earliest: float, rate: float, demands: dict[int, Demand]) -> int | None:
        shards, first = self._config.shards, pacing.first_slot_from(earliest, rate)
        for slot in range(first, first + 2 + int(rate * 2 * pacing.LEAD_MS / 1_000)):
            if pacing.slot_owner(slot, rate, demands, shards) == self._shard:
                return pacing.slot_start(slot, rate)
        return None
