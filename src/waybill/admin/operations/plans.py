"""Every action on deliveries is first a plan, which is its preview. Carrying it out does that and no more."""

import asyncio
from collections.abc import Iterator
from copy import deepcopy
from typing import TypeVar

from msgspec import json, msgpack

from waybill.admin.context import AdminContext, checked_note
from waybill.admin.operations.action_request import ActionRequest, Change, Skip, Ticket, Verb
from waybill.admin.operations.case_actions import Acknowledge, Close, Disown, Reopen
from waybill.admin.operations.discard import Discard
from waybill.admin.operations.forward import Forwarder
from waybill.admin.operations.operation import Operation, current_templates
from waybill.admin.operations.reassign import Reassign
from waybill.admin.operations.replay import Replay
from waybill.admin.operations.settle import MarkSent, SendAgain
from waybill.admin.selection import checked_filters
from waybill.admin.shard_commands import CommandWriter, Destination
from waybill.audit import Filters
from waybill.audit.wording import iso
from waybill.domain.commands import Action
from waybill.errors import ChangedError, SettingsError
from waybill.schemas.clickhouse import Row

OPERATIONS: dict[Verb, type[Operation]] = {
    "replay": Replay,
    "reassign": Reassign,
    "discard": Discard,
    "mark_sent": MarkSent,
    "send_again": SendAgain,
    "acknowledge": Acknowledge,
    "close": Close,
    "reopen": Reopen,
    "disown": Disown,
}

_SAMPLE = 10
_PAGE = 1_000
_PREVIEW_LASTS_S = 3_600
_MAX_PREVIEWS = 100
_MAX_PREVIEWED = 3_000_000

K = TypeVar("K")
_Target = tuple[str, int, Change]  # with its id and shard


class Plan:
    """Exactly which deliveries an action takes, as they were seen, and where each is to go.

    Packed, a target takes about 35 bytes.
    """

    def __init__(self, context: AdminContext, request: ActionRequest) -> None:
        self.request = request
        self.settings = _settings_in_force(context)
        self.templates: dict[str, str] = {}
        self.ticket = Ticket(
            action=request.action,
            done_as=OPERATIONS[request.action].done,
            as_wanted=OPERATIONS[request.action].as_wanted,
            counted_at=iso(context.clock.now()),
            redirected_to=context.settings.redirect_all_to or "",
        )
        self._destinations: dict[Destination | None, int] = {}
        self._pages: list[bytes] = []
        self._page: list[tuple[str, int, int | None, int, bool]] = []

    def add(self, row: Row, change: Change) -> None:
        destination = self._destinations.setdefault(change.destination, len(self._destinations))
        self._page.append((row["id"], row["shard"], change.seen, destination, change.forward))
        if len(self._page) == _PAGE:
            self._pages.append(msgpack.encode(self._page))
            self._page = []
        ticket = self.ticket
        ticket.sample += [row["id"]][: _SAMPLE - len(ticket.sample)]
        _add_to(ticket.states, row["state"])
        _count(ticket, change)

    def pages(self) -> Iterator[list[_Target]]:
        destinations = [*self._destinations]
        for page in (*self._pages, msgpack.encode(self._page)):
            yield [
                (delivery_id, shard, Change(seen, destinations[destination], forward))
                for delivery_id, shard, seen, destination, forward in msgpack.decode(page)
            ]

    def paused(self, context: AdminContext) -> dict[str, int]:
        """Each queue that is paused now, and how many of the targets go there."""
        control_state, now = context.control.state, context.clock.now()
        queues = {to.queue for to in self._destinations if to and control_state.pause(to.queue, now)}
        counts: dict[str, int] = {}
        for page in self.pages() if queues else ():
            for _, _, change in page:
                if change.destination and change.destination.queue in queues:
                    _add_to(counts, change.destination.queue)
        return counts


def offered(context: AdminContext, row: Row) -> list[Verb]:
    """The actions that would do something to this row of `deliveries`."""
    return [verb for verb, operation in OPERATIONS.items() if operation.is_offered(context, row)]


