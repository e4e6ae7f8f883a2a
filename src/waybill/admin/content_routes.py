"""The JSON API's routes for searching, erasing and holding content."""

from fastapi import APIRouter
from fastapi.responses import Response
from msgspec.structs import replace
from pydantic import BaseModel, ConfigDict, Field

from waybill.admin.api_bodies import Search, Which
from waybill.admin.context import AdminContext
from waybill.admin.legal_holds import holds
from waybill.admin.operations.erase import erase
from waybill.admin.operations.erasure_receipts import receipt, receipts
from waybill.admin.operations.keep import keep
from waybill.admin.permissions import Operator, Viewer
from waybill.admin.responses import as_json, json_lines
from waybill.admin.search import hits, record_search
from waybill.admin.selection import checked_filters


class _Order(BaseModel):
    model_config = ConfigDict(extra="forbid")

    reason: str
    dry_run: bool = False


class Erase(_Order):
    email: str = ""
    ids: list[str] = Field(default=[], description="In place of the address, or as well.")
    deliveries: list[str] | None = Field(
        default=None,
        description="From a dry run's answer. If the person has more by now, nothing is erased: 409.",
    )


class Keep(_Order):
    which: Which
    release: bool = False


def add_content_routes(router: APIRouter, context: AdminContext) -> None:
    @router.post("/search")
    async def search(body: Search, actor: Viewer) -> Response:
        """As `find` for `which.text`, and each row has its `sender` and an `excerpt`. The search is recorded."""
        selection = body.which.selection(actor)
        filters = await checked_filters(context, replace(selection, text=""), looking=True)
        await record_search(context, selection.text, actor)
        found = hits(context, selection.text, filters, limit=body.limit, newest_first=body.newest_first)
        return await json_lines(found)

    @router.post("/erasures", name="erase")
    async def erase_content(body: Erase, actor: Operator) -> Response:
        """Erases one person's content, or that of some deliveries, and gives the receipt."""
        return as_json(
            await erase(
                context,
                body.email,
                actor,
                body.reason,
                ids=body.ids,
                dry_run=body.dry_run,
                seen=body.deliveries,
            )
        )

    @router.get("/erasures")
    async def erasures() -> Response:
        """Every erasure's receipt, newest first."""
        return as_json(await receipts(context))

    @router.get("/erasures/{receipt_id}")
    async def erasure(receipt_id: str) -> Response:
        """One receipt, as it was issued."""
        return as_json(await receipt(context, receipt_id))

    @router.post("/legal-holds", name="keep")
    async def place_or_release(body: Keep, actor: Operator) -> Response:
        """Places a legal hold, or releases one."""
        selection = body.which.selection(actor)
        return as_json(await keep(context, selection, actor, body.reason, body.release, dry_run=body.dry_run))

    @router.get("/legal-holds")
    async def legal_holds() -> Response:
        """The legal holds in force, by delivery."""
        return as_json(await holds(context))
