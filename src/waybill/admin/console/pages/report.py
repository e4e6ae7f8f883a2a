"""The report page, and its CSV."""

from starlette.responses import Response

from waybill.admin.access import status_of
from waybill.admin.console.filter_form import choices, field_values, filters_in, selection_of
from waybill.admin.console.page_request import PageRequest
from waybill.admin.downloads import download_report
from waybill.admin.selection import checked_filters
from waybill.audit.report import PERIODS
from waybill.errors import WaybillError


async def show(request: PageRequest) -> Response:
    asked, period = filters_in(request), request.param("period") or "month"
    selection, by = selection_of(request, asked), request.param("by")
    if request.param("format") == "csv":
        return await download_report(request.desk, selection, period, by)
    context = {
        "asked": asked,
        "period": period,
        "by": by,
        "periods": [*PERIODS],
        "office": selection.filters.zone,
        "choices": choices(request),
    }
    try:
        filters = await checked_filters(request.desk, selection)
        lines = await request.desk.audit.report(filters, period, totals=True, by=by)
        offers = await request.desk.audit.offers(filters)
        context["field_values"] = await field_values(request)
    except WaybillError as error:
        return request.render("report.html", status_of(error), fault=str(error), **context)
    return request.render("report.html", 200, lines=lines, offers=offers, **context)
