"""The page that previews an action on deliveries, confirms it, and shows its result."""

import asyncio
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace
from starlette.responses import Response

from waybill.admin import shard_commands, wording
from waybill.admin.console.authentication import own_path
from waybill.admin.console.filter_form import chosen_in
from waybill.admin.console.page_request import PageRequest
from waybill.admin.console.sessions import Notice
from waybill.admin.context import checked_note
from waybill.admin.operations import plans
from waybill.admin.operations.action_request import ActionRequest, Ticket, Unusual, Verb, Whose
from waybill.admin.permissions import status_of
from waybill.admin.selection import Selection
from waybill.errors import ChangedError, SettingsError, UnavailableError, WaybillError

_PATIENCE_MS = 3_000


@dataclass
class _Pending:
    plan: plans.Plan
    ticket: Ticket  # the plan's, until it is confirmed
    back: str
    reason: str = ""
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


async def preview(request: PageRequest) -> Response:
    request.require_operator()
    back = own_path(request.param("back"))
    try:
        return await _preview(request, wanted_in(request, chosen_in(request), request.param("action")), back)
    except SettingsError as error:
        return request.redirect(back, Notice("bad", str(error)))


async def preview_again(request: PageRequest) -> Response:
    """Previews it again, with a choice of recipients or with more included."""
    request.require_operator()
    pending = request.session.load(request.param("handle"), _Pending)
    wanted = pending.plan.request
    try:
        include = wanted.include | msgspec.convert(request.form.getlist("include"), frozenset[Unusual])
        recipients = msgspec.convert(request.param("recipients") or wanted.recipients, Whose | None)
    except msgspec.ValidationError:
        raise SettingsError("That is not one of the choices.") from None
    return await _preview(request, replace(wanted, include=include, recipients=recipients), pending.back)


async def show(request: PageRequest, fault: str = "", status: int = 200) -> Response:
    request.require_operator()
    pending = request.session.load(request.param("handle"), _Pending)
    wanted, ticket = pending.plan.request, pending.ticket
    progress = await _progress(request, ticket)
    if not ticket.dry_run:
        await request.poller.status()  # for the counts beside the lists, and whether a worker is there
    describe = wording.cautions if ticket.dry_run else wording.detours
    return request.render(
        "action.html",
        status,
        handle=request.param("handle"),
        ticket=ticket,
        left_alone=wording.LEFT_ALONE,
        cautions=describe(msgspec.to_builtins(ticket)),
        progress=progress,
        to=wanted.to,
        current_template=wanted.current_template,
        whose=wanted.recipients,
        back=pending.back,
        reason=request.param("reason") or pending.reason,
        fault=fault,
    )


async def confirm(request: PageRequest) -> Response:
    actor, pending = request.require_operator(), request.session.load(request.param("handle"), _Pending)
    try:
        async with pending.lock:
            if pending.ticket.dry_run:
                pending.reason = checked_note(request.param("reason"))
                pending.ticket = await plans.carry_out(request.context, pending.plan, actor, pending.reason)
                await _await_workers(request, pending.ticket)
    except ChangedError as error:
        return await _preview(request, pending.plan.request, pending.back, Notice("bad", str(error)))
    except WaybillError as error:
        return await show(request, str(error), status_of(error))
    return request.redirect(f"/actions/{request.param('handle')}")


def wanted_in(request: PageRequest, selection: Selection, verb: str) -> ActionRequest:
    if verb not in plans.OPERATIONS:
        raise SettingsError("Choose an action.")
    return ActionRequest(
        action=msgspec.convert(verb, Verb),
        selection=selection,
        to=request.param("to"),
        current_template=bool(request.param("current_template")),
    )


def open_preview(request: PageRequest, plan: plans.Plan, back: str, notice: Notice | None = None) -> Response:
    """Each has an address of its own, so that an old page can confirm only what it showed."""
    return request.redirect(f"/actions/{request.session.store(_Pending(plan, plan.ticket, back))}", notice)


async def outcome(request: PageRequest, ticket: Ticket, name: str, to: str) -> Notice:
    """Of an action on one delivery, in a line."""
    progress = await _await_workers(request, ticket)
    if progress and not progress.done:
        return Notice("warn", f"{name}: not yet applied. It is stored, so there is no need to repeat it.")
    if refused := [*ticket.skipped, *(progress.refused if progress else ())]:
        return Notice("bad", f"{name} was left alone: {wording.LEFT_ALONE[refused[0]]}.")
    done = "Forwarded" if ticket.forwarded else ticket.done_as
    detours = wording.detours(msgspec.to_builtins(ticket))
    return Notice("good", " ".join([f"{done}{to and f' to {to}'}: {name}.", *detours]))


async def _preview(
    request: PageRequest, wanted: ActionRequest, back: str, notice: Notice | None = None
) -> Response:
    return open_preview(request, await plans.preview(request.context, wanted), back, notice)


async def _await_workers(request: PageRequest, ticket: Ticket) -> shard_commands.CommandProgress | None:
    context = request.context
    deadline = context.clock.elapsed() + _PATIENCE_MS
    while (progress := await _progress(request, ticket)) and not progress.done:
        if context.clock.elapsed() > deadline or not await context.workers():
            break
        await asyncio.sleep(0.1)
    return progress


async def _progress(request: PageRequest, ticket: Ticket) -> shard_commands.CommandProgress | None:
    """An audit that is down must not make a stored command look as if it had failed."""
    if not ticket.command_id:
        return None
    try:
        return await shard_commands.progress(request.context, ticket.command_id, ticket.parts)
    except UnavailableError:
        return shard_commands.CommandProgress(done=False, applied=0, refused={}, examples={})
