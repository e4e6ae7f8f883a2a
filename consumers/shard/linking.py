"""Makes the deliveries that a case leads to, and starts each one's deadline."""

from collections.abc import Callable, Iterator
from hashlib import blake2b

from msgspec.structs import replace

from waybill.config.linking import linked, watched_by
from waybill.config.receipt_content import receipt_content
from waybill.config.receipts import RECEIPTS
from waybill.config.settings import Settings
from waybill.config.taxonomy import route_to
from waybill.consumers.live_config import LiveConfig
from waybill.consumers.shard.queues import PartitionQueues
from waybill.domain.cases import DISOWNED, FIRST_TURN, UNACKNOWLEDGED, Case, RemarkFields
from waybill.domain.content import Request
from waybill.domain.events import (
    Cause,
    CopyFailed,
    DeadlineSet,
    DeliveryRequested,
    Event,
    Linked,
    Reason,
)
from waybill.domain.ids import RANDOM_BYTES, new_id
from waybill.domain.routing import REVIEW, Route
from waybill.domain.suppression import without_suppressed
from waybill.domain.timers import Timer, timer
from waybill.domain.work import Delivery
from waybill.schemas import codec

_RECEIPT_BYTES = 1_000


class Linker:
    """Each method records its events, and gives the deliveries and timers that are to be placed."""

    def __init__(
        self, config: LiveConfig, partitions: PartitionQueues, record: Callable[[Event], None]
    ) -> None:
        self._config = config
        self._partitions = partitions
        self._record = record
        self._usable = config.setup.settings

    @property
    def settings(self) -> Settings:
        """A reload can come in the middle of a step, before the shard has opened its new queues."""
        latest = self._config.setup.settings
        if latest is not self._usable and latest.queues.keys() <= set(self._partitions.queues):
            self._usable = latest
        return self._usable

    def start(self, delivery: Delivery, at: int, case: Case | None = None) -> list[Delivery]:
        """Its deadline and its copies, from `at` or its send time. A new delivery needs no `case`."""
        pinned, made = delivery.pinned, []
        starts_at, within = max(at, pinned.send_at), pinned.acknowledge_within_ms
        if within or pinned.escalate_to:
            after_its_link = at + bool(pinned.case_id)
            fields = case.remark(pinned.delivery_id, at) if case else first_fields(pinned, after_its_link)
            self.set_deadline(pinned, within and starts_at + within, fields)
        if within:
            made.append(timer(delivery, Timer.DEADLINE, starts_at + within))
        if pinned.copy_to and starts_at > at:
            made.append(timer(delivery, Timer.SEND_TIME, starts_at))
        elif pinned.copy_to:
            made += self.copies(delivery, at, case)
        return made

    def set_deadline(self, pinned: DeliveryRequested, due_at: int, fields: RemarkFields) -> None:
        deadline = DeadlineSet(
            **fields,
            ref=f"{pinned.delivery_id}/{fields['at']}",
            queue=pinned.queue,
            due_at=due_at,
            within_ms=pinned.acknowledge_within_ms,
            escalate_to=pinned.escalate_to,
        )
        self._record(deadline)

    def as_reassigned(self, delivery: Delivery) -> Delivery:
        """With the deadline and copies of the queue that it is in now."""
        queue = self.settings.queues.get(delivery.pinned.queue)
        return (
            replace(delivery, pinned=watched_by(queue, delivery.pinned), request=b"") if queue else delivery
        )

    def copies(self, original: Delivery, at: int, case: Case | None) -> list[Delivery]:
        """They take the original's time, so that a restore treats them as it does the original."""
        pinned, made = original.pinned, []
        earlier = case.links.values() if case else ()
        queues = {pinned.queue, *(link.queue for link in earlier if link.via == pinned.delivery_id)}
        fields = first_fields(pinned, at)
        for name in pinned.copy_to:
            if name not in self.settings.queues:
                ref = f"{pinned.delivery_id}/{name}"
                self._record(CopyFailed(**fields, ref=ref, queue=name, reason=Reason.UNKNOWN_QUEUE.value))
            elif (route := self._route(name, Cause.COPY)).queue not in queues and self._may_get(
                route, pinned
            ):
                queues.add(route.queue)
                made.append(self._make(original, Cause.COPY, route, fields))
        return made

    def escalation(self, case: Case, deadline: DeadlineSet, form: Delivery, now: int) -> list[Delivery]:
        """Nothing at the end of a chain. A queue with no deadline of its own gets as long as the last."""
        routes = (route for route in self._chain(deadline.escalate_to) if self._may_get(route, form.pinned))
        if (route := next(routes, None)) is None:
            return []
        fields, reason = case.remark(deadline.via, now), deadline.reason or UNACKNOWLEDGED
        made = self._make(form, Cause.ESCALATION, route, fields, reason, within_ms=deadline.within_ms)
        return [made, *self.start(made, made.pinned.at)]

    def to_review(self, case: Case, via: str, form: Delivery, now: int) -> list[Delivery]:
        route = route_to(self.settings, REVIEW, DISOWNED)
        made = self._make(form, Cause.FORWARD, route, case.remark(via, now), DISOWNED)
        return [made, *self.start(made, made.pinned.at)]

    def is_suppressed(self, form: Delivery) -> bool:
        """Mail to its visitor would be a dead letter, which alerts staff and keeps the form from expiring."""
        config = self._config
        return without_suppressed(form.content, config.control_state, config.setup.staff) is None

    def to_visitor(self, cause: Cause, form: Delivery, fields: RemarkFields) -> list[Delivery]:
        settings = self.settings
        if RECEIPTS not in settings.queues:
            return []
        content = receipt_content(settings, form.pinned.queue, form.content.reply_to)
        route = Route(rule=cause.value, queue=RECEIPTS, recipients=(), urgent=False)
        return [self._make(Delivery(form.pinned, content, _RECEIPT_BYTES), cause, route, fields)]

    def _may_get(self, route: Route, pinned: DeliveryRequested) -> bool:
        """A suspect form never pages or texts."""
        return not pinned.suspect or self.settings.provider_for(route.queue).is_email

    def _route(self, queue: str, cause: Cause) -> Route:
        return route_to(self.settings, queue, cause.value)

    def _chain(self, name: str) -> Iterator[Route]:
        queues = self.settings.queues
        for _ in queues:
            if name not in queues:
                return
            route = self._route(name, Cause.ESCALATION)
            yield route
            name = queues[route.queue].escalate_to

    def _make(
        self,
        form: Delivery,
        cause: Cause,
        route: Route,
        fields: RemarkFields,
        reason: str = "",
        within_ms: int = 0,
    ) -> Delivery:
        queue, at = self.settings.queues[route.queue], fields["at"]
        identity = f"{fields['via']}\0{fields['turn']}\0{cause}\0{route.queue}".encode()
        template = self._config.control_state.current_templates.get(queue.template)
        pinned = linked(
            replace(form.pinned, delivery_id=fields["via"], case_id=form.pinned.case),
            cause,
            route,
            queue,
            delivery_id=new_id(at, blake2b(identity, digest_size=RANDOM_BYTES).digest()),
            at=at,
            template_revision=template.revision if template else "",  # without one it is a dead letter
        )
        if within_ms and not pinned.acknowledge_within_ms:
            pinned = replace(pinned, acknowledge_within_ms=within_ms)
        self._record(pinned)
        self._record(link_event(pinned, fields, reason))
        return Delivery(pinned, form.content, form.size, codec.encode(Request(pinned, form.content)))


def first_fields(pinned: DeliveryRequested, at: int) -> RemarkFields:
    """For a remark that is made without reading the case."""
    return {"delivery_id": pinned.case, "at": at, "via": pinned.delivery_id, "turn": FIRST_TURN}


def link_event(made: DeliveryRequested, fields: RemarkFields, reason: str = "") -> Linked:
    return Linked(**fields, ref=made.delivery_id, queue=made.queue, cause=made.cause, reason=reason)
