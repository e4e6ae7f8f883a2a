"""The report page, and its CSV."""

from starlette.responses import Response

from waybill.admin.console.filter_form import choices, field_values, filters_in, selection_of
from waybill.admin.console.page_request import PageRequest
from waybill.admin.exports import download_report
from waybill.admin.permissions import status_of
from waybill.admin.selection import checked_filters
from waybill.audit.report import PERIODS
from waybill.errors import WaybillError


async def show(request: PageRequest) -> Response:
    asked, period = filters_in(request), request.param("period") or "month"
    selection, by = selection_of(request, asked), request.param("by")
    if request.param("format") == "csv":
        return await download_report(request.context, selection, period, by)
    shown = {
        "asked": asked,
        "period": period,
        "by": by,
        "periods": [*PERIODS],
        "office": selection.filters.zone,
        "choices": choices(request),
    }
    try:
        filters = await checked_filters(request.context, selection)
        lines = await request.context.audit.report(filters, period, totals=True, by=by)
        offers = await request.context.audit.offers(filters)
        shown["field_values"] = await field_values(request)
    except WaybillError as error:
        return request.render("report.html", status_of(error), fault=str(error), **shown)
    return request.render("report.html", 200, lines=lines, offers=offers, **shown)
