"""The pages for erasing content: the form, the preview and the receipt."""

import asyncio
from dataclasses import dataclass, field

from msgspec import to_builtins
from starlette.responses import Response

from waybill.admin.access import status_of
from waybill.admin.console.page_request import PageRequest
from waybill.admin.console.sessions import Notice
from waybill.admin.operations.erase import Receipt, erase
from waybill.admin.wording import may_still_go
from waybill.errors import ChangedError, WaybillError


@dataclass
class _Erasure:
    email: str
    reason: str
    receipt: Receipt  # of the dry run, until it is confirmed
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


async def form(request: PageRequest) -> Response:
    request.require_operator()
    return request.render("erase.html")


async def preview(request: PageRequest) -> Response:
    request.require_operator()
    email, reason = request.param("email"), request.param("reason")
    try:
        return await _preview(request, email, reason)
    except WaybillError as error:
        return request.render("erase.html", status_of(error), email=email, reason=reason, fault=str(error))


async def show(request: PageRequest) -> Response:
    request.require_operator()
    kept = request.session.load(request.param("handle"), _Erasure)
    return request.render(
        "erase_receipt.html",
        handle=request.param("handle"),
        email=kept.email,
        reason=kept.reason,
        receipt=kept.receipt,
        may_still_go=may_still_go(to_builtins(kept.receipt)),
    )


async def confirm(request: PageRequest) -> Response:
    actor, kept = request.require_operator(), request.session.load(request.param("handle"), _Erasure)
    async with kept.lock:
        if kept.receipt.dry_run:
            try:
                kept.receipt = await erase(
                    request.desk, kept.email, actor, kept.reason, seen=kept.receipt.deliveries
                )
            except ChangedError as error:
                return await _preview(request, kept.email, kept.reason, Notice("bad", str(error)))
            kept.email = ""
    return request.redirect(f"/erase/{request.param('handle')}")


async def _preview(request: PageRequest, email: str, reason: str, notice: Notice | None = None) -> Response:
    """Each has an address of its own, so that an old page can confirm only what it showed."""
    receipt = await erase(request.desk, email, request.require_operator(), reason, dry_run=True)
    return request.redirect(f"/erase/{request.session.store(_Erasure(email, reason, receipt))}", notice)
