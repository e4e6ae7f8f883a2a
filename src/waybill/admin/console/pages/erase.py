"""The pages for erasing content: the form, the preview, and the receipts."""

import asyncio
from dataclasses import dataclass, field

from msgspec import to_builtins
from starlette.responses import Response

from waybill.admin.console.page_request import PageRequest
from waybill.admin.console.sessions import Notice
from waybill.admin.console.snippets import first_lines
from waybill.admin.legal_holds import holds
from waybill.admin.operations import erasure_receipts
from waybill.admin.operations.erase import Receipt, erase
from waybill.admin.permissions import status_of
from waybill.admin.wording import may_still_go
from waybill.audit import Filters
from waybill.errors import ChangedError, WaybillError


@dataclass
class _Pending:
    email: str
    ids: tuple[str, ...]
    reason: str
    receipt: Receipt  # of the dry run, until it is confirmed
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


async def form(request: PageRequest, fault: str = "", status: int = 200) -> Response:
    request.require_operator()
    return request.render(
        "erase.html",
        status,
        **{name: request.param(name) for name in ("id", "reason")},
        email=request.param("email") if fault else "",
        fault=fault,
        receipts=await erasure_receipts.receipts(request.context),
        holds=await holds(request.context),
    )


async def preview(request: PageRequest) -> Response:
    request.require_operator()
    ids = tuple(request.param("id").replace(",", " ").split())
    try:
        return await _preview(request, request.param("email").strip(), ids, request.param("reason"))
    except WaybillError as error:
        return await form(request, str(error), status_of(error))


async def show(request: PageRequest) -> Response:
    request.require_operator()
    pending = request.session.load(request.param("handle"), _Pending)
    found = pending.receipt  # and not the audit's copy, which may not be there yet
    named = Filters(ids=tuple(found.mentions if found.dry_run else ()))
    rows = [row async for row in request.context.audit.find(named)]
    return request.render(
        "erase_receipt.html",
        handle=request.param("handle"),
        email=pending.email,
        receipt=found,
        may_still_go=may_still_go(to_builtins(found)),
        rows={row["id"]: row for row in rows},
        previews=await first_lines(request, rows),
    )


async def confirm(request: PageRequest) -> Response:
    """With other forms ticked, it shows the wider preview and erases nothing yet."""
    actor, pending = request.require_operator(), request.session.load(request.param("handle"), _Pending)
    if (ticked := tuple(map(str, request.form.getlist("id")))) or not request.param("confirm"):
        return await _preview(request, pending.email, (*pending.ids, *ticked), pending.reason)
    async with pending.lock:
        if pending.receipt.dry_run:
            try:
                pending.receipt = await erase(
                    request.context,
                    pending.email,
                    actor,
                    pending.reason,
                    ids=pending.ids,
                    seen=pending.receipt.deliveries,
                )
            except ChangedError as error:
                return await _preview(
                    request, pending.email, pending.ids, pending.reason, Notice("bad", str(error))
                )
            pending.email = ""
    return request.redirect(f"/erase/{request.param('handle')}")


async def receipt(request: PageRequest) -> Response:
    """It holds no content, so any role may open it."""
    found = await erasure_receipts.receipt(request.context, request.param("id"))
    return request.render("erase_receipt.html", receipt=found, may_still_go=may_still_go(to_builtins(found)))


async def _preview(
    request: PageRequest, email: str, ids: tuple[str, ...], reason: str, notice: Notice | None = None
) -> Response:
    """Each has an address of its own, so that an old page can confirm only what it showed."""
    found = await erase(request.context, email, request.require_operator(), reason, ids=ids, dry_run=True)
    return request.redirect(f"/erase/{request.session.store(_Pending(email, ids, reason, found))}", notice)
