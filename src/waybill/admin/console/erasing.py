"""Erasing a person's content: a preview, a confirmation of just that, and a receipt."""

import asyncio
from dataclasses import dataclass, field

from msgspec import to_builtins
from starlette.responses import Response

from waybill.admin.access import status_of
from waybill.admin.console.page_request import PageRequest
from waybill.admin.console.sessions import Notice
from waybill.admin.desk import ChangedError
from waybill.admin.operations.erase import Receipt, erase
from waybill.admin.wording import may_still_go
from waybill.errors import WaybillError


@dataclass
class _Erasure:
    email: str
    reason: str
    receipt: Receipt  # of the dry run, until it is confirmed
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


async def ask_whom(visit: PageRequest) -> Response:
    visit.operator()
    return visit.page("erase.html")


async def propose(visit: PageRequest) -> Response:
    visit.operator()
    email, reason = visit.given("email"), visit.given("reason")
    try:
        return await _preview(visit, email, reason)
    except WaybillError as error:
        return visit.page("erase.html", status_of(error), email=email, reason=reason, fault=str(error))


async def show(visit: PageRequest) -> Response:
    visit.operator()
    kept = visit.session.kept(visit.given("handle"), _Erasure)
    return visit.page(
        "receipt.html",
        handle=visit.given("handle"),
        email=kept.email,
        reason=kept.reason,
        receipt=kept.receipt,
        may_still_go=may_still_go(to_builtins(kept.receipt)),
    )


async def confirm(visit: PageRequest) -> Response:
    actor, kept = visit.operator(), visit.session.kept(visit.given("handle"), _Erasure)
    async with kept.lock:
        if kept.receipt.dry_run:
            try:
                kept.receipt = await erase(
                    visit.desk, kept.email, actor, kept.reason, seen=kept.receipt.deliveries
                )
            except ChangedError as error:
                return await _preview(visit, kept.email, kept.reason, Notice("bad", str(error)))
            kept.email = ""
    return visit.go_to(f"/erase/{visit.given('handle')}")


async def _preview(visit: PageRequest, email: str, reason: str, notice: Notice | None = None) -> Response:
    """Each has an address of its own, so that an old page can confirm only what it showed."""
    receipt = await erase(visit.desk, email, visit.operator(), reason, dry_run=True)
    return visit.go_to(f"/erase/{visit.session.keep(_Erasure(email, reason, receipt))}", notice)
