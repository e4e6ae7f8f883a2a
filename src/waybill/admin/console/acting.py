"""Actions and erasures. Each is tried as a dry run, confirmed, and then carried out once."""

import asyncio
from dataclasses import dataclass, field
from typing import get_args

import msgspec
from msgspec.structs import replace
from starlette.responses import Response

from waybill.admin import actions, erasure, orders
from waybill.admin.access import status_of
from waybill.admin.console.door import own_path
from waybill.admin.console.lists import asked_for, selection_of
from waybill.admin.console.sessions import Notice
from waybill.admin.console.visit import Visit
from waybill.admin.desk import checked_note
from waybill.admin.finding import Selection
from waybill.admin.wording import DONE, LEFT_ALONE
from waybill.audit import Filters
from waybill.errors import SettingsError, UnavailableError, WaybillError

_PATIENCE_MS = 3_000


@dataclass
class _Proposal:
    request: actions.Request
    ticket: actions.Ticket  # of the dry run, until it is confirmed
    back: str
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


@dataclass
class _Erasure:
    email: str
    reason: str
    receipt: erasure.Receipt  # likewise
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


async def propose(visit: Visit) -> Response:
    actor, back = visit.operator(), own_path(visit.given("back"))
    if visit.given("action") not in get_args(actions.Verb):
        raise SettingsError("Choose an action.")
    try:
        request = actions.Request(
            action=msgspec.convert(visit.given("action"), actions.Verb),
            selection=_chosen(visit),
            to=visit.given("to"),
            current_template=bool(visit.given("current_template")),
            dry_run=True,
        )
        ticket = await actions.act(visit.desk, request, actor)
    except SettingsError as error:
        return visit.go_to(back, Notice("bad", str(error)))
    proposal = _Proposal(replace(request, counted_at=ticket.counted_at), ticket, back)
    return visit.go_to(f"/actions/{visit.session.keep(proposal)}")


async def show(visit: Visit, fault: str = "", status: int = 200) -> Response:
    visit.operator()
    proposal = visit.session.kept(visit.given("handle"), _Proposal)
    request, ticket = proposal.request, proposal.ticket
    progress = await _progress(visit, ticket)
    if not ticket.dry_run:
        await visit.watch.status()  # for the counts beside the lists, and whether a worker is there
    return visit.page(
        "action.html",
        status,
        handle=visit.given("handle"),
        ticket=ticket,
        done=DONE[ticket.action],
        left_alone=LEFT_ALONE,
        progress=progress,
        to=request.to,
        current_template=request.current_template,
        back=proposal.back,
        reason=visit.given("reason") or request.reason,
        fault=fault,
    )


async def confirm(visit: Visit) -> Response:
    actor, proposal = visit.operator(), visit.session.kept(visit.given("handle"), _Proposal)
    try:
        async with proposal.lock:
            if proposal.ticket.dry_run:
                await _carry_out(visit, proposal, actor)
    except WaybillError as error:
        return await show(visit, str(error), status_of(error))
    return visit.go_to(f"/actions/{visit.given('handle')}")


async def _carry_out(visit: Visit, proposal: _Proposal, actor: str) -> None:
    desk, reason = visit.desk, checked_note(visit.given("reason"))
    proposal.ticket = plan = await actions.act(desk, proposal.request, actor)
    shown = visit.given("count")
    if not shown.isdecimal() or plan.targets + plan.forwarded > int(shown[:18]):
        raise WaybillError(
            "More deliveries match than when you looked, so nothing was done. Check the new count."
        )
    request = replace(proposal.request, reason=reason, dry_run=False)
    proposal.request, proposal.ticket = request, await actions.act(desk, request, actor)
    deadline = desk.clock.elapsed() + _PATIENCE_MS
    while (progress := await _progress(visit, proposal.ticket)) and not progress.done:
        if desk.clock.elapsed() > deadline or not await desk.workers():
            break
        await asyncio.sleep(0.1)


async def _progress(visit: Visit, ticket: actions.Ticket) -> orders.Progress | None:
    """An audit that is down must not make a stored command look as if it had failed."""
    if not ticket.command_id:
        return None
    try:
        return await orders.progress(visit.desk, ticket.command_id, ticket.parts)
    except UnavailableError:
        return orders.Progress(done=False, applied=0, refused={}, examples={})


def _chosen(visit: Visit) -> Selection:
    if visit.given("scope") == "all":
        return selection_of(visit, asked_for(visit))
    if not (ids := tuple(map(str, visit.form.getlist("id")))):
        raise SettingsError("Tick at least one row, or choose all that match.")
    return Selection(Filters(ids=ids))


async def ask_whom_to_erase(visit: Visit) -> Response:
    visit.operator()
    return visit.page("erase.html")


async def propose_erasure(visit: Visit) -> Response:
    actor, email, reason = visit.operator(), visit.given("email"), visit.given("reason")
    try:
        receipt = await erasure.erase(visit.desk, email, actor, reason, dry_run=True)
    except WaybillError as error:
        return visit.page("erase.html", status_of(error), email=email, reason=reason, fault=str(error))
    return visit.go_to(f"/erase/{visit.session.keep(_Erasure(email, reason, receipt))}")


async def show_erasure(visit: Visit) -> Response:
    visit.operator()
    kept = visit.session.kept(visit.given("handle"), _Erasure)
    return visit.page(
        "receipt.html",
        handle=visit.given("handle"),
        email=kept.email,
        reason=kept.reason,
        receipt=kept.receipt,
    )


async def confirm_erasure(visit: Visit) -> Response:
    actor, kept = visit.operator(), visit.session.kept(visit.given("handle"), _Erasure)
    async with kept.lock:
        if kept.receipt.dry_run:
            kept.receipt = await erasure.erase(visit.desk, kept.email, actor, kept.reason)
            kept.email = ""
    return visit.go_to(f"/erase/{visit.given('handle')}")