async def preview(context: AdminContext, request: ActionRequest) -> Plan:
    if request.selection.is_everything:
        raise SettingsError("Name the deliveries: give their ids, or at least one filter such as a queue.")
    await context.control_state()
    plan = Plan(context, request)
    operation = OPERATIONS[request.action](context, request, plan.ticket)
    plan.templates = operation.templates
    async for row in context.audit.find(await checked_filters(context, request.selection)):
        plan.ticket.matched += 1
        decision = operation.refusal(row) or await operation.decide(row)
        if isinstance(decision, Skip):
            _add_to(plan.ticket.skipped, decision)
        else:
            plan.add(row, decision)
    plan.ticket.paused = plan.paused(context)
    return plan


async def carry_out(
    context: AdminContext, plan: Plan, actor: str, reason: str, *, previewed: bool = True
) -> Ticket:
    """Returns once the command is in Kafka. It waits there, if need be, for a worker."""
    order = CommandWriter(context, Action(plan.request.action), actor, checked_note(reason), plan.templates)
    await context.control_state()
    if plan.settings != _settings_in_force(context):
        raise ChangedError("The settings have changed since the preview, so nothing was done. Look again.")
    ticket = deepcopy(plan.ticket)
    ticket.dry_run, ticket.paused = False, plan.paused(context)
    # Whoever names a delivery and discards it unseen means it whatever became of it, and the audit may lag.
    outright = plan.request.action == "discard" and not previewed and plan.request.is_only_ids
    forwarder = Forwarder(context)
    for page in plan.pages():
        forwards = {delivery_id: change for delivery_id, _, change in page if change.forward}
        async for row in context.audit.find(Filters(ids=tuple(forwards))):
            if skip := await forwarder.forward(row, forwards[row["id"]], order.command):
                _leave_out(ticket, row["id"], forwards[row["id"]], skip)
        for delivery_id, shard, change in page:
            if not change.forward:
                await order.add(delivery_id, shard, change.destination, None if outright else change.seen)
    await order.send()
    ticket.parts, ticket.command_id = order.parts, order.command.command_id if order.parts else None
    return ticket


class Previews:
    """The plans of the API's dry runs, until they are confirmed. The oldest give way to the newest."""

    def __init__(self) -> None:
        self._plans: dict[bytes, Plan] = {}

    def keep(self, plan: Plan) -> None:
        plans, key = self._plans, _key(plan.request, plan.ticket.counted_at)
        while plans and (len(plans) >= _MAX_PREVIEWS or sum(map(_size, plans.values())) > _MAX_PREVIEWED):
            del plans[next(iter(plans))]
        plans[key] = plan
        asyncio.get_running_loop().call_later(_PREVIEW_LASTS_S, plans.pop, key, None)

    def kept(self, request: ActionRequest, counted_at: str) -> Plan:
        if plan := self._plans.get(_key(request, counted_at)):
            return plan
        raise ChangedError(
            "That preview has expired, or had other filters or options, so nothing was done. Look again."
        )


def _key(request: ActionRequest, counted_at: str) -> bytes:
    return json.encode((request, counted_at), order="sorted")


def _size(plan: Plan) -> int:
    return plan.ticket.targets + plan.ticket.forwarded


def _settings_in_force(context: AdminContext) -> tuple[str, dict[str, str]]:
    return context.writer.pinner.revision.revision, current_templates(context)


def _count(ticket: Ticket, change: Change, by: int = 1) -> None:
    ticket.forwarded += by * change.forward
    ticket.targets += by * (not change.forward)
    if change.destination:
        _add_to(ticket.recipients, ", ".join(change.destination.recipients), by)


def _leave_out(ticket: Ticket, delivery_id: str, change: Change, skip: Skip) -> None:
    _add_to(ticket.skipped, skip)
    _count(ticket, change, -1)
    ticket.sample = [each for each in ticket.sample if each != delivery_id]
    if change.destination and change.destination.queue in ticket.paused:
        _add_to(ticket.paused, change.destination.queue, -1)


def _add_to(counts: dict[K, int], key: K, by: int = 1) -> None:
    counts[key] = counts.get(key, 0) + by
    if not counts[key]:
        del counts[key]
