"""Limits on how many emails may go, as against requests: a controlled drain, and the daily reserves."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from waybill.consumers.live_config import LiveConfig
from waybill.consumers.shard.clock import ShardTime
from waybill.domain.control import CaughtUp, Usage
from waybill.domain.holds import DAY_MS
from waybill.domain.outcomes import until_tomorrow
from waybill.domain.work import MAX_MEMBERS, Decision, DeliveryBatch, FrozenRequest

_TURN_MS = 400


@dataclass
class _Bucket:
    emails: float
    counted_at: int  # elapsed time
    per_ms: float


class Drains:
    """The shards that have not caught up share a drain's rate equally."""

    def __init__(self, config: LiveConfig, shard: int, time: ShardTime) -> None:
        self._config = config
        self._shard = shard
        self._time = time
        self._buckets: dict[str, _Bucket] = {}

    def allowance(self, queue: str) -> int:
        drain = self._config.control_state.drain(queue)
        if drain is None:
            self._buckets.pop(queue, None)
            return MAX_MEMBERS
        done = self._caught_up_elsewhere(queue, drain.until)
        per_ms = drain.rate / (self._config.shards - done) / 1_000
        elapsed = self._time.elapsed()
        last = self._buckets.get(queue, _Bucket(0, elapsed, per_ms))
        # Until a shard caught up, it was spending the share that it has now left to the others.
        earned = (elapsed - last.counted_at) * min(per_ms, last.per_ms)
        emails = min(last.emails + earned, 1 + per_ms * 1_000)
        self._buckets[queue] = _Bucket(emails, elapsed, per_ms)
        if emails < 1:
            self._time.wake_in((1 - emails) / per_ms)
        return max(0, int(emails))

    def spend(self, queue: str, count: int) -> None:
        if bucket := self._buckets.get(queue):
            bucket.emails -= count

    def drained(self, idle: Iterable[str]) -> dict[str, int]:
        """Given the queues with no work here, the `until` of each drain that this shard has finished."""
        return {queue: drain.until for queue in idle if (drain := self._config.control_state.drain(queue))}

    def ended(self, drained: Mapping[str, int]) -> list[CaughtUp]:
        """The last shard to catch up ends the drain."""
        return [
            CaughtUp(queue=queue, until=until)
            for queue, until in drained.items()
            if self._caught_up_elsewhere(queue, until) == self._config.shards - 1
        ]

    def _caught_up_elsewhere(self, queue: str, until: int) -> int:
        statuses = self._config.control_state.shards.values()
        return sum(status.shard != self._shard and status.drained.get(queue) == until for status in statuses)


class Reserves:
    """Counts the day's emails, and keeps the last of a quota for emergencies, and more of it for staff."""

    def __init__(self, config: LiveConfig, shard: int, time: ShardTime, usage: Collection[Usage]) -> None:
        self._config = config
        self._shard = shard
        self._time = time
        self._usage = {entry.provider: entry for entry in usage}

    @property
    def usage(self) -> tuple[Usage, ...]:
        return tuple(self._usage.values())

    @property
    def shared_usage(self) -> tuple[Usage, ...]:
        return tuple(entry for entry in self.usage if self.applies(entry.provider))

    def applies(self, provider: str) -> bool:
        settings = self._config.setup.settings.providers.get(provider)
        return bool(settings and settings.daily_quota)

    def allowance(self, provider: str, *, outside: bool) -> int:
        """For all but emergencies. Shards hear of each other a moment late, so each takes only a part of
        what is left, and they take turns at the last few."""
        room, shards = self._room(provider, outside=outside), self._config.shards
        if room is None:
            return MAX_MEMBERS
        if room >= 2 * shards:
            return room // (2 * shards)
        if room <= 0:
            return 0
        turn, into = divmod(self._time.now(), _TURN_MS)
        self._time.wake_in(_TURN_MS - into)
        return int(turn % shards == self._shard and into < _TURN_MS / 2)

    def is_spent_for_outside(self, provider: str) -> bool:
        room = self._room(provider, outside=True)
        return room is not None and room <= 0

    def put_off(self, provider: str, batch: DeliveryBatch) -> tuple[DeliveryBatch, Decision | None]:
        """What may go of a batch. Outside mail beyond its part waits for tomorrow, out of staff mail's way."""
        room, now = self._room(provider, outside=True), self._time.now()
        if room is None or batch.frozen:
            return batch, None
        late = [member for member in batch.members if member.goes_outside][max(room, 0) :]
        late_ids = {member.pinned.delivery_id for member in late}
        rest = tuple(member for member in batch.members if member.pinned.delivery_id not in late_ids)
        return DeliveryBatch(rest), until_tomorrow(late, now)

    def count(self, provider: str, emails: int, at: int, reported: int = 0) -> None:
        today = self._today(provider)
        if at // DAY_MS >= today.day:
            reported = max(today.reported + emails, reported) if today.reported or reported else 0
            self._usage[provider] = replace(today, emails=max(0, today.emails + emails), reported=reported)

    def settle(self, frozen: FrozenRequest, decision: Decision, reported: int) -> None:
        """Gives back what the provider certainly did not take."""
        unsent = 0 if decision.may_have_gone else len(decision.kept.members)
        self.count(frozen.provider, -unsent, frozen.attempted_at, reported)

    def _room(self, provider: str, *, outside: bool) -> int | None:
        """How many more may go today, if a reserve limits that."""
        if not self.applies(provider):
            return None
        setup = self._config.setup
        settings = setup.settings.providers[provider]
        reserve = settings.daily_reserve + (setup.staff_reserve(provider) if outside else 0)
        return settings.daily_quota - reserve - self._used(provider) if reserve else None

    def _today(self, provider: str) -> Usage:
        day, usage = self._time.now() // DAY_MS, self._usage.get(provider)
        return usage if usage and usage.day == day else Usage(provider, day, 0)

    def _used(self, provider: str) -> int:
        own = self._today(provider)
        return self._config.control_state.emails_today(provider, own.day, (self._shard, own))
