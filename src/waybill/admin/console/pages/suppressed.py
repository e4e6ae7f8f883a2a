"""The page of outside addresses that get no more mail, and the form that lets one have mail again."""

from starlette.responses import Response

from waybill.admin.console.page_request import PageRequest
from waybill.admin.console.sessions import Notice
from waybill.admin.operations.unsuppress import suppressed, unsuppress


async def show(request: PageRequest) -> Response:
    return request.render("suppressed.html", entries=await suppressed(request.context))


async def lift(request: PageRequest) -> Response:
    await unsuppress(
        request.context, request.param("id"), request.require_operator(), request.param("reason")
    )
    return request.redirect("/suppressed", Notice("good", "That address can have mail again."))
