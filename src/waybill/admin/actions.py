"""Replaying, reassigning and discarding. The audit picks the targets; each shard's owner has the last word."""

from collections import Counter
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from waybill.admin.contents import stored_content
from waybill.admin.desk import Desk, checked_note
from waybill.admin.finding import Selection, resolve
from waybill.admin.orders import OBJECTIONS, Order
from waybill.config.taxonomy import route_to
from waybill.domain.commands import Action, Command, Objection
from waybill.domain.events import Forwarded, Reason, State
from waybill.domain.ids import time_of
from waybill.domain.routing import REVIEW
from waybill.errors import SettingsError, WaybillError
from waybill.journal import record_events
from waybill.schemas.clickhouse import Row, query

Verb = Literal["replay", "reassign", "discard", "mark_sent", "send_again"]

_UNDELIVERED = ("bounced", "suppressed", "failed")
_SAMPLE = 10


class Request(Struct, frozen=True, kw_only=True):
    action: Verb
    selection: Selection
    reason: str = ""
    to: str = ""
    current_template: bool = False
    dry_run: bool = False


class Ticket(Struct, kw_only=True):
    """`command_id` and `parts` are what `orders.progress` needs."""

    action: str
    dry_run: bool
    matched: int = 0
    targets: int = 0
    forwarded: int = 0
    skipped: dict[str, int] = {}
    sample: list[str] = []
    command_id: str | None = None
    parts: int = 0


async def act(desk: Desk, request: Request, actor: str) -> Ticket:
    """Returns once the command is in Kafka. It waits there, if need be, for a worker."""
    if request.selection.is_everything:
        raise SettingsError("Name the deliveries: give their ids, or at least one filter such as a queue.")
    await desk.board()
    note = "" if request.dry_run else checked_note(request.reason)
    order = Order(desk, Action(request.action), actor, note)
    order.command = command = _detailed(desk, order.command, request)
    ticket, skipped = Ticket(action=request.action, dry_run=request.dry_run), Counter[str]()
    async for row in await resolve(desk, request.selection):
        ticket.matched += 1
        forwarding = is_forwardable(row, command)
        why_not = (
            await _forward(desk, row, command, request.dry_run) if forwarding else objection(row, command)
        )
        if why_not:
            skipped[why_not] += 1
            continue
        ticket.sample += [row["id"]][: _SAMPLE - len(ticket.sample)]
        ticket.forwarded += forwarding
        ticket.targets += not forwarding
        if not forwarding and not request.dry_run:
            await order.add(row["id"], row["shard"])
    await order.send()
    return replace(
        ticket,
        skipped=dict(skipped),
        parts=order.parts,
        command_id=command.command_id if order.parts else None,
    )


def objection(row: Row, command: Command) -> str:
    """Why the command would leave a row of `deliveries` alone, as far as the audit can tell."""
    state, action = row["state"], command.action
    if state in (State.SENT, State.DISCARDED):
        return f"already {state}"
    if row["erased"] and action not in (Action.DISCARD, Action.MARK_SENT):
        return OBJECTIONS[Objection.ERASED]
    unknown = state == State.FAILED and row["reason"] == Reason.OUTCOME_UNKNOWN
    if action in (Action.MARK_SENT, Action.SEND_AGAIN):
        return "" if unknown else "its outcome is not unknown"
    if unknown:
        return OBJECTIONS[Objection.NEEDS_CHOICE]
    if action == Action.DISCARD or state in (State.FAILED, State.QUARANTINED):
        return ""
    if action == Action.REASSIGN:
        same = (row["queue"], row["owner"], *row["recipients"]) == (
            command.queue,
            command.owner,
            *command.recipients,
        )
        return "already in that queue" if same else ""
    if row["queue"] not in command.templates:
        return "still waiting to be sent"
    return (
        ""
        if command.templates[row["queue"]] != row["template_revision"]
        else "already on the current template"
    )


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


def is_forwardable(row: Row, command: Command) -> bool:
    """Other sent mail has reached its owner, and a broad filter must not send it all again."""
    needs_an_owner = row["queue"] == REVIEW != command.queue or row["feedback"] in _UNDELIVERED
    return command.action == Action.REASSIGN and row["state"] == State.SENT and needs_an_owner


async def _forward(desk: Desk, row: Row, command: Command, dry_run: bool) -> str:
    """The audit stops a second forward, and the repeat key one that races with the first."""
    is_such_a_copy = row["forwarded_from"] and (row["queue"], *row["recipients"]) == (
        command.queue,
        *command.recipients,
    )
    parameters = {"id": row["id"], "queue": command.queue, "since": time_of(row["id"])}
    if is_such_a_copy or await desk.store.rows("scan", query("forwards"), parameters):
        return "already forwarded there"
    found = await stored_content(desk, row)
    if found is None:
        return "its content is no longer kept"
    if not dry_run:
        now = desk.clock.now()
        copy = desk.acceptance.pinner.forward(found.event, found.content, command.queue, now)
        await desk.acceptance.append([copy])
        link = Forwarded(
            delivery_id=row["id"],
            ref=copy.receipt.id,
            at=now,
            queue=command.queue,
            actor=command.actor,
            note=command.note,
        )
        await record_events(desk.log, [link], row["shard"])
    return ""
