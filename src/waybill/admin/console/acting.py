"""Actions on deliveries. Each is previewed, confirmed, and then carried out once."""

import asyncio
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace
from starlette.responses import Response

from waybill.admin import shard_commands, wording
from waybill.admin.access import status_of
from waybill.admin.console.authentication import own_path
from waybill.admin.console.lists import asked_for, selection_of
from waybill.admin.console.page_request import PageRequest
from waybill.admin.console.sessions import Notice
from waybill.admin.desk import ChangedError, checked_note
from waybill.admin.operations import actions
from waybill.admin.operations.request import Request, Ticket, Unusual, Verb, Whose
from waybill.admin.selection import Selection
from waybill.audit import Filters
from waybill.errors import SettingsError, UnavailableError, WaybillError

_PATIENCE_MS = 3_000


@dataclass
class _Proposal:
    plan: actions.Plan
    ticket: Ticket  # the plan's, until it is confirmed
    back: str
    reason: str = ""
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


async def propose(visit: PageRequest) -> Response:
    visit.operator()
    back = own_path(visit.given("back"))
    if visit.given("action") not in actions.OPERATIONS:
        raise SettingsError("Choose an action.")
    try:
        request = Request(
            action=msgspec.convert(visit.given("action"), Verb),
            selection=_chosen(visit),
            to=visit.given("to"),
            current_template=bool(visit.given("current_template")),
        )
        return await _preview(visit, request, back)
    except SettingsError as error:
        return visit.go_to(back, Notice("bad", str(error)))


async def revise(visit: PageRequest) -> Response:
    """Previews it again, with a choice of recipients or with more included."""
    visit.operator()
    proposal = visit.session.kept(visit.given("handle"), _Proposal)
    request = proposal.plan.request
    try:
        include = request.include | msgspec.convert(visit.form.getlist("include"), frozenset[Unusual])
        recipients = msgspec.convert(visit.given("recipients") or request.recipients, Whose | None)
    except msgspec.ValidationError:
        raise SettingsError("That is not one of the choices.") from None
    return await _preview(visit, replace(request, include=include, recipients=recipients), proposal.back)


async def show(visit: PageRequest, fault: str = "", status: int = 200) -> Response:
    visit.operator()
    proposal = visit.session.kept(visit.given("handle"), _Proposal)
    request, ticket = proposal.plan.request, proposal.ticket
    progress = await _progress(visit, ticket)
    if not ticket.dry_run:
        await visit.watch.status()  # for the counts beside the lists, and whether a worker is there
    describe = wording.cautions if ticket.dry_run else wording.detours
    return visit.page(
        "action.html",
        status,
        handle=visit.given("handle"),
        ticket=ticket,
        done=wording.DONE[ticket.action],
        left_alone=wording.LEFT_ALONE,
        cautions=describe(msgspec.to_builtins(ticket)),
        progress=progress,
        to=request.to,
        current_template=request.current_template,
        whose=request.recipients,
        back=proposal.back,
        reason=visit.given("reason") or proposal.reason,
        fault=fault,
    )


async def confirm(visit: PageRequest) -> Response:
    actor, proposal = visit.operator(), visit.session.kept(visit.given("handle"), _Proposal)
    try:
        async with proposal.lock:
            if proposal.ticket.dry_run:
                proposal.reason = checked_note(visit.given("reason"))
                proposal.ticket = await actions.carry_out(visit.desk, proposal.plan, actor, proposal.reason)
                await _await_workers(visit, proposal.ticket)
    except ChangedError as error:
        return await _preview(visit, proposal.plan.request, proposal.back, Notice("bad", str(error)))
    except WaybillError as error:
        return await show(visit, str(error), status_of(error))
    return visit.go_to(f"/actions/{visit.given('handle')}")


async def _preview(visit: PageRequest, request: Request, back: str, notice: Notice | None = None) -> Response:
    """Each has an address of its own, so that an old page can confirm only what it showed."""
    plan = await actions.preview(visit.desk, request)
    return visit.go_to(f"/actions/{visit.session.keep(_Proposal(plan, plan.ticket, back))}", notice)


async def _await_workers(visit: PageRequest, ticket: Ticket) -> None:
    desk = visit.desk
    deadline = desk.clock.elapsed() + _PATIENCE_MS
    while (progress := await _progress(visit, ticket)) and not progress.done:
        if desk.clock.elapsed() > deadline or not await desk.workers():
            break
        await asyncio.sleep(0.1)


async def _progress(visit: PageRequest, ticket: Ticket) -> shard_commands.Progress | None:
    """An audit that is down must not make a stored command look as if it had failed."""
    if not ticket.command_id:
        return None
    try:
        return await shard_commands.progress(visit.desk, ticket.command_id, ticket.parts)
    except UnavailableError:
        return shard_commands.Progress(done=False, applied=0, refused={}, examples={})


def _chosen(visit: PageRequest) -> Selection:
    if visit.given("scope") == "all":
        return selection_of(visit, asked_for(visit))
    if not (ids := tuple(map(str, visit.form.getlist("id")))):
        raise SettingsError("Tick at least one row, or choose all that match.")
    return Selection(Filters(ids=ids))
