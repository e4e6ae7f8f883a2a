"""Deliveries and the report as files, for the API and the console."""

from starlette.responses import Response, StreamingResponse

from waybill.admin.context import AdminContext
from waybill.admin.selection import Selection, checked_filters
from waybill.audit import report
from waybill.audit.export import MEDIA_TYPES


async def download(context: AdminContext, selection: Selection, file_format: str) -> Response:
    filters = await checked_filters(context, selection, looking=True)
    export = await context.audit.export(filters, file_format, context.settings.office.timezone)
    headers = _as_file(f"deliveries.{file_format}", export.has_rows)
    return StreamingResponse(export.pieces, headers=headers, media_type=export.media_type)


async def download_report(context: AdminContext, selection: Selection, period: str, by: str = "") -> Response:
    filters = await checked_filters(context, selection, looking=True)
    lines = await context.audit.report(filters, period, totals=True, by=by)
    headers = _as_file("report.csv", bool(lines))
    return Response(report.as_csv(lines, filters.zone), headers=headers, media_type=MEDIA_TYPES["csv"])


def _as_file(name: str, has_rows: bool) -> dict[str, str]:
    return {
        "content-disposition": f'attachment; filename="{name}"',
        "x-waybill-rows": "some" if has_rows else "none",
    }
