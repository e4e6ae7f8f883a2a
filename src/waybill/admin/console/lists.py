"""Searching, listing, exporting and reporting."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

import msgspec
from starlette.responses import Response

from waybill.admin.access import status_of
from waybill.admin.console.page_request import PageRequest
from waybill.admin.console.pages import delivery_link, link
from waybill.admin.console.sessions import Notice
from waybill.admin.contents import Sender
from waybill.admin.downloads import download, download_report
from waybill.admin.operations.forward import copies_of
from waybill.admin.selection import Selection, checked_filters
from waybill.audit import AmbiguousError, Filters
from waybill.audit.export import MEDIA_TYPES
from waybill.audit.filters import FEEDBACK, MISS_CAUSES, OUTCOMES, STATE_REASONS
from waybill.audit.report import PERIODS
from waybill.domain.events import State
from waybill.domain.routing import REVIEW
from waybill.errors import WaybillError

PAGE_SIZE = 50
_COUNTING_S = 1.5  # a count of the whole history must not hold up its first page
_FILTERS = (
    *("queue", "state", "reason", "rule", "form", "feedback", "template_revision", "since", "until"),
    *("reference", "possible_hazard", "outcome", "counted_in", "missed_for"),
)
_FIELD = "field."


class Tray(NamedTuple):
    fixed: dict[str, str]
    verbs: tuple[str, ...]


TRAYS = {
    "deliveries": Tray({}, ("replay", "reassign", "discard")),
    "review": Tray({"queue": REVIEW}, ("reassign", "discard")),
    "quarantine": Tray({"state": State.QUARANTINED}, ("replay", "reassign", "discard")),
    "dead-letters": Tray(
        {"state": State.FAILED}, ("replay", "reassign", "discard", "mark_sent", "send_again")
    ),
}


def asked_for(visit: PageRequest) -> dict[str, str]:
    """The filters in a request. `person` is the handle of an address, which never goes in a URL."""
    fields = [name for name in (*visit.request.query_params, *visit.form) if name.startswith(_FIELD)]
    return {name: value for name in (*_FILTERS, *fields, "person") if (value := visit.given(name).strip())}


def selection_of(visit: PageRequest, asked: dict[str, str]) -> Selection:
    """Days are the office's, so that every list, export and report agrees, wherever it is read."""
    fields = {name.removeprefix(_FIELD): value for name, value in asked.items() if name.startswith(_FIELD)}
    filters = msgspec.convert(
        {name: asked[name] for name in _FILTERS if name in asked}
        | {"possible_hazard": asked.get("possible_hazard", "0") != "0"}
        | {"audit_fields": fields, "zone": visit.desk.settings.office.timezone},
        Filters,
    )
    return Selection(filters, visit.session.kept(asked["person"], Sender).typed if "person" in asked else "")


async def search(visit: PageRequest) -> Response:
    """Nothing that was typed goes into a URL, since it may be an address with a slip in it."""
    typed = visit.given("q").strip()
    if "@" in typed:
        return visit.go_to(link("/deliveries", person=visit.session.keep(Sender(typed))))
    if not typed:
        return visit.go_to("/deliveries")
    try:
        return visit.go_to(delivery_link((await visit.desk.audit.why(typed))["id"]))
    except AmbiguousError as error:
        several = Notice("info", "More than one form has that reference. Choose by the date.")
        return visit.go_to(link("/deliveries", reference=error.reference), several)


async def show(name: str, visit: PageRequest) -> Response:
    tray, asked, after = TRAYS[name], asked_for(visit), visit.given("after")
    selection = selection_of(visit, asked | tray.fixed)
    context: dict[str, object] = {
        "tray": name,
        "fixed": tray.fixed,
        "verbs": tray.verbs,
        "asked": asked,
        "address": selection.email,
        "after": after,
        "choices": _choices(visit),
        "office": selection.filters.zone,
        "formats": [*MEDIA_TYPES],
    }
    try:
        filters = await checked_filters(visit.desk, selection)
        found = visit.desk.audit.find(filters, limit=PAGE_SIZE + 1, newest_first=True, after=after)
        rows = [row async for row in found]
        more, rows = len(rows) > PAGE_SIZE, rows[:PAGE_SIZE]
        total = await _count(visit, filters) if more or after else len(rows)
        context["forwards"] = await copies_of(visit.desk, [row["id"] for row in rows if row["action_count"]])
        context["offers"] = await visit.desk.audit.offers(filters)
    except WaybillError as error:
        return visit.page("list.html", status_of(error), fault=str(error), **context)
    return visit.page("list.html", 200, rows=rows, more=more, total=total, **context)


async def export(visit: PageRequest) -> Response:
    return await download(visit.desk, selection_of(visit, asked_for(visit)), visit.given("format") or "csv")


async def report(visit: PageRequest) -> Response:
    asked, period = asked_for(visit), visit.given("period") or "month"
    selection = selection_of(visit, asked)
    if visit.given("format") == "csv":
        return await download_report(visit.desk, selection, period)
    context = {
        "asked": asked,
        "period": period,
        "periods": [*PERIODS],
        "office": selection.filters.zone,
        "choices": _choices(visit),
    }
    try:
        filters = await checked_filters(visit.desk, selection)
        lines = await visit.desk.audit.report(filters, period, totals=True)
        offers = await visit.desk.audit.offers(filters)
    except WaybillError as error:
        return visit.page("report.html", status_of(error), fault=str(error), **context)
    return visit.page("report.html", 200, lines=lines, offers=offers, **context)


def _choices(visit: PageRequest) -> dict[str, list[str]]:
    settings = visit.desk.settings
    return {
        "queue": sorted({*settings.queues, *visit.desk.control.state.queues}),
        "targets": sorted(settings.queues),
        "state": [*State],
        "reason": [*STATE_REASONS],
        "feedback": [*FEEDBACK],
        "outcome": [*OUTCOMES],
        "missed_for": [*MISS_CAUSES],
        "form": sorted(settings.forms),
        "fields": sorted({field for form in settings.forms.values() for field in form.audit_fields}),
    }


async def _count(visit: PageRequest, filters: Filters) -> int | None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_COUNTING_S):
            return await visit.desk.audit.count(filters)
    return None
