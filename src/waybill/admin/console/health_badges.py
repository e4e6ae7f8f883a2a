"""The overview's badges. One reassures only if nothing known, or unknown, says otherwise."""

from msgspec import Struct

from waybill.admin.alert_rules import breaches
from waybill.admin.status import QueueStatus, Status
from waybill.domain.control import URGENT


class Badge(Struct, frozen=True):
    text: str
    tone: str = ""


def headline_badge(status: Status) -> Badge | None:
    """Trouble that is still within its grace has no alert yet."""
    if status.alerts or status.kafka_fault or status.audit_fault:
        return None
    if any(breaches(status)):
        return Badge("Needs a look", "warn")
    return Badge("No alerts", "good")


def queue_badge(status: Status, queue: QueueStatus) -> Badge:
    waiting = queue.open or queue.oldest_age_seconds
    unread = queue.unjudged or (queue.priority == URGENT and queue.quarantined)
    by_precedence = (
        (queue.paused, Badge("Paused", "held")),
        (queue.held, Badge("On hold", "bad")),
        (status.unowned_shards, Badge("No worker", "bad")),
        (queue.oldest_age_seconds > queue.objective_seconds, Badge("Late", "bad")),
        (queue.dead_letters or queue.unknown_outcomes or unread, Badge("Needs a person", "bad")),
        (queue.overdue, Badge("Unanswered", "bad")),
        (queue.bounces, Badge("Bounced", "bad")),
        (status.kafka_fault or status.audit_fault or status.audit_is_behind, Badge("Not known")),
        (queue.unacknowledged, Badge("Unacknowledged", "warn")),
        (queue.drain_rate, Badge("Catching up", "info")),
        (queue.deferred, Badge("Deferring", "warn")),
        (waiting and _will_be_late(queue), Badge("At risk", "warn")),
        (waiting, Badge("In time", "info")),
    )
    return next((badge for applies, badge in by_precedence if applies), Badge("Clear", "good"))


def _will_be_late(queue: QueueStatus) -> bool:
    return (queue.catch_up_seconds or 0) > queue.objective_seconds
