"""Pausing and resuming a queue, from the overview."""

from starlette.responses import Response

from waybill.admin.console.page_request import PageRequest
from waybill.admin.console.sessions import Notice
from waybill.admin.desk import ChangedError
from waybill.admin.operations import pause as operation
from waybill.admin.wording import already_paused, resumed
from waybill.errors import SettingsError


async def pause(visit: PageRequest) -> Response:
    try:
        done = await operation.pause(
            visit.desk, visit.given("queue"), visit.operator(), visit.given("reason"), visit.given("lasting")
        )
    except ChangedError as error:
        return visit.go_to("/", Notice("bad", str(error)))
    if done.already_paused:
        return visit.go_to("/", Notice("warn", already_paused(done.queue, done.actor, done.reason)))
    if not done.stopped:
        return visit.go_to(
            "/", Notice("warn", f"{done.queue} is paused, but not every worker has confirmed it.")
        )
    return visit.go_to("/", Notice("good", f"{done.queue} is paused, and nothing from it is in flight."))


async def resume(visit: PageRequest) -> Response:
    actor, rate = visit.operator(), _rate(visit.given("rate"))
    seen = visit.given("paused_since") if "paused_since" in visit.form else None
    try:
        done = await operation.resume(visit.desk, visit.given("queue"), actor, rate, seen)
    except ChangedError as error:
        return visit.go_to("/", Notice("bad", str(error)))
    return visit.go_to("/", Notice("good", resumed(done.queue, done.was_paused, done.rate)))


def _rate(typed: str) -> float:
    """To `resume`, 0 is full speed, which someone who typed 0 cannot have meant."""
    try:
        if not typed.strip() or float(typed) > 0:
            return float(typed.strip() or 0)
    except ValueError:
        pass
    raise SettingsError("The rate must be a number above 0. Leave it empty to resume at full speed.")
