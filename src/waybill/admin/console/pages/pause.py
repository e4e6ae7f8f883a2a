"""The overview's forms for pausing and resuming a queue."""

from starlette.responses import Response

from waybill.admin.console.page_request import PageRequest
from waybill.admin.console.sessions import Notice
from waybill.admin.operations import pause as operation
from waybill.admin.wording import already_paused, resumed
from waybill.errors import ChangedError, SettingsError


async def pause(request: PageRequest) -> Response:
    try:
        done = await operation.pause(
            request.context,
            request.param("queue"),
            request.require_operator(),
            request.param("reason"),
            request.param("lasting"),
        )
    except ChangedError as error:
        return request.redirect("/", Notice("bad", str(error)))
    if done.already_paused:
        return request.redirect("/", Notice("warn", already_paused(done.queue, done.actor, done.reason)))
    if not done.stopped:
        return request.redirect(
            "/", Notice("warn", f"{done.queue} is paused, but not every worker has confirmed it.")
        )
    return request.redirect("/", Notice("good", f"{done.queue} is paused, and nothing from it is in flight."))


async def resume(request: PageRequest) -> Response:
    actor, rate = request.require_operator(), _rate(request.param("rate"))
    seen = request.param("paused_since") if "paused_since" in request.form else None
    try:
        done = await operation.resume(request.context, request.param("queue"), actor, rate, seen)
    except ChangedError as error:
        return request.redirect("/", Notice("bad", str(error)))
    return request.redirect("/", Notice("good", resumed(done.queue, done.was_paused, done.rate)))


def _rate(typed: str) -> float:
    """To `resume`, 0 is full speed, which someone who typed 0 cannot have meant."""
    try:
        if not typed.strip() or float(typed) > 0:
            return float(typed.strip() or 0)
    except ValueError:
        pass
    raise SettingsError("The rate must be a number above 0. Leave it empty to resume at full speed.")
