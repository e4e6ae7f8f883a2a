"""Timers: reminders to look at a case. Each waits in the delay topics as a `Delivery`, and is never sent.

A timer decides nothing. When it is due the case's state says what is owed, so one that is stale or doubled
does no harm, and an acknowledgement need not find it.
"""

from enum import StrEnum

from waybill.domain.content import Content
from waybill.domain.events import DeliveryRequested
from waybill.domain.work import Delivery

_BARE_BYTES = 200


class Timer(StrEnum):
    """What has happened by the time that it is due."""

    DEADLINE = "deadline"
    SEND_TIME = "send_time"  # a scheduled form's copies are due
    FORWARDED = "forwarded"
    FAILED = "failed"
    OUTCOME_UNKNOWN = "outcome_unknown"


def timer(delivery: Delivery, kind: Timer, due_at: int) -> Delivery:
    """It carries the delivery's content, so an escalation needs nothing but the log."""
    pinned, content, size, request = delivery.pinned, delivery.content, delivery.size, delivery.request
    return Delivery(pinned, content, size, request, due_at, timer=kind.value, erased=delivery.erased)


def bare_timer(case_id: str, due_at: int) -> Delivery:
    """For when the content is not at hand. It is fetched only if something is owed."""
    pinned = DeliveryRequested(
        delivery_id=case_id,
        at=due_at,
        form="",
        queue="",
        owner="",
        recipients=(),
        rule="",
        settings_revision="",
        template_revision="",
        delivery_key="",
    )
    return timer(Delivery(pinned, Content(), _BARE_BYTES, erased=True), Timer.DEADLINE, due_at)
