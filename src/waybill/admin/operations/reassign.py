"""Handing a delivery to a queue. One that is open moves there; one that was sent is forwarded."""

from waybill.admin.content_lookup import is_retained
from waybill.admin.context import AdminContext
from waybill.admin.operations.action_request import (
    ActionRequest,
    Change,
    Skip,
    Ticket,
    is_for_staff,
    is_unwanted_spam,
)
from waybill.admin.operations.current_recipients import Addresser
from waybill.admin.operations.forward import Forwarder, has_bounced
from waybill.admin.operations.operation import Operation, current_templates
from waybill.admin.shard_commands import Destination
from waybill.config.taxonomy import route_to
from waybill.domain.commands import Action, Objection
from waybill.domain.events import State
from waybill.domain.lifecycle import PARKED
from waybill.domain.routing import REVIEW
from waybill.errors import SettingsError, WaybillError
from waybill.schemas.clickhouse import Row


class Reassign(Operation):
    action = Action.REASSIGN
    label = "Reassign"
    question = "Reassign {deliveries} to {to}?"
    effect = "Each takes the new queue’s template, and the recipients below."
    done = "Reassigned"
    as_wanted = (Skip.SAME_QUEUE, Skip.FORWARDED, Objection.NOT_APPLICABLE)

    def __init__(self, context: AdminContext, request: ActionRequest, ticket: Ticket) -> None:
        super().__init__(context, request, ticket)
        if not request.to.strip():
            raise SettingsError("Name the queue to reassign to.")
        if (named := context.queue_named(request.to)) not in context.settings.queues:
            raise WaybillError(f"The queue {named} is no longer in the settings, so it takes no new work.")
        self._queue = route_to(context.settings, named, "").queue
        if not context.settings.takes_forms(self._queue):
            raise SettingsError(f"The queue {self._queue} has no staff recipients, so it takes no forms.")
        self._owner = context.settings.queues[self._queue].owner
        self._addresser = Addresser(context, self._queue)
        self._forwarder = Forwarder(context)
        self.templates = {self._queue: current_templates(context)[self._queue]}

    @classmethod
    def refusal(cls, row: Row) -> Skip | None:
        if not is_for_staff(row):
            return Skip.NOT_FOR_STAFF
        if row["state"] == State.SENT:
            return Skip.ERASED if row["erased"] else None
        return super().refusal(row)

    @classmethod
    def is_offered(cls, context: AdminContext, row: Row) -> bool:
        return super().is_offered(context, row) and is_retained(context, row)

    async def decide(self, row: Row) -> Change | Skip:
        if row["state"] == State.SENT:
            return await self._forward(row)
        if is_unwanted_spam(row, self.request):
            return Skip.QUARANTINED
        destination = await self._destination(row)
        is_there = destination == (row["queue"], row["owner"], tuple(row["recipients"]))
        return Skip.SAME_QUEUE if is_there and row["state"] not in PARKED else Change(row["seq"], destination)

    async def _forward(self, row: Row) -> Change | Skip:
        """A filter takes only mail that still needs an owner, so that it cannot send a whole history again."""
        wanted = self.request.asks_for("handled")
        reached_owner = not has_bounced(row) and (row["queue"] != REVIEW or self._queue == REVIEW)
        if reached_owner and not wanted:
            return Skip.SENT
        destination = await self._destination(row)
        if skip := await self._forwarder.refusal(row, destination):
            return skip
        copies = await self._forwarder.copies(row)
        handed_on = any(copy.is_alive and copy.is_linked and copy.id != row["id"] for copy in copies)
        if handed_on and not wanted:
            return Skip.HANDLED
        self.ticket.handled += reached_owner or handed_on
        return Change(len(copies), destination, forward=True)

    async def _destination(self, row: Row) -> Destination:
        return Destination(self._queue, self._owner, await self._addresser.recipients(row))
