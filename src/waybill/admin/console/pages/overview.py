"""The overview page: alerts, queues, providers and workers."""

from typing import NamedTuple

from starlette.responses import Response

from waybill.admin.console.chart_layout import attempts_chart
from waybill.admin.console.health_badges import headline_badge, queue_badge
from waybill.admin.console.page_request import PageRequest
from waybill.errors import WaybillError


class _Period(NamedTuple):
    length_ms: int
    bar_ms: int
    tick_ms: int


_PERIODS = {
    "5m": _Period(300_000, 5_000, 60_000),
    "1h": _Period(3_600_000, 60_000, 900_000),
    "24h": _Period(86_400_000, 1_800_000, 21_600_000),
}


async def show(request: PageRequest) -> Response:
    period = request.param("period") if request.param("period") in _PERIODS else "5m"
    status = await request.poller.status()
    chart, fault = None, status.audit_fault
    if not fault:
        try:
            length_ms, bar_ms, tick_ms = _PERIODS[period]
            chart = attempts_chart(await request.context.audit.attempts_over_time(length_ms, bar_ms), tick_ms)
        except WaybillError as error:
            fault = str(error)
    return request.render(
        "overview.html",
        status=status,
        badges={queue.queue: queue_badge(status, queue) for queue in status.queues},
        headline=headline_badge(status),
        chart=chart,
        chart_fault=fault,
        period=period,
        periods=[*_PERIODS],
    )
