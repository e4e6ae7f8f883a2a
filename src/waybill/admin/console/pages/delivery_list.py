"""The lists of deliveries: all of them, review, quarantine and dead letters."""

import asyncio
from contextlib import suppress

from starlette.responses import Response

from waybill.admin.access import status_of
from waybill.admin.console.filter_form import choices, filters_in, selection_of
from waybill.admin.console.page_request import PageRequest
from waybill.admin.downloads import download
from waybill.admin.operations.actions import OPERATIONS, offered
from waybill.admin.operations.forward import copies_of
from waybill.admin.selection import checked_filters
from waybill.audit import Filters
from waybill.audit.export import MEDIA_TYPES
from waybill.domain.events import State
from waybill.domain.routing import REVIEW
from waybill.errors import WaybillError

PAGE_SIZE = 50
_COUNTING_S = 1.5  # a count of the whole history must not hold up its first page


LISTS: dict[str, dict[str, str]] = {
    "deliveries": {},
    "review": {"queue": REVIEW},
    "quarantine": {"state": State.QUARANTINED},
    "dead-letters": {"state": State.FAILED},
}
"""Each list's name, and the filters that make it."""


async def show(name: str, request: PageRequest) -> Response:
    fixed, asked, after = LISTS[name], filters_in(request), request.param("after")
    selection = selection_of(request, asked | fixed)
    context: dict[str, object] = {
        "list_name": name,
        "fixed": fixed,
        "asked": asked,
        "address": selection.email,
        "after": after,
        "choices": choices(request),
        "office": selection.filters.zone,
        "formats": [*MEDIA_TYPES],
    }
    try:
        filters = await checked_filters(request.desk, selection)
        found = request.desk.audit.find(filters, limit=PAGE_SIZE + 1, newest_first=True, after=after)
        rows = [row async for row in found]
        more, rows = len(rows) > PAGE_SIZE, rows[:PAGE_SIZE]
        total = await _count(request, filters) if more or after else len(rows)
        context["forwards"] = await copies_of(
            request.desk, [row["id"] for row in rows if row["action_count"]]
        )
        context["offers"] = await request.desk.audit.offers(filters)
    except WaybillError as error:
        return request.render("delivery_list.html", status_of(error), fault=str(error), **context)
    offers = {verb for row in rows for verb in offered(request.desk, row)}
    context["verbs"] = [verb for verb in OPERATIONS if verb in offers]
    return request.render("delivery_list.html", 200, rows=rows, more=more, total=total, **context)


async def export(request: PageRequest) -> Response:
    return await download(
        request.desk, selection_of(request, filters_in(request)), request.param("format") or "csv"
    )


async def _count(request: PageRequest, filters: Filters) -> int | None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_COUNTING_S):
            return await request.desk.audit.count(filters)
    return None
