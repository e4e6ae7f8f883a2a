"""The lists of deliveries: all of them, a search's results, review, quarantine and dead letters."""

import asyncio
from contextlib import suppress
from typing import Any

from msgspec.structs import replace
from starlette.responses import Response

from waybill.admin.console.filter_form import LISTS, choices, field_values, filters_in, selection_of
from waybill.admin.console.page_request import PageRequest
from waybill.admin.console.snippets import first_lines, matching_lines
from waybill.admin.exports import download
from waybill.admin.operations.forward import copies_of
from waybill.admin.operations.plans import OPERATIONS, offered
from waybill.admin.permissions import status_of
from waybill.admin.search import hits
from waybill.admin.selection import Selection, checked_filters
from waybill.audit import Filters
from waybill.audit.export import MEDIA_TYPES
from waybill.domain.headers import parse_mailbox
from waybill.errors import WaybillError
from waybill.schemas.clickhouse import Row

PAGE_SIZE = 50
_COUNTING_S = 1.5  # a count of the whole history must not hold up its first page


async def show(name: str, request: PageRequest) -> Response:
    fixed, asked = LISTS[name], filters_in(request)
    selection = selection_of(request, asked | fixed)
    shown: dict[str, Any] = {
        "list_name": name,
        "fixed": fixed,
        "asked": asked,
        "words": selection.text,
        "is_address": "@" in parse_mailbox(selection.text)[1],
        "after": request.param("after"),
        "choices": choices(request),
        "office": selection.filters.zone,
        "formats": [*MEDIA_TYPES],
    }
    try:
        shown |= await _listing(request, selection)
        shown |= await _previews(request, shown["rows"], selection.text, triaged=bool(fixed))
    except WaybillError as error:
        return request.render("delivery_list.html", status_of(error), **shown, fault=str(error))
    return request.render("delivery_list.html", 200, **shown)


async def export(request: PageRequest) -> Response:
    selection = selection_of(request, filters_in(request))
    return await download(request.context, selection, request.param("format") or "csv")


async def _listing(request: PageRequest, selection: Selection) -> dict[str, Any]:
    """A search is on record already. It is made again, so that what has been erased since is not found."""
    context, after, words = request.context, request.param("after"), selection.text
    filters = await checked_filters(context, replace(selection, text=""))
    if words:
        found = hits(
            context, words, filters, limit=PAGE_SIZE + 1, newest_first=True, after=after, linked=False
        )
    else:
        found = context.audit.find(filters, limit=PAGE_SIZE + 1, newest_first=True, after=after)
    rows = [row async for row in found]
    more, rows = len(rows) > PAGE_SIZE, rows[:PAGE_SIZE]
    verbs = {verb for row in rows for verb in offered(context, row)}
    return {
        "rows": rows,
        "more": more,
        "total": len(rows) if not (more or after) else None if words else await _count(request, filters),
        "verbs": [verb for verb in OPERATIONS if verb in verbs],
        "forwards": await copies_of(context, [row["id"] for row in rows if row["action_count"]]),
        "offers": await context.audit.offers(filters),
        "field_values": await field_values(request),
    }


async def _previews(request: PageRequest, rows: list[Row], words: str, *, triaged: bool) -> dict[str, Any]:
    if words:
        return {"previews": matching_lines(rows)}
    if triaged and request.session.principal.may_read_content:
        return {"previews": await first_lines(request, rows)}
    return {}


async def _count(request: PageRequest, filters: Filters) -> int | None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_COUNTING_S):
            return await request.context.audit.count(filters)
    return None
