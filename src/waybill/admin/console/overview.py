"""How things stand, and pausing."""

from typing import NamedTuple

from starlette.responses import Response

from waybill.admin import pausing
from waybill.admin.console.drawing import attempts_chart
from waybill.admin.console.sessions import Notice
from waybill.admin.console.visit import Visit
from waybill.admin.wording import resumed
from waybill.errors import SettingsError, WaybillError


class _Period(NamedTuple):
    length_ms: int
    bar_ms: int
    tick_ms: int


_PERIODS = {
    "5m": _Period(300_000, 5_000, 60_000),
    "1h": _Period(3_600_000, 60_000, 900_000),
    "24h": _Period(86_400_000, 1_800_000, 21_600_000),
}


async def show(visit: Visit) -> Response:
    period = visit.given("period") if visit.given("period") in _PERIODS else "5m"
    status = await visit.watch.status()
    chart, fault = None, status.audit_fault
    if not fault:
        try:
            length_ms, bar_ms, tick_ms = _PERIODS[period]
            chart = attempts_chart(await visit.desk.audit.attempts_over_time(length_ms, bar_ms), tick_ms)
        except WaybillError as error:
            fault = str(error)
    return visit.page(
        "overview.html", status=status, chart=chart, chart_fault=fault, period=period, periods=[*_PERIODS]
    )


async def pause(visit: Visit) -> Response:
    done = await pausing.pause(
        visit.desk, visit.given("queue"), visit.operator(), visit.given("reason"), visit.given("lasting")
    )
    if not done.stopped:
        return visit.go_to(
            "/", Notice("warn", f"{done.queue} is paused, but not every worker has confirmed it.")
        )
    return visit.go_to("/", Notice("good", f"{done.queue} is paused, and nothing from it is in flight."))


async def resume(visit: Visit) -> Response:
    done = await pausing.resume(
        visit.desk, visit.given("queue"), visit.operator(), _rate(visit.given("rate"))
    )
    return visit.go_to("/", Notice("good", resumed(done.queue, done.was_paused, done.rate)))


def _rate(typed: str) -> float:
    """To `resume`, 0 is full speed, which someone who typed 0 cannot have meant."""
    try:
        if not typed.strip() or float(typed) > 0:
            return float(typed.strip() or 0)
    except ValueError:
        pass
    raise SettingsError("The rate must be a number above 0. Leave it empty to resume at full speed.")
