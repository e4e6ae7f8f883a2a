"""How queues name each other, and what a delivery that is linked to another is given by its queue."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from waybill.config.queues import QueueSettings
from waybill.config.receipts import RECEIPTS
from waybill.domain.control import URGENT
from waybill.domain.events import TO_VISITOR, Cause, DeliveryRequested
from waybill.domain.routing import REVIEW, Route

_EMERGENCY = "emergency"
_BELOW_STAFF = 1_000


def with_defaults(queues: Mapping[str, QueueSettings], *, receipts: bool) -> dict[str, QueueSettings]:
    """Adds the receipts' queue if it is needed, and the defaults that depend on a queue's name or place."""
    full = dict(queues)
    if receipts and RECEIPTS not in full:
        full[RECEIPTS] = QueueSettings(owner=full[REVIEW].owner if REVIEW in full else RECEIPTS)
    if RECEIPTS in full and not full[RECEIPTS].to:
        full[RECEIPTS] = _unless_set(full[RECEIPTS], priority=_BELOW_STAFF, template="receipt")
    if _EMERGENCY in full:
        full[_EMERGENCY] = _unless_set(full[_EMERGENCY], priority=URGENT)
    for name, queue in [*full.items()]:
        if queue.priority == URGENT:  # an emergency is still one when it is escalated or copied
            for onward in set(_reached_from(name, full, {name})) - {REVIEW}:
                full[onward] = _unless_set(full[onward], priority=URGENT, objective=queue.objective)
    return full


def _unless_set(queue: QueueSettings, **defaults: object) -> QueueSettings:
    return queue.model_copy(update={k: v for k, v in defaults.items() if k not in queue.model_fields_set})


def _reached_from(name: str, queues: Mapping[str, QueueSettings], seen: set[str]) -> Iterator[str]:
    """Those that exist only to take its copies and escalations, and have no categories of their own."""
    for onward in (queues[name].escalate_to, *queues[name].copy_to):
        if onward in queues and onward not in seen and not queues[onward].categories:
            seen.add(onward)
            yield onward
            yield from _reached_from(onward, queues, seen)


def watched_by(queue: QueueSettings, event: DeliveryRequested) -> DeliveryRequested:
    """With that queue's deadline and copies pinned."""
    return replace(
        event,
        acknowledge_within_ms=queue.acknowledge_within or 0,
        escalate_to=queue.escalate_to,
        copy_to=tuple(queue.copy_to),
    )


def linked(
    parent: DeliveryRequested,
    cause: Cause,
    route: Route,
    queue: QueueSettings,
    *,
    delivery_id: str,
    at: int,
    template_revision: str,
) -> DeliveryRequested:
    """Every forward, copy, escalation and receipt is made here. A copy starts no chain, and nor does mail to
    the visitor."""
    event = DeliveryRequested(
        delivery_id=delivery_id,
        at=at,
        form=parent.form,
        queue=route.queue,
        owner=queue.owner,
        recipients=() if cause in TO_VISITOR else route.recipients,
        rule=route.rule,
        settings_revision=parent.settings_revision,
        template_revision=template_revision,
        delivery_key=delivery_id,
        suspect=parent.suspect,
        audit_fields=parent.audit_fields,
        forwarded_from=parent.delivery_id,
        reference=parent.reference,
        hazard=parent.hazard if cause in (Cause.COPY, Cause.ESCALATION) else "",
        timezone=parent.timezone,
        case_id=parent.case,
        cause=cause.value,
    )
    return watched_by(queue, event) if cause in (Cause.FORWARD, Cause.ESCALATION) else event
