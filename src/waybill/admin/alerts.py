"""The one place where alerts are decided. None is about a single reply."""

from collections import deque
from collections.abc import Iterator

from msgspec.structs import replace

from waybill.admin.status import Alert, QueueStatus, Status
from waybill.audit.wording import in_words, iso, length

QUEUE_ALERTS = ("queue_age", "backlog_growth", "dead_letters", "unknown_outcomes", "bounces")
PROVIDER_ALERTS = ("provider_hold",)
SYSTEM_ALERTS = ("no_worker", "kafka_down", "audit_down", "undefined_queue")

_NEEDING_AUDIT = {*QUEUE_ALERTS, "undefined_queue"}
_ONLY_FROM_AUDIT = _NEEDING_AUDIT - {"queue_age"}
_NEEDING_KAFKA = {"provider_hold", "no_worker"}
_GRACE_MS = {"no_worker": 30_000, "kafka_down": 30_000, "audit_down": 30_000}  # a restart is no alarm
_GROWTH_MS = 300_000
_GROWTH_SAMPLES = 5
_LEAST_GROWTH = 20
_STALE_S = 60

Key = tuple[str, str]


class Alerts:
    def __init__(self, firing: list[Alert]) -> None:
        self._firing = {(alert.alert, alert.subject): alert for alert in firing}
        self._first_seen: dict[Key, int] = {}
        self._audit_was_behind = False  # when that was last known
        self._samples: deque[tuple[int, dict[str, int]]] = deque(maxlen=_GROWTH_SAMPLES + 1)

    def evaluate(self, status: Status, now: int) -> list[Alert]:
        """An alert whose source is down stays as it was: not knowing is no reason to clear it."""
        if status.projection_lag_seconds is not None:
            self._audit_was_behind = status.audit_is_behind
        self._sample(status, now)
        breached = {(alert.alert, alert.subject): alert for alert in self._breaches(status)}
        if self._audit_was_behind:
            breached = {key: alert for key, alert in breached.items() if alert.alert not in _ONLY_FROM_AUDIT}
        self._first_seen = {key: self._first_seen.get(key, now) for key in breached}
        blind = self._blind(status)
        firing = {key: alert for key, alert in self._firing.items() if alert.alert in blind}
        for key, alert in breached.items():
            if before := self._firing.get(key):
                firing[key] = replace(alert, since=before.since)
            elif now - self._first_seen[key] >= _GRACE_MS.get(alert.alert, 0):
                firing[key] = replace(alert, since=iso(self._first_seen[key]))
        self._firing = firing
        return [firing[key] for key in sorted(firing)]

    def _blind(self, status: Status) -> set[str]:
        return {
            *(_NEEDING_AUDIT if status.audit_fault or self._audit_was_behind else ()),
            *(_NEEDING_KAFKA if status.kafka_fault else ()),
            *(["no_worker"] if status.unowned_shards is None else ()),
            *(["audit_down"] if status.projection_lag_seconds is None else ()),
            *(["backlog_growth"] if len(self._samples) <= _GROWTH_SAMPLES else ()),
        }

    def _sample(self, status: Status, now: int) -> None:
        if status.audit_fault or self._audit_was_behind:
            self._samples.clear()
        elif not self._samples or abs(now - self._samples[-1][0]) >= _GROWTH_MS / _GROWTH_SAMPLES:
            self._samples.append((now, {queue.queue: queue.open or 0 for queue in status.queues}))

    def _breaches(self, status: Status) -> Iterator[Alert]:
        for queue in status.queues:
            for name, message in self._queue_breaches(queue):
                yield Alert(alert=name, subject=queue.queue, message=message)
        for provider in status.providers:
            if provider.hold:
                message = f"Nothing goes through {provider.provider}: {in_words(provider.hold.reason)}."
                yield Alert(alert="provider_hold", subject=provider.provider, message=message)
        for name, message in _system_breaches(status):
            yield Alert(alert=name, subject="", message=message)

    def _queue_breaches(self, queue: QueueStatus) -> Iterator[tuple[str, str]]:
        name, objective = queue.queue, length(queue.objective_seconds * 1_000)
        if queue.oldest_age_seconds > queue.objective_seconds:
            age = length(queue.oldest_age_seconds * 1_000)
            yield "queue_age", f"The oldest form in {name} has waited {age}; the objective is {objective}."
        if self._is_growing(queue):
            yield "backlog_growth", f"The backlog of {name} has grown for five minutes, to {queue.open:,}."
        if queue.dead_letters:
            yield "dead_letters", f"Failed in {name}, and waiting for a person: {queue.dead_letters:,}."
        if queue.unknown_outcomes:
            yield "unknown_outcomes", f"In {name}, may or may not have been sent: {queue.unknown_outcomes:,}."
        if queue.bounces:
            yield "bounces", f"Bounced from the staff mailboxes of {name} in the last day: {queue.bounces:,}."

    def _is_growing(self, queue: QueueStatus) -> bool:
        """Each minute more than the last, with work that is late: scheduled mail piles up by design."""
        counts = [sample.get(queue.queue, 0) for _, sample in self._samples]
        if len(counts) <= _GROWTH_SAMPLES or queue.oldest_age_seconds < _STALE_S:
            return False
        return counts == sorted(set(counts)) and (queue.open or 0) - counts[0] >= _LEAST_GROWTH


def _system_breaches(status: Status) -> Iterator[tuple[str, str]]:
    if status.kafka_fault:
        yield "kafka_down", f"Forms are being refused. {status.kafka_fault}"
    if status.unowned_shards:
        yield "no_worker", f"No worker is sending for {status.unowned_shards} of {status.shards} shards."
    if status.audit_fault:
        yield "audit_down", f"Delivery goes on, but the audit does not answer. {status.audit_fault}"
    elif status.audit_is_behind:
        lag = status.projection_lag_seconds or 0
        yield "audit_down", f"Delivery goes on, but the audit is {length(lag * 1_000)} behind."
    if status.undefined_queue:
        yield "undefined_queue", f"Parked because their queue does not exist: {status.undefined_queue:,}."
