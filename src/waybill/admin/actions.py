"""Replaying, reassigning and discarding. The audit picks the targets; each shard's owner has the last word."""

from contextlib import aclosing
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from waybill.admin.addressing import Addresser
from waybill.admin.contents import Requests
from waybill.admin.desk import Desk, checked_note
from waybill.admin.finding import Selection, checked_filters
from waybill.admin.forwarding import Forwarder
from waybill.admin.orders import Order
from waybill.admin.skipping import Skip, is_forwardable, reason_to_skip
from waybill.audit import Filters
from waybill.audit.filters import as_of
from waybill.audit.wording import iso
from waybill.config.taxonomy import route_to
from waybill.domain.commands import Action, Command
from waybill.errors import SettingsError, WaybillError

Verb = Literal["replay", "reassign", "discard", "mark_sent", "send_again"]

_SAMPLE = 10


class Request(Struct, frozen=True, kw_only=True):
    action: Verb
    selection: Selection
    reason: str = ""
    to: str = ""
    current_template: bool = False
    dry_run: bool = False
    counted_at: str = ""  # from the ticket of the dry run that it confirms


class Ticket(Struct, kw_only=True):
    """`command_id` and `parts` are what `orders.progress` needs."""

    action: str
    dry_run: bool
    counted_at: str
    matched: int = 0
    targets: int = 0
    forwarded: int = 0
    skipped: dict[Skip, int] = {}
    sample: list[str] = []
    recipients: dict[str, int] = {}
    """For `reassign`: each list of addresses, and how many of the targets and forwards are for it."""
    command_id: str | None = None
    parts: int = 0


async def act(desk: Desk, request: Request, actor: str) -> Ticket:
    """Returns once the command is in Kafka. It waits there, if need be, for a worker."""
    if request.selection.is_everything:
        raise SettingsError("Name the deliveries: give their ids, or at least one filter such as a queue.")
    await desk.board()
    order = Order(
        desk, Action(request.action), actor, "" if request.dry_run else checked_note(request.reason)
    )
    order.command = command = _detailed(desk, order.command, request)
    counted_at = request.counted_at or iso(command.at)
    ticket = Ticket(action=request.action, dry_run=request.dry_run, counted_at=counted_at)
    async with aclosing(Requests(desk.log)) as requests:
        addresser = Addresser(desk, command, requests)
        forwarder = Forwarder(desk, command, requests, request.dry_run)
        async for row in desk.audit.find(await _chosen(desk, request, counted_at)):
            ticket.matched += 1
            forwarding = is_forwardable(row, command)
            may_move = forwarding or reason_to_skip(row, command) in (None, Skip.SAME_QUEUE)
            own = await addresser.command_for(row) if may_move else command
            if skip := await forwarder.forward(row, own) if forwarding else reason_to_skip(row, own):
                ticket.skipped[skip] = ticket.skipped.get(skip, 0) + 1
                continue
            _count(ticket, row["id"], own, forwarding)
            if not forwarding and not request.dry_run:
                await order.add(row["id"], row["shard"], own.recipients)
    await order.send()
    return replace(ticket, parts=order.parts, command_id=command.command_id if order.parts else None)


def _count(ticket: Ticket, delivery_id: str, command: Command, forwarding: bool) -> None:
    ticket.sample += [delivery_id][: _SAMPLE - len(ticket.sample)]
    ticket.forwarded += forwarding
    ticket.targets += not forwarding
    if to := ", ".join(command.recipients):
        ticket.recipients[to] = ticket.recipients.get(to, 0) + 1


async def _chosen(desk: Desk, request: Request, counted_at: str) -> Filters:
    """A form that arrives after a dry run was not counted, so the action that confirms it leaves it alone."""
    filters = request.selection.filters
    if (request.dry_run or request.counted_at) and filters.ids is None:
        filters = as_of(filters, counted_at, desk.clock.now())
    return await checked_filters(desk, replace(request.selection, filters=filters))


def current_templates(desk: Desk) -> dict[str, str]:
    """Each queue's template revision in the settings now in force."""
    templates = desk.acceptance.pinner.templates
    return {name: templates[queue.template].revision for name, queue in desk.settings.queues.items()}


def _detailed(desk: Desk, command: Command, request: Request) -> Command:
    settings, current = desk.settings, current_templates(desk)
    if request.action != "reassign":
        return replace(command, templates=current if request.current_template else {})
    if not request.to.strip():
        raise SettingsError("Name the queue to reassign to.")
    if (named := desk.queue_named(request.to)) not in settings.queues:
        raise WaybillError(f"The queue {named} is no longer in the settings, so it takes no new work.")
    route = route_to(settings, named, "")
    return replace(
        command,
        queue=route.queue,
        owner=settings.queues[route.queue].owner,
        recipients=route.recipients,
        templates={route.queue: current[route.queue]},
    )
