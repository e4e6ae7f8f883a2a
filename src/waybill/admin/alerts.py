"""The one place where it is decided when an alert fires and when it clears."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from waybill.admin.alert_rules import breaches
from waybill.admin.status import Alert, QueueStatus, Status
from waybill.audit.wording import iso

QUEUE_ALERTS = (
    "queue_age",
    "backlog_growth",
    "dead_letters",
    "refused_outside",
    "unknown_outcomes",
    "bounces",
    "suspect_emergencies",
    "quarantine_expiring",
)
PROVIDER_ALERTS = ("provider_hold",)
_CASE_ALERTS = ("unanswered", "overdue_after_restore", "failed_copies", "receipts_capped")
SYSTEM_ALERTS = (
    *_CASE_ALERTS,
    "no_worker",
    "kafka_down",
    "audit_down",
    "undefined_queue",
    "possible_hazards",
    "spam_check",
    "disk_space",
    "disk_full",
    "restart_loop",
    "log_damaged",
    "unreadable_records",
    "deletion_failing",
    "admin_fault",
)
ADVISORY_ALERTS = ("possible_hazards", "quarantine_expiring", "receipts_capped", "refused_outside")
"""They ask someone to look while every report is getting through, so they must never lead to a page."""

_NEEDING_AUDIT = {
    *QUEUE_ALERTS,
    *_CASE_ALERTS,
    *("undefined_queue", "possible_hazards", "spam_check", "log_damaged", "unreadable_records"),
}
_ONLY_FROM_AUDIT = _NEEDING_AUDIT - {"queue_age"}
_NEEDING_KAFKA = {"provider_hold", "no_worker", "deletion_failing"}
# A restart is no alarm.
_GRACE_MS = {"no_worker": 30_000, "kafka_down": 30_000, "audit_down": 30_000, "admin_fault": 60_000}
_CALM_MS = 120_000  # a shorter recovery does not start a grace afresh
_GROWTH_MS = 300_000
_GROWTH_SAMPLES = 5
_LEAST_GROWTH = 20
_STALE_S = 60

Key = tuple[str, str]


def by_key(alerts: Iterable[Alert]) -> dict[Key, Alert]:
    return {(alert.alert, alert.subject): alert for alert in alerts}


class _Spell(NamedTuple):
    """A stretch of trouble, with any brief recoveries in it."""

    since: int
    last_seen: int
    lasted_ms: int = 0  # less the recoveries


class Alerts:
    def __init__(self, firing: list[Alert]) -> None:
        self._firing = by_key(firing)
        self._spells: dict[Key, _Spell] = {}
        self._evaluated_at = 0
        self._audit_was_behind = False  # when that was last known
        self._samples: deque[tuple[int, dict[str, int]]] = deque(maxlen=_GROWTH_SAMPLES + 1)

    def evaluate(self, status: Status, now: int) -> list[Alert]:
        """An alert whose source is down stays as it was: not knowing is no reason to clear it."""
        if status.projection_lag_seconds is not None:
            self._audit_was_behind = status.audit_is_behind
        self._sample(status, now)
        breached = by_key([*breaches(status), *self._growing(status)])
        if self._audit_was_behind:
            breached = {key: alert for key, alert in breached.items() if alert.alert not in _ONLY_FROM_AUDIT}
        self._count_spells(breached, now)
        blind = self._blind(status)
        firing = {key: alert for key, alert in self._firing.items() if alert.alert in blind}
        for key, alert in breached.items():
            if before := self._firing.get(key):
                firing[key] = replace(alert, since=before.since)
            elif alert.alert not in _GRACE_MS:
                firing[key] = replace(alert, since=iso(now))
            elif self._spells[key].lasted_ms >= _GRACE_MS[alert.alert]:
                firing[key] = replace(alert, since=iso(self._spells[key].since))
        self._firing = firing
        return [firing[key] for key in sorted(firing)]

    def _count_spells(self, breached: Iterable[Key], now: int) -> None:
        step = max(0, now - self._evaluated_at)
        self._spells = {
            key: spell
            for key, spell in self._spells.items()
            if self._evaluated_at - spell.last_seen < _CALM_MS
        }
        for key in breached:
            spell = self._spells.get(key)
            self._spells[key] = (
                _Spell(spell.since, now, spell.lasted_ms + step) if spell else _Spell(now, now)
            )
        self._evaluated_at = now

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

    def _growing(self, status: Status) -> Iterator[Alert]:
        for queue in filter(self._is_growing, status.queues):
            message = f"The backlog of {queue.queue} has grown for five minutes, to {queue.open:,}."
            yield Alert(alert="backlog_growth", subject=queue.queue, message=message)

    def _is_growing(self, queue: QueueStatus) -> bool:
        """Each minute more than the last, with work that is late: scheduled mail piles up by design."""
        counts = [sample.get(queue.queue, 0) for _, sample in self._samples]
        if len(counts) <= _GROWTH_SAMPLES or queue.oldest_age_seconds < _STALE_S:
            return False
        return counts == sorted(set(counts)) and (queue.open or 0) - counts[0] >= _LEAST_GROWTH
